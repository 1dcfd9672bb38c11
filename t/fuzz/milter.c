/* t/fuzz/milter.c - a milter's replies to one message, and the header that they leave. */
#include "proto/milter/address.h"
#include "proto/milter/header_changes.h"
#include "t/fuzz/fuzz.h"

static void take_next_step(struct milter_client *client, struct buf *out)
{
    if (client->step == MILTER_NEGOTIATE)
        milter_path(client, MILTER_MAIL, "a@example.test", NULL, out);
    if (!client->is_waiting)
        milter_mark(client, MILTER_END, out);
}

static void check_reply(const struct milter_reply *reply, struct changed_header *header)
{
    if (reply->kind >= MILTER_ADD_FIELD && reply->kind <= MILTER_CHANGE_FIELD)
        changed_header_apply(header, reply);
    if (reply->kind == MILTER_REFUSE)
        assert(reply->refusal.code >= 400 && reply->refusal.code <= 599 &&
               reply->refusal.status.class == reply->refusal.code / 100 &&
               !span_has_control(span_of(reply->refusal.cause)));
}

void fuzz(struct span input)
{
    char *text = span_dup(input);
    milter_address_parse(text, &(struct milter_address){ 0 });
    free(text);

    json_t *macros = json_pack("{ss}", "i", "1");
    struct milter_client client = { .macros = macros };
    struct changed_header header;
    struct buf received = { 0 }, out = { 0 };
    struct milter_reply reply = { 0 };
    changed_header_init(&header, SPAN("A: 1\r\nB: 2\r\n 3\r\nA: 4\r\n"));
    milter_negotiate(&client, &out);
    while (reply.kind != MILTER_FAULT && (reply.kind != MILTER_NEED_MORE || input.len > 0)) {
        if (reply.kind == MILTER_NEED_MORE)
            buf_append(&received, fuzz_piece(&input));
        struct span rest = buf_peek(&received);
        milter_read(&client, &rest, &reply);
        check_reply(&reply, &header);
        buf_consume(&received, buf_len(&received) - rest.len);
        if (!client.is_waiting)
            take_next_step(&client, &out);
    }
    buf_clear(&out);
    changed_header_write(&header, &out);
    assert(is_whole_header(buf_peek(&out)));
    size_t fields = 0;
    struct span rest = buf_peek(&out);
    for (struct header_field field; header_next(&rest, &field);)
        fields++;
    assert(fields == header.count);

    changed_header_free(&header);
    milter_client_free(&client);
    json_decref(macros);
    buf_free(&received);
    buf_free(&out);
}
