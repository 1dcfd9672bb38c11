/* A notice is 7-bit, so that any next hop takes it, unless its own From or To needs SMTPUTF8
 * anyway. Then it is "global", and carries UTF-8 as it is. A message that is returned whole
 * also keeps its 8-bit bytes. */
#include "proto/dsn.h"

#include <ctype.h>
#include <string.h>

#include "proto/dsn_parameters.h"
#include "proto/header.h"
#include "proto/line_length.h"

enum {
    VALUE_LIMIT = 900, /* Leaves room on the line for a field's name. */
    ID_LIMIT = 40,
    QUOTED_HEADER_LIMIT = 64 * 1024,
    ENCODED_LINE_LIMIT = 76,
    ENCODED_WORD_TEXT = 54, /* Keeps "Subject: =?UTF-8?Q?...?=" within an encoded line. */
};

static const struct wording {
    const char *action, *subject, *summary, *outlook;
} wordings[] = {
    [DSN_FAILED] = { "failed", "Failure", "could not be delivered",
                     "No further attempt will be made." },
    [DSN_DELAYED] = { "delayed", "Delay", "has not yet been delivered",
                      "You need not send it again: attempts continue." },
    [DSN_RELAYED] = { "relayed", "Relayed", "has been passed on for delivery",
                      "That server does not confirm deliveries, so you may hear no more." },
    [DSN_DELIVERED] = { "delivered", "Success", "has been delivered",
                        "This does not mean that it has been read." },
};

struct notice {
    const struct dsn *dsn;
    struct buf *out;
    bool global;
    char id[ID_LIMIT + 1];
};

const char *dsn_unwanted(const char *sender)
{
    if (span_of(sender).len == 0)
        return "the sender is null";
    return span_starts(span_of(sender), "mailer-daemon@") ? "the sender is a mailer daemon" : NULL;
}

static bool is_control(char byte)
{
    return (unsigned char)byte < ' ' || byte == 0x7f;
}

/* Removes one character from text, which is not empty. What cannot be shown is replaced. */
static struct span take_character(struct span *text)
{
    struct span character = span_head(*text, utf8_char_length(*text));
    *text = span_skip(*text, character.len > 0 ? character.len : 1);
    if (character.len == 0)
        return SPAN("?");
    return is_control(character.ptr[0]) ? SPAN(" ") : character;
}

enum spelling {
    AS_UTF8,
    AS_ASCII, /* Other characters become '?'. */
    AS_XTEXT, /* RFC 6533's utf-8-addr-xtext. */
};

/* Appends untrusted text so that it stays on its line, and fits there. */
static void put_text(struct buf *out, const char *untrusted, enum spelling spelling)
{
    size_t limit = buf_len(out) + VALUE_LIMIT;
    for (struct span text = span_of(untrusted); text.len > 0 && buf_len(out) < limit;) {
        struct span character = take_character(&text);
        if (spelling == AS_XTEXT && (character.len > 1 || strchr(" +=\\", character.ptr[0])))
            buf_printf(out, "\\x{%02X}", utf8_code_point(character));
        else
            buf_append(out, spelling == AS_ASCII && character.len > 1 ? SPAN("?") : character);
    }
}

static void put_field(const struct notice *notice, const char *opening, const char *untrusted)
{
    buf_append_text(notice->out, opening);
    put_text(notice->out, untrusted, notice->global ? AS_UTF8 : AS_ASCII);
    buf_append_text(notice->out, "\r\n");
}

static void put_address(const struct notice *notice, const char *address)
{
    bool plain = notice->global || span_is_ascii(span_of(address));
    put_text(notice->out, address, plain ? AS_UTF8 : AS_XTEXT);
    buf_append_text(notice->out, "\r\n");
}

static void put_typed_address(const struct notice *notice, const char *name, const char *address)
{
    buf_printf(notice->out, "%s: %s; ", name, span_is_ascii(span_of(address)) ? "rfc822" : "utf-8");
    put_address(notice, address);
}

static void put_date(struct buf *out, const char *name, int64_t unix_ms)
{
    char date[HEADER_DATE_SIZE];
    header_format_date(date, unix_ms);
    if (unix_ms > 0)
        buf_printf(out, "%s: %s\r\n", name, date);
}

