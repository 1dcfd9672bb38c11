#include "proto/dkim.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "proto/header.h"

enum { LINE_WIDTH = 76, LONGEST_NAME = 253, LONGEST_LIST = 8192 };

/* RFC 6376 5.4.1, with what describes the content, RFC 8058's field and that of feedback loops. */
static const char usual_fields[] =
    "from:sender:reply-to:subject:date:message-id:to:cc:mime-version:content-type:"
    "content-transfer-encoding:content-id:content-description:resent-date:resent-from:"
    "resent-sender:resent-to:resent-cc:resent-message-id:in-reply-to:references:list-id:list-help:"
    "list-unsubscribe:list-subscribe:list-post:list-owner:list-archive:list-unsubscribe-post:"
    "feedback-id";

/* A signature in the making. */
struct draft {
    struct header_field *fields; /* Those that are signed have lost their name. */
    size_t field_count;
    struct buf *canonical; /* What gets hashed. */
    struct buf *out;
    size_t column, name_count;
};

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

/* RFC 6376 3.4.2, without the final CRLF. */
static void append_relaxed(struct buf *out, const struct header_field *field)
{
    buf_append_lower(out, field->name);
    buf_append_byte(out, ':');
    const char *value = field->value.ptr;
    char *to = buf_reserve(out, field->value.len);
    size_t len = 0;
    for (size_t i = 0; i < field->value.len; i++) {
        if (!is_space(value[i]))
            to[len++] = value[i];
        else if (i > 0 && !is_space(value[i - 1]))
            to[len++] = ' ';
    }
    buf_commit(out, len);
}

static void list_fields(struct draft *draft, struct span header)
{
    size_t room = 0;
    for (struct header_field field; header_next(&header, &field);) {
        if (draft->field_count == room) {
            room = 2 * room + 32;
            draft->fields = xreallocarray(draft->fields, room, sizeof field);
        }
        draft->fields[draft->field_count++] = field;
    }
}

static void add_name(struct draft *draft, struct span name)
{
    if (draft->name_count++ > 0) {
        buf_append_byte(draft->out, ':');
        if (++draft->column + name.len >= LINE_WIDTH) {
            buf_append(draft->out, SPAN("\r\n "));
            draft->column = 1;
        }
    }
    buf_append_lower(draft->out, name);
    draft->column += name.len;
}

/* Bottom up, as verifiers look for them. */
static void sign_fields_named(struct draft *draft, struct span name)
{
    for (size_t i = draft->field_count; name.len > 0 && i-- > 0;) {
        struct header_field *field = &draft->fields[i];
        if (field->name.len != name.len || strncasecmp(field->name.ptr, name.ptr, name.len) != 0)
            continue;
        add_name(draft, name);
        append_relaxed(draft->canonical, field);
        buf_append(draft->canonical, SPAN("\r\n"));
        field->name.len = 0;
    }
}

static struct span next_name(struct span *names)
{
    return span_trim(span_cut(names, ':'));
}

static void sign_fields(struct draft *draft, struct span names)
{
    while (names.len > 0)
        sign_fields_named(draft, next_name(&names));
}

static bool has_unsigned_field(const struct draft *draft, const char *name)
{
    for (size_t i = 0; i < draft->field_count; i++)
        if (span_is(draft->fields[i].name, name))
            return true;
    return false;
}

static void write_names(struct draft *draft, const struct dkim_order *order)
{
    buf_append(draft->out, SPAN("\r\n h="));
    draft->column = strlen(" h=");
    sign_fields_named(draft, SPAN("from"));
    if (draft->name_count == 0)
        add_name(draft, SPAN("from"));
    sign_fields(draft, order->fields.len > 0 ? order->fields : span_of(usual_fields));
    sign_fields(draft, order->more_fields);
    if (has_unsigned_field(draft, "List-Unsubscribe-Post")) /* RFC 8058 4. */
        sign_fields(draft, SPAN("list-unsubscribe:list-unsubscribe-post"));
    if (has_unsigned_field(draft, "TLS-Report-Domain")) /* RFC 8460 5.3. */
        sign_fields(draft, SPAN("tls-report-domain:tls-report-submitter"));
    sign_fields(draft, order->oversigned);
    for (struct span names = order->oversigned; names.len > 0;) {
        struct span name = next_name(&names);
        if (name.len > 0 && !span_is(name, "dkim-signature")) /* It would break itself. */
            add_name(draft, name);
    }
    buf_append_byte(draft->out, ';');
}

