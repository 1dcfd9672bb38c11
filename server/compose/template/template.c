#include "server/compose/template/template.h"

#include <string.h>

#include "proto/mime_library.h"
#include "proto/tags.h"
#include "server/compose/composer.h"
#include "server/compose/template/text.h"

/* A string among the fields, which is written anew for each recipient. */
struct blank {
    json_t *string;
    struct template_text *pattern;
};

struct mail_template {
    struct template_setup setup;
    struct blank *blanks;
    size_t count, placeholder_room;
    struct buf *error; /* While the fields are read. The first error sticks. */
    const char *field; /* The one that is being read. */
};

/* Reading the fields */

static void fail(struct mail_template *mail, const char *cause)
{
    if (buf_len(mail->error) == 0)
        buf_printf(mail->error, "In the template's %.80s, %s", mail->field, cause);
}

static bool has_placeholder(const json_t *value)
{
    return json_is_string(value) && strstr(json_string_value(value), "{{") != NULL;
}

/* Reads every string within the value. */
static void read_texts(struct mail_template *mail, json_t *value, enum text_kind kind)
{
    const char *key;
    json_t *member;
    size_t i;
    json_array_foreach (value, i, member)
        read_texts(mail, member, kind);
    json_object_foreach (value, key, member) {
        if (strstr(key, "{{") != NULL)
            fail(mail, "a placeholder stands in a name");
        read_texts(mail, member,
                   kind == TEXT_URLS && strcmp(key, "comment") == 0 ? TEXT_LINE : kind);
    }
    if (!has_placeholder(value) || buf_len(mail->error) > 0)
        return;
    struct buf cause = { 0 };
    struct template_text *pattern =
        template_text_new(json_span(value), kind, &mail->placeholder_room, &cause);
    if (pattern == NULL) {
        fail(mail, buf_text(&cause));
    } else {
        mail->blanks = xreallocarray(mail->blanks, mail->count + 1, sizeof *mail->blanks);
        mail->blanks[mail->count++] = (struct blank){ value, pattern };
    }
    buf_free(&cause);
}

static json_t *unquoted(struct span name)
{
    bool quoted = name.len > 1 && name.ptr[0] == '"' && name.ptr[name.len - 1] == '"';
    struct buf plain = { 0 };
    for (size_t i = quoted; i < name.len - quoted; i++) {
        i += quoted && name.ptr[i] == '\\';
        buf_append_byte(&plain, name.ptr[i]);
    }
    json_t *string = json_of_span(buf_peek(&plain));
    buf_free(&plain);
    return string;
}

/* Takes "Name <address>" apart before it has values, so that no value is parsed as an address. */
static json_t *split_mailbox(struct mail_template *mail, struct span text)
{
    struct span address = text = span_trim(text), name = SPAN("");
    if (text.ptr[text.len - 1] == '>') {
        name = span_trim(span_cut(&address, '<'));
        address = span_head(address, address.len - 1);
    }
    if (span_has_any(address, "<>,") || (span_has_any(name, "@") && span_has_any(name, ",")))
        fail(mail, "a text with placeholders must hold one address; use an array for more");
    return json_pack("{soso}", "name", unquoted(name), "address", json_of_span(address));
}

/* Returns a new reference to what is to stand in the value's place. */
static json_t *read_mailboxes(struct mail_template *mail, json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set_new(value, i, read_mailboxes(mail, json_array_get(value, i)));
    value = has_placeholder(value) ? split_mailbox(mail, json_span(value)) : json_incref(value);
    read_texts(mail, json_object_get(value, "name"), TEXT_LINE);
    read_texts(mail, json_object_get(value, "address"), TEXT_ADDRESS);
    return value;
}

static bool is_any_of(const char *name, const char *const *names)
{
    while (*names != NULL && !span_is(span_trim(span_of(name)), *names))
        names++;
    return *names != NULL;
}

#define IS_ANY_OF(name, ...) is_any_of(name, (const char *const[]){ __VA_ARGS__, NULL })

static enum text_kind kind_of_header(const char *name)
{
    struct span trimmed = span_trim(span_of(name));
    if (IS_ANY_OF(name, "From", "Sender", "Reply-To", "To", "Cc", "Bcc", "Date",
                  "X-Sending-Zone") ||
        span_starts(trimmed, "Content-") || span_starts(trimmed, "Resent-") ||
        span_starts(trimmed, "X-Godwit-"))
        return TEXT_FIXED;
    if (IS_ANY_OF(name, "Message-ID", "In-Reply-To", "References", "List-ID", "Return-Path",
                  "Disposition-Notification-To", "Return-Receipt-To", "Errors-To"))
        return TEXT_WORD;
    char *bare = span_dup(trimmed);
    bool holds_urls = is_list_field(bare);
    free(bare);
    return holds_urls ? TEXT_URLS : TEXT_LINE;
}