/* RFC 2047. */
static void put_encoded_words(struct buf *out, struct span text)
{
    buf_append_text(out, "=?UTF-8?Q?");
    for (size_t word_start = buf_len(out); text.len > 0;) {
        struct span character = take_character(&text);
        if (buf_len(out) - word_start + 3 * character.len > ENCODED_WORD_TEXT) {
            buf_append_text(out, "?=\r\n =?UTF-8?Q?");
            word_start = buf_len(out);
        }
        for (size_t i = 0; i < character.len; i++) {
            unsigned char byte = (unsigned char)character.ptr[i];
            buf_printf(out, isalnum(byte) ? "%c" : "=%02X", byte);
        }
    }
    buf_append_text(out, "?=");
}

/* Appends clean text that people will read: as it is if that is safe, else encoded. */
static void put_words(struct buf *out, const char *text, const char *specials)
{
    if (span_is_ascii(span_of(text)) && strstr(text, "=?") == NULL && !strpbrk(text, specials))
        buf_append_text(out, text);
    else
        put_encoded_words(out, span_of(text));
}

static void put_from(const struct notice *notice)
{
    struct buf name = { 0 };
    put_text(&name, notice->dsn->daemon_name, AS_UTF8);
    buf_append_text(notice->out, "From: ");
    put_words(notice->out, buf_text(&name), "()<>[]:;@\\,.\"");
    size_t width = buf_len(&name) + span_of(notice->dsn->daemon_address).len;
    buf_append_text(notice->out, width > ENCODED_LINE_LIMIT ? "\r\n <" : " <");
    put_text(notice->out, notice->dsn->daemon_address, AS_UTF8);
    buf_append_text(notice->out, ">\r\n");
    buf_free(&name);
}

/* Mail filters know notices by this subject. */
static void put_subject(const struct notice *notice)
{
    struct buf subject = { 0 };
    buf_printf(&subject,
               "Delivery Status Notification (%s: ", wordings[notice->dsn->action].subject);
    put_text(&subject, notice->dsn->recipient, AS_UTF8);
    buf_append_byte(&subject, ')');
    buf_append_text(notice->out, "Subject: ");
    put_words(notice->out, buf_text(&subject), "");
    buf_append_text(notice->out, "\r\n");
    buf_free(&subject);
}

static void put_references(const struct notice *notice)
{
    struct span id = header_value(notice->dsn->original_header, "Message-ID");
    if (id.len < 3 || id.len > VALUE_LIMIT || id.ptr[0] != '<' || id.ptr[id.len - 1] != '>')
        return;
    for (size_t i = 0; i < id.len; i++)
        if (!isgraph((unsigned char)id.ptr[i]))
            return;
    buf_printf(notice->out, "In-Reply-To: %.*s\r\nReferences: %.*s\r\n", SPAN_ARG(id),
               SPAN_ARG(id));
}

static void put_header(const struct notice *notice)
{
    const struct dsn *dsn = notice->dsn;
    struct buf *out = notice->out;
    put_from(notice);
    put_field(notice, "To: ", dsn->sender);
    put_subject(notice);
    put_date(out, "Date", dsn->now_ms);
    buf_printf(out, "Message-ID: <%s@", notice->id);
    put_text(out, dsn->reporting_mta, AS_ASCII);
    buf_append_text(out, ">\r\n");
    put_references(notice);
    /* List managers take this field for a failure, so a delay does not have it. */
    if (dsn->action == DSN_FAILED) {
        buf_append_text(out, "X-Failed-Recipients: ");
        put_address(notice, dsn->recipient);
    }
    buf_printf(out,
               "Auto-Submitted: auto-replied\r\n"
               "MIME-Version: 1.0\r\n"
               "Content-Type: multipart/report; report-type=delivery-status;\r\n"
               " boundary=\"=_%s\"\r\n",
               notice->id);
}

static bool starts_with_crlf(struct span text)
{
    return span_starts(text, "\r\n");
}

/* Whether text can go unencoded: whole, short lines, none of which could be a boundary. */
static bool is_tame(struct span text)
{
    while (text.len > 0) {
        size_t len = 0;
        while (len < text.len && (text.ptr[len] == '\t' || !is_control(text.ptr[len])))
            len++;
        if (len > LINE_LIMIT || span_starts(text, "--") || !starts_with_crlf(span_skip(text, len)))
            return false;
        text = span_skip(text, len + 2);
    }
    return true;
}

