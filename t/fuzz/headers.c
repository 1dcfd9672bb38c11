/* t/fuzz/headers.c - a message's header: split off, decoded, stored, sent on and quoted in a
 * notice. */
#include "proto/author.h"
#include "proto/date.h"
#include "proto/dot_stuffer.h"
#include "proto/dsn.h"
#include "proto/header.h"
#include "proto/header_decode.h"
#include "proto/header_split.h"
#include "proto/line_length.h"
#include "proto/mail_form.h"
#include "proto/message_id.h"
#include "proto/originators.h"
#include "proto/outgoing_header.h"
#include "storage/envelope.h"
#include "t/fuzz/fuzz.h"

static void read_fields(struct span header)
{
    struct buf out = { 0 };
    for (struct header_field field; header_next(&header, &field); buf_clear(&out)) {
        int64_t time_ms;
        append_folded_field(&out, field.line);
        assert(is_whole_header(buf_peek(&out)));
        date_parse(field.value, &time_ms);
        date_is_well_formed(field.value);
        if (!author_is_well_formed(field.value))
            author_mend(&out, field.value, "", "a.test");
        if (!message_id_is_well_formed(field.value))
            message_id_mend(&out, field.value, "", "a.test");
        header_decode(field.value, &out);
        header_decode_name(field.value, &out);
    }
    buf_free(&out);
}

static void list_originators(struct span header)
{
    struct buf domains = { 0 };
    originators_add_received(&domains, header);
    buf_clear(&domains);
    const char *fault = originators_add_final(&domains, header);
    assert(fault != NULL || buf_len(&domains) > 0);
    buf_free(&domains);
}

static void store_and_send(struct span header, const char *text)
{
    struct buf document = { 0 }, stored = { 0 }, out = { 0 };
    envelope_encode_arrival(&(struct envelope){ .id = "1", .from = text, .user = text }, &document);
    envelope_encode_summary(header, span_of(text), &document);
    buf_clear(&document);
    envelope_encode_json(NULL, header, &document);
    envelope_header(buf_peek(&document), &stored);
    assert(is_whole_header(buf_peek(&stored)));
    struct outgoing_header outgoing = {
        .received = { .helo = text, .user = text, .by = "a.test", .id = text, .recipient = text },
        .add_to = true,
        .add_mime_version = true,
    };
    outgoing_header_write(&outgoing, buf_peek(&stored), &out);
    assert(is_whole_header(buf_peek(&out)));
    mail_form_open(&(struct mail_form){ "b", "1", "001", text, text, header, 1 }, header, &out);
    buf_free(&document);
    buf_free(&stored);
    buf_free(&out);
}

static void quote_in_notice(struct span header, const char *text)
{
    struct failure failure = failure_local(FAILED_RECIPIENT, 550, STATUS(5, 1, 1), "%s", text);
    struct dsn dsn = { .daemon_name = text,
                       .daemon_address = "a@b.test",
                       .reporting_mta = "b.test",
                       .notice_id = "2",
                       .queue_id = "1",
                       .sender = text,
                       .recipient = text,
                       .remote_mta = text,
                       .failure = &failure,
                       .envid = span_of(text),
                       .orcpt = span_of(text),
                       .original_header = header };
    struct buf out = { 0 };
    dsn_unwanted(text);
    dsn_compose(&dsn, &out);
    assert(has_only_crlf(buf_peek(&out)));
    buf_free(&out);
}

void fuzz(struct span input)
{
    struct buf message = { 0 };
    dot_stuffer_add(&(struct dot_stuffer){ 0 }, input, &message); /* For its CRLFs. */
    struct header_splitter splitter = { 0 };
    struct split_message split;
    bool known = false;
    for (struct span rest = buf_peek(&message); rest.len > 0 && !known;) {
        struct span piece = fuzz_piece(&rest);
        known = header_split(&splitter, &piece, &split);
    }
    if (!known)
        header_split_end(&splitter, &split);
    assert(is_whole_header(split.header));

    char *text = span_dup(span_head(input, 64));
    read_fields(split.header);
    list_originators(split.header);
    store_and_send(split.header, text);
    quote_in_notice(split.header, text);
    free(text);
    buf_free(&splitter.held);
    buf_free(&message);
}
