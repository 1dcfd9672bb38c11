#include "proto/mail_form.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/json.h"
#include "proto/address_list.h"
#include "proto/header.h"
#include "proto/header_decode.h"

/* Empties the buf. */
static json_t *take_string(struct buf *text)
{
    json_t *string = json_of_span(buf_peek(text));
    buf_free(text);
    return string;
}

/* These give NULL for a value with nothing in it. */

static json_t *as_text(struct span value)
{
    struct buf text = { 0 };
    header_decode(value, &text);
    if (buf_len(&text) > 0)
        return take_string(&text);
    buf_free(&text);
    return NULL;
}

static json_t *take_mailbox(struct span *rest)
{
    const char *start = rest->ptr;
    struct span address;
    if (!address_list_next(rest, &address))
        return NULL;
    struct buf text = { 0 };
    header_decode_name((struct span){ start, (size_t)(address.ptr - start) }, &text);
    json_t *name = take_string(&text);
    buf_append(&text, address);
    return must_allocate(json_pack("{soso}", "name", name, "address", take_string(&text)));
}

static json_t *as_mailbox(struct span value)
{
    return take_mailbox(&value);
}

static json_t *as_mailboxes(struct span value)
{
    json_t *list = NULL;
    for (json_t *mailbox; (mailbox = take_mailbox(&value)) != NULL;) {
        if (list == NULL)
            list = must_allocate(json_array());
        json_array_append_new(list, mailbox);
    }
    return list;
}

static const struct summary_field {
    const char *key, *name;
    json_t *(*read)(struct span value);
} summary[] = {
    { "from", "From", as_mailbox },
    { "to", "To", as_mailboxes },
    { "cc", "Cc", as_mailboxes },
    { "bcc", "Bcc", as_mailboxes },
    { "reply_to", "Reply-To", as_mailbox },
    { "sender", "Sender", as_mailbox },
    { "in_reply_to", "In-Reply-To", as_text },
    { "references", "References", as_text },
    { "date", "Date", as_text },
    { "message_id", "Message-ID", as_text },
    { "subject", "Subject", as_text },
};

#define PART "--%s\r\nContent-Disposition: form-data; name="

static void put_summary(const struct mail_form *form, struct buf *out)
{
    for (size_t i = 0; i < COUNT_OF(summary); i++) {
        json_t *value = summary[i].read(header_value(form->header, summary[i].name));
        if (value == NULL)
            continue;
        char *text = must_allocate(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY));
        buf_printf(out, PART "\"headers[%s]\"\r\n\r\n%s\r\n", form->boundary, summary[i].key, text);
        free(text);
        json_decref(value);
    }
}

static void put_text(const struct mail_form *form, const char *name, const char *text,
                     struct buf *out)
{
    buf_printf(out, PART "\"%s\"\r\n\r\n%s\r\n", form->boundary, name, text);
}

void mail_form_open(const struct mail_form *form, struct span start, struct buf *out)
{
    const char *boundary = form->boundary;
    buf_printf(out, PART "\"id\"\r\n\r\n%s.%s\r\n", boundary, form->id, form->seq);
    put_text(form, "from", form->from, out);
    put_text(form, "to", form->to, out);
    put_summary(form, out);
    put_text(form, "mail_to_http[from]", form->from, out);
    put_text(form, "mail_to_http[rcpt]", form->to, out);
    buf_printf(out, PART "\"mail_to_http[real_length]\"\r\n\r\n%" PRId64 "\r\n", boundary,
               form->length);
    buf_printf(out, PART "\"mail_to_http[body]\"\r\nContent-Type: application/octet-stream\r\n\r\n",
               boundary);
    buf_append(out, span_head(start, MAIL_FORM_PREVIEW_SIZE));

    /* Another program may have chosen the id. */
    buf_printf(out, "\r\n" PART "\"message\"; filename=\"", boundary);
    for (const char *c = form->id; *c != '\0'; c++)
        buf_append_byte(out, (char)(isalnum((unsigned char)*c) || *c == '-' ? *c : '_'));
    buf_append_text(out, ".eml\"\r\nContent-Type: message/rfc822\r\n\r\n");
}

void mail_form_close(const struct mail_form *form, struct buf *out)
{
    buf_printf(out, "\r\n--%s--\r\n", form->boundary);
}