/* The result never holds "=_", with which the boundary starts. */
static void put_quoted_printable(struct buf *out, struct span text)
{
    size_t column = 0;
    while (text.len > 0) {
        if (starts_with_crlf(text)) {
            buf_append_text(out, "\r\n");
            text = span_skip(text, 2);
            column = 0;
            continue;
        }
        unsigned char byte = (unsigned char)text.ptr[0];
        text = span_skip(text, 1);
        bool ends_line = text.len == 0 || starts_with_crlf(text);
        bool literal = (isgraph(byte) && byte != '=') || (isblank(byte) && !ends_line);
        size_t width = literal ? 1 : 3;
        if (column + width >= ENCODED_LINE_LIMIT) {
            buf_append_text(out, "=\r\n");
            column = 0;
        }
        buf_printf(out, literal ? "%c" : "=%02X", byte);
        column += width;
    }
}

/* encoding is NULL for 7bit. */
static void open_part(const struct notice *notice, const char *type, const char *encoding)
{
    buf_printf(notice->out, "\r\n--=_%s\r\nContent-Type: %s\r\n", notice->id, type);
    if (encoding != NULL)
        buf_printf(notice->out, "Content-Transfer-Encoding: %s\r\n", encoding);
    buf_append_text(notice->out, "\r\n");
}

static void put_text_part(const struct notice *notice, const char *type, struct span text)
{
    bool plain = span_is_ascii(text) && is_tame(text);
    open_part(notice, type, plain ? NULL : "quoted-printable");
    if (plain)
        buf_append(notice->out, text);
    else
        put_quoted_printable(notice->out, text);
}

static void put_indented(struct buf *out, const char *untrusted)
{
    buf_append_text(out, "\r\n\r\n    ");
    put_text(out, untrusted, AS_UTF8);
    buf_append_text(out, "\r\n\r\n");
}

static void put_explanation(const struct notice *notice)
{
    const struct dsn *dsn = notice->dsn;
    struct buf text = { 0 };
    buf_printf(&text, "Your message %s to:", wordings[dsn->action].summary);
    put_indented(&text, dsn->recipient);
    if (dsn->failure->from_peer && span_of(dsn->remote_mta).len > 0) {
        buf_append_text(&text, "The server ");
        put_text(&text, dsn->remote_mta, AS_UTF8);
        buf_append_text(&text, " answered:");
    } else {
        buf_append_text(&text, "The reason:");
    }
    put_indented(&text, dsn->failure->cause);
    buf_printf(&text, "%s\r\n", wordings[dsn->action].outlook);
    put_text_part(notice, "text/plain; charset=utf-8", buf_peek(&text));
    buf_free(&text);
}

static struct enhanced_status reported_status(const struct dsn *dsn)
{
    struct enhanced_status status = dsn->failure->status;
    if (dsn->action == DSN_RELAYED || dsn->action == DSN_DELIVERED)
        return status.class == 2 ? status : STATUS(2, 0, 0);
    if (status.class != 4 && status.class != 5)
        status = STATUS(dsn->failure->code / 100 == 4 ? 4 : 5, 0, 0);
    /* A 5xx may be retried by rule, and must not read as final meanwhile. */
    if (dsn->action == DSN_DELAYED)
        status.class = 4;
    return status;
}

static void put_envelope_id(const struct notice *notice)
{
    if (!envid_is_valid(notice->dsn->envid))
        return;
    struct buf id = { 0 };
    xtext_decode(notice->dsn->envid, &id);
    put_field(notice, "Original-Envelope-Id: ", buf_text(&id));
    buf_free(&id);
}

static void put_original_recipient(const struct notice *notice)
{
    struct span address = notice->dsn->orcpt;
    if (!orcpt_is_valid(address))
        return;
    struct span type = span_cut(&address, ';');
    struct buf decoded = { 0 };
    struct buf value = { 0 };
    xtext_decode(address, &decoded);
    char *mended = span_dup(buf_peek(&decoded));
    utf8_scrub(mended);
    buf_printf(&value, "%.*s; ", SPAN_ARG(type));
    if (notice->global)
        buf_append_text(&value, mended);
    else
        orcpt_to_ascii(span_of(mended), &value);
    put_field(notice, "Original-Recipient: ", buf_text(&value));
    free(mended);
    buf_free(&decoded);
    buf_free(&value);
}