static void read_headers(struct mail_template *mail, json_t *headers)
{
    const char *name;
    json_t *value;
    size_t i;
    json_object_foreach (headers, name, value) {
        if (strstr(name, "{{") != NULL)
            fail(mail, "a placeholder stands in a name");
        read_texts(mail, value, kind_of_header(name));
    }
    json_array_foreach (headers, i, value) {
        read_texts(mail, json_object_get(value, "key"), TEXT_FIXED);
        read_texts(mail, json_object_get(value, "value"), kind_of_header(text_in(value, "key")));
    }
}

/* A part's type may be given by its own fields, and for a lone part by the message's. */
static enum text_kind kind_of_content(const struct mail_template *mail, const json_t *part,
                                      enum text_kind usual)
{
    struct composer scratch = { 0 };
    json_t *fields = custom_fields(&scratch, json_object_get(mail->setup.fields, "headers"));
    json_t *own = custom_fields(&scratch, json_object_get(part, "headers"));
    json_array_extend(fields, own);
    json_t *field = custom_take(fields, "Content-Type");
    struct span types[] = { span_trim(json_span(field)),
                            span_trim(span_of(json_get_text(part, "contentType"))) };
    const char *encoding = json_get_text(part, "encoding"); /* It would decode a value too. */
    enum text_kind kind =
        encoding == NULL || IS_ANY_OF(encoding, "utf8", "utf-8") ? usual : TEXT_FIXED;
    for (size_t i = 0; i < COUNT_OF(types) && kind != TEXT_FIXED; i++) {
        struct span type = span_trim(span_cut(&types[i], ';'));
        if (span_is(type, "text/html") || span_is(type, "text/x-amp-html") ||
            span_is(type, "text/watch-html"))
            kind = TEXT_HTML;
        else if (type.len > 0 && !span_is(type, "text/plain") && !span_starts(type, "multipart/"))
            kind = TEXT_FIXED;
    }
    json_decref(field);
    json_decref(own);
    json_decref(fields);
    buf_free(&scratch.error);
    return kind;
}

static void read_part(struct mail_template *mail, json_t *part, enum text_kind usual,
                      bool is_attachment)
{
    const char *key;
    json_t *value;
    size_t i;
    json_array_foreach (part, i, value)
        read_part(mail, value, usual, is_attachment);
    if (has_placeholder(part))
        read_texts(mail, part, kind_of_content(mail, part, usual));
    json_object_foreach (part, key, value) {
        if (strcmp(key, "headers") == 0)
            read_headers(mail, value);
        else if (strcmp(key, "filename") == 0)
            read_texts(mail, value, is_attachment ? TEXT_LINE : TEXT_FIXED);
        else if (is_attachment && IS_ANY_OF(key, "content", "raw", "path", "href"))
            continue;
        else if (strcmp(key, "content") == 0 && has_placeholder(value))
            read_texts(mail, value, kind_of_content(mail, part, usual));
        else
            read_texts(mail, value, TEXT_FIXED);
    }
}

static void read_envelope(struct mail_template *mail, json_t *envelope)
{
    const char *key;
    json_t *value;
    json_object_foreach (envelope, key, value) {
        if (IS_ANY_OF(key, "to", "cc", "bcc"))
            fail(mail, "no recipient may be named: give them in recipients");
        else if (strcmp(key, "from") == 0)
            json_object_set_new(envelope, key, read_mailboxes(mail, value));
        else
            read_texts(mail, value, TEXT_FIXED);
    }
}

static void read_list(struct mail_template *mail, json_t *list)
{
    const char *key;
    json_t *value;
    if (!json_is_object(list))
        read_texts(mail, list, TEXT_FIXED);
    json_object_foreach (list, key, value) {
        char *name = xasprintf("List-%s", key);
        read_texts(mail, value,
                   is_list_field(name) && !span_is(span_of(key), "id") ? TEXT_URLS : TEXT_FIXED);
        free(name);
    }
}

static void read_field(struct mail_template *mail, const char *key, json_t *value)
{
    mail->field = key;
    if (IS_ANY_OF(key, "to") && is_given(value))
        fail(mail, "no recipient may be named: give them in recipients");
    else if (IS_ANY_OF(key, "raw") && is_given(value))
        fail(mail, "a finished message cannot be made personal: give its fields");
    else if (IS_ANY_OF(key, "from", "sender", "replyTo"))
        json_object_set_new(mail->setup.fields, key, read_mailboxes(mail, value));
    else if (IS_ANY_OF(key, "html", "amp", "watchHtml"))
        read_part(mail, value, TEXT_HTML, false);
    else if (IS_ANY_OF(key, "text", "alternatives", "attachments"))
        read_part(mail, value, TEXT_PLAIN, IS_ANY_OF(key, "attachments"));
    else if (IS_ANY_OF(key, "headers"))
        read_headers(mail, value);
    else if (IS_ANY_OF(key, "envelope"))
        read_envelope(mail, value);
    else if (IS_ANY_OF(key, "list"))
        read_list(mail, value);
    else if (IS_ANY_OF(key, "messageId", "inReplyTo", "references", "tags"))
        read_texts(mail, value, TEXT_WORD);
    else
        read_texts(mail, value, IS_ANY_OF(key, "subject") ? TEXT_LINE : TEXT_FIXED);
}