static const char *algorithm_name(const struct dkim_order *order)
{
    if (order->is_ed25519)
        return "ed25519-sha256";
    return order->hash == DKIM_SHA1 ? "rsa-sha1" : "rsa-sha256";
}

/* Writes the field as far as "b=", and all that it signs to canonical. */
static void write_tags(const struct dkim_order *order, struct span header, int64_t now_s,
                       struct buf *canonical, struct buf *out)
{
    size_t start = buf_len(out);
    buf_printf(out,
               "DKIM-Signature: v=1; a=%s; c=relaxed/relaxed; d=%s;\r\n q=dns/txt; s=%s; bh=%s;",
               algorithm_name(order), order->domain, order->selector, order->body_hash);
    struct draft draft = { .canonical = canonical, .out = out };
    list_fields(&draft, header);
    write_names(&draft, order);
    free(draft.fields);
    if (order->timestamp || order->lifetime_s > 0)
        buf_printf(out, "\r\n t=%" PRId64 ";", now_s);
    if (order->lifetime_s > 0)
        buf_printf(out, " x=%" PRId64 ";", now_s + order->lifetime_s);
    buf_append(out, SPAN("\r\n b="));

    struct span written = span_skip(buf_peek(out), start);
    struct header_field own;
    header_next(&written, &own);
    append_relaxed(canonical, &own);
}

bool dkim_draft(const struct dkim_order *order, struct span header, int64_t now_s, struct buf *out,
                struct dkim_digest *digest)
{
    struct buf canonical = { 0 };
    buf_reserve(&canonical, header.len);
    write_tags(order, header, now_s, &canonical, out);
    struct span text = buf_peek(&canonical);
    const EVP_MD *algorithm = dkim_digest(order->hash);
    bool done = algorithm != NULL &&
                EVP_Digest(text.ptr, text.len, digest->bytes, &digest->size, algorithm, NULL);
    buf_free(&canonical);
    return done;
}

void dkim_complete(struct span signature, struct buf *out)
{
    for (size_t room = LINE_WIDTH - strlen(" b="); signature.len > 0; room = LINE_WIDTH - 1) {
        buf_append(out, span_head(signature, room));
        signature = span_skip(signature, room);
        buf_append_text(out, signature.len > 0 ? "\r\n " : "\r\n");
    }
}

bool dkim_is_name(struct span name)
{
    char last = '.';
    for (size_t i = 0; i < name.len; last = name.ptr[i++]) {
        char c = name.ptr[i];
        if (c == '.' ? last == '.' : !isalnum((unsigned char)c) && c != '-' && c != '_')
            return false;
    }
    return last != '.' && name.len <= LONGEST_NAME;
}

bool dkim_is_field_list(struct span names)
{
    bool valid = names.len <= LONGEST_LIST;
    while (valid && names.len > 0) {
        struct span name = next_name(&names);
        valid = name.len <= LONGEST_NAME;
        for (size_t i = 0; i < name.len; i++)
            valid = valid && isgraph((unsigned char)name.ptr[i]) && name.ptr[i] != ';';
    }
    return valid;
}

bool dkim_is_body_hash(struct span text, enum dkim_hash hash)
{
    size_t digits = hash == DKIM_SHA1 ? 27 : 43;
    bool valid = text.len == digits + 1 && text.ptr[digits] == '=';
    for (size_t i = 0; valid && i < digits; i++)
        valid = isalnum((unsigned char)text.ptr[i]) || text.ptr[i] == '+' || text.ptr[i] == '/';
    return valid;
}