static void put_report(const struct notice *notice)
{
    const struct dsn *dsn = notice->dsn;
    struct buf *out = notice->out;
    if (notice->global)
        open_part(notice, "message/global-delivery-status", "8bit");
    else
        open_part(notice, "message/delivery-status", NULL);
    put_envelope_id(notice);
    put_field(notice, "Reporting-MTA: dns; ", dsn->reporting_mta);
    /* Named as in ZoneMTA, for the bounce parsers that were written against it. */
    put_field(notice, "X-ZoneMTA-Queue-ID: ", dsn->queue_id);
    put_typed_address(notice, "X-ZoneMTA-Sender", dsn->sender);
    put_date(out, "Arrival-Date", dsn->arrival_ms);
    buf_append_text(out, "\r\n");

    struct enhanced_status status = reported_status(dsn);
    put_original_recipient(notice);
    put_typed_address(notice, "Final-Recipient", dsn->recipient);
    buf_printf(out, "Action: %s\r\nStatus: " STATUS_FORMAT "\r\n", wordings[dsn->action].action,
               STATUS_ARG(status));
    if (span_of(dsn->remote_mta).len > 0)
        put_field(notice, "Remote-MTA: dns; ", dsn->remote_mta);
    put_field(notice,
              dsn->failure->from_peer ? "Diagnostic-Code: smtp; " : "Diagnostic-Code: X-Godwit; ",
              dsn->failure->cause);
    put_date(out, "Last-Attempt-Date", dsn->now_ms);
    if (dsn->action == DSN_DELAYED && dsn->retry_until_ms != 0)
        put_date(out, "Will-Retry-Until", dsn->retry_until_ms);
}

static void put_original_header(const struct notice *notice)
{
    struct span header = span_head(notice->dsn->original_header, QUOTED_HEADER_LIMIT);
    if (header.len < notice->dsn->original_header.len) {
        const char *last = memrchr(header.ptr, '\n', header.len);
        if (last != NULL)
            header.len = (size_t)(last - header.ptr) + 1;
    }
    if (span_is_ascii(header) || !span_is_utf8(header)) {
        put_text_part(notice, "text/rfc822-headers", header);
    } else if (notice->global && is_tame(header)) {
        open_part(notice, "message/global-headers", "8bit");
        buf_append(notice->out, header);
    } else {
        put_text_part(notice, "text/rfc822-headers; charset=utf-8", header);
    }
}

/* Whether text is whole, short lines (RFC 2045 2.8), none of which is our boundary. */
static bool fits_unencoded(const struct notice *notice, struct span text)
{
    while (text.len > 0) {
        size_t left = text.len;
        struct span line = span_cut(&text, '\n');
        if (line.len == 0 || line.len == left || line.len > LINE_LIMIT + 1 ||
            memchr(line.ptr, '\r', line.len) != line.ptr + line.len - 1 ||
            memchr(line.ptr, '\0', line.len) != NULL ||
            (span_starts(line, "--=_") && span_starts(span_skip(line, 4), notice->id)))
            return false;
    }
    return true;
}

static bool returns_message(const struct notice *notice)
{
    const struct dsn *dsn = notice->dsn;
    return dsn->action == DSN_FAILED && dsn->original_body != NULL &&
           dsn->original_header.len <= QUOTED_HEADER_LIMIT &&
           fits_unencoded(notice, dsn->original_header) &&
           fits_unencoded(notice, *dsn->original_body);
}

static void put_original_message(const struct notice *notice, bool eight_bit)
{
    struct span header = notice->dsn->original_header;
    bool global = notice->global && !span_is_ascii(header) && span_is_utf8(header);
    open_part(notice, global ? "message/global" : "message/rfc822", eight_bit ? "8bit" : NULL);
    buf_append(notice->out, header);
    buf_append_text(notice->out, "\r\n");
    buf_append(notice->out, *notice->dsn->original_body);
}

void dsn_compose(const struct dsn *dsn, struct buf *out)
{
    struct notice notice = {
        .dsn = dsn,
        .out = out,
        .global =
            !span_is_ascii(span_of(dsn->sender)) || !span_is_ascii(span_of(dsn->daemon_address)),
    };
    span_copy(notice.id, sizeof notice.id, span_of(dsn->notice_id));
    for (char *byte = notice.id; *byte != '\0'; byte++)
        if (!isalnum((unsigned char)*byte))
            *byte = '_';

    bool whole = returns_message(&notice);
    bool eight_bit =
        whole && !(span_is_ascii(dsn->original_header) && span_is_ascii(*dsn->original_body));
    put_header(&notice);
    if (notice.global || eight_bit)
        buf_append_text(out, "Content-Transfer-Encoding: 8bit\r\n");
    put_explanation(&notice);
    put_report(&notice);
    if (whole)
        put_original_message(&notice, eight_bit);
    else
        put_original_header(&notice);
    buf_printf(out, "\r\n--=_%s--\r\n", notice.id);
}