/* Composing */

static bool fill_blanks(struct mail_template *mail, const struct values *values, struct buf *error)
{
    size_t room = mail->setup.size_limit;
    bool filled = true;
    for (size_t i = 0; i < mail->count && filled; i++) {
        struct buf text = { 0 };
        filled = template_text_fill(mail->blanks[i].pattern, values, room, &text, error);
        if (filled) {
            room -= buf_len(&text);
            json_string_setn_nocheck(mail->blanks[i].string, buf_text(&text), buf_len(&text));
        }
        buf_free(&text);
    }
    return filled;
}

/* /send leaves a bad Reply-To out and warns. Here it may come from a value, so it is a failure. */
static bool compose_for(struct mail_template *mail, json_t *to, const struct values *values,
                        struct composed *composed, struct buf *error)
{
    json_object_set(mail->setup.fields, "to", to);
    if (!fill_blanks(mail, values, error) ||
        !compose_message(mail->setup.fields, mail->setup.hostname, composed, error))
        return false;
    if (composed->warning != NULL)
        buf_append_text(error, "The address in replyTo is invalid");
    return composed->warning == NULL;
}

static bool is_one_address(const json_t *to, struct buf *error)
{
    mime_library_init();
    struct composer scratch = { 0 };
    json_t *addresses = json_array();
    read_addresses(&scratch, to, "to", addresses, NULL);
    if (json_array_size(addresses) != 1)
        composer_fail(&scratch, "to must hold exactly one address");
    buf_append(error, buf_peek(&scratch.error));
    json_decref(addresses);
    buf_free(&scratch.error);
    return buf_len(error) == 0;
}

static bool check_recipient(json_t *recipient, struct buf *error)
{
    const char *key;
    json_t *value;
    json_object_foreach (recipient, key, value) {
        if (strcmp(key, "to") != 0 && strcmp(key, "values") != 0 && strcmp(key, "tags") != 0)
            buf_printf(error, "A recipient takes to, values and tags, but not \"%.80s\"", key);
        else if (strcmp(key, "values") == 0 && !json_is_object(value) && is_given(value) &&
                 !(json_is_array(value) && json_array_size(value) == 0))
            buf_append_text(error, "values must be an object");
        if (buf_len(error) > 0)
            return false;
    }
    return true;
}

static bool add_own_tags(struct composed *composed, const json_t *own, struct buf *error)
{
    if (own == NULL)
        return true;
    if (composed->fields == NULL)
        composed->fields = json_object();
    struct buf tags = { 0 };
    buf_append_text(&tags, text_in(composed->fields, "tags"));
    const char *fault = tags_add_json(&tags, own);
    buf_append(error, span_of(fault));
    json_set_text(composed->fields, "tags", null_if_empty(buf_text(&tags)));
    buf_free(&tags);
    return fault == NULL;
}

bool template_compose(struct mail_template *mail, json_t *recipient, struct composed *composed,
                      struct buf *error)
{
    json_t *to = json_is_object(recipient) ? json_object_get(recipient, "to") : recipient;
    struct values values = { json_object_get(recipient, "values"), mail->setup.values };
    return check_recipient(recipient, error) && is_one_address(to, error) &&
           compose_for(mail, to, &values, composed, error) &&
           add_own_tags(composed, json_object_get(recipient, "tags"), error);
}

/* What fails with samples for its values would fail for everybody. */
static void try_out(struct mail_template *mail, struct buf *error)
{
    struct composed composed = { 0 };
    struct buf cause = { 0 };
    json_t *to = json_string("a@example.com");
    if (!compose_for(mail, to, NULL, &composed, &cause))
        buf_printf(error, "The template makes no message: %s", buf_text(&cause));
    json_decref(to);
    buf_free(&cause);
    composed_free(&composed);
}

struct mail_template *template_new(const struct template_setup *setup, struct buf *error)
{
    struct mail_template *mail = xmalloc(sizeof *mail);
    *mail = (struct mail_template){ .setup = *setup,
                                    .placeholder_room = PLACEHOLDER_LIMIT,
                                    .error = error };
    const char *key;
    json_t *value;
    json_object_foreach (setup->fields, key, value)
        read_field(mail, key, value);
    if (buf_len(error) == 0)
        try_out(mail, error);
    if (buf_len(error) > 0)
        template_free(&mail);
    return mail;
}

void template_free(struct mail_template **handle)
{
    struct mail_template *mail = *handle;
    if (mail == NULL)
        return;
    for (size_t i = 0; i < mail->count; i++)
        template_text_free(mail->blanks[i].pattern);
    free(mail->blanks);
    free(mail);
    *handle = NULL;
}
