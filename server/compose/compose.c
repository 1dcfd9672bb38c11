#include "server/compose/compose.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/date.h"
#include "proto/header.h"
#include "proto/message_id.h"
#include "proto/mime_library.h"
#include "proto/tags.h"
#include "server/compose/composer.h"

enum { BOUNDARY_STEM_LIMIT = 64 }; /* RFC 2046 allows 70 bytes with the number. */

/* Who the message is from and to: arrays of addresses. */
struct addresses {
    json_t *senders, *recipients, *reply_to;
    bool has_from; /* The field is written. */
};

/* The named field, which beats a custom one. A new reference, or NULL. */
static json_t *field_value(const struct composer *composer, json_t *custom, const char *name,
                           const char *key)
{
    json_t *own = custom_take(custom, name), *named = json_object_get(composer->request, key);
    if (!is_given(named))
        return own;
    json_decref(own);
    return json_incref(named);
}

static void write_address_fields(struct composer *composer, json_t *custom,
                                 struct addresses *addresses)
{
    const struct {
        const char *name, *key;
        json_t *bare;
    } fields[] = {
        { "From", "from", addresses->senders },  { "Sender", "sender", addresses->senders },
        { "To", "to", addresses->recipients },   { "Cc", "cc", addresses->recipients },
        { "Bcc", "bcc", addresses->recipients }, { "Reply-To", "replyTo", addresses->reply_to },
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        struct buf list = { 0 };
        json_t *value = field_value(composer, custom, fields[i].name, fields[i].key);
        read_addresses(composer, value, fields[i].key, fields[i].bare, &list);
        if (buf_len(&list) > 0 && strcmp(fields[i].name, "Bcc") != 0)
            write_field(composer, fields[i].name, buf_text(&list));
        addresses->has_from |= i == 0 && json_array_size(addresses->senders) > 0;
        json_decref(value);
        buf_free(&list);
    }
}

/* Large providers refuse a message without From. One without recipients has a better cause to be
 * refused for, later. */
static void write_missing_from(struct composer *composer, const struct composed *composed)
{
    if (composed->from != NULL)
        write_field(composer, "From", composed->from);
    else if (composed->to_count > 0)
        composer_fail(composer, "The message has no sender: give from, sender or envelope.from");
}

static void write_priority(struct composer *composer, json_t *custom)
{
    static const struct {
        const char *name, *high, *low;
    } fields[] = {
        { "X-Priority", "1 (Highest)", "5 (Lowest)" },
        { "X-MSMail-Priority", "High", "Low" },
        { "Importance", "High", "Low" },
    };
    struct span priority = span_trim(json_span(json_object_get(composer->request, "priority")));
    bool high = span_is(priority, "high");
    for (size_t i = 0; i < COUNT_OF(fields) && (high || span_is(priority, "low")); i++) {
        json_decref(custom_take(custom, fields[i].name));
        write_field(composer, fields[i].name, high ? fields[i].high : fields[i].low);
    }
}

static void write_date(struct composer *composer, json_t *custom)
{
    json_t *value = field_value(composer, custom, "Date", "date");
    int64_t time_ms = json_is_integer(value) ? json_integer_value(value) : wall_ms();
    struct span text = span_trim(json_span(value));
    /* JSON has no dates, so a program's comes as ISO 8601, which a Date field may not hold. */
    bool is_iso = text.len > 4 && text.ptr[4] == '-' && date_parse(text, &time_ms);
    char date[HEADER_DATE_SIZE];
    if (text.len > 0 && !is_iso) {
        write_text_field(composer, "Date", value);
    } else if (time_ms < 0 || time_ms > 8000 * (365 * DAY_MS)) {
        composer_fail(composer, "date is out of range");
    } else {
        header_format_date(date, time_ms);
        write_field(composer, "Date", date);
    }
    json_decref(value);
}

static void write_other_fields(struct composer *composer, json_t *custom, const char *sender,
                               const char *hostname)
{
    static const struct {
        const char *name, *key;
        void (*write)(struct composer *composer, const char *name, const json_t *value);
    } fields[] = {
        { "In-Reply-To", "inReplyTo", write_id_field },
        { "References", "references", write_id_field },
        { "Subject", "subject", write_text_field },
        { "Message-ID", "messageId", write_id_field },
    };
    size_t before_message_id = 0; /* It is the last of the table. */
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        json_t *value = field_value(composer, custom, fields[i].name, fields[i].key);
        before_message_id = buf_len(composer->out);
        if (is_given(value))
            fields[i].write(composer, fields[i].name, value);
        json_decref(value);
    }
    if (buf_len(composer->out) == before_message_id) {
        buf_append(composer->out, SPAN("Message-ID: "));
        message_id_new(composer->out, sender, hostname);
        buf_append(composer->out, SPAN("\r\n"));
    }
    write_date(composer, custom);
    write_priority(composer, custom);
    write_list(composer, custom);
    json_decref(custom_take(custom, "MIME-Version"));
    write_field(composer, "MIME-Version", "1.0");
}

static void choose_boundary_stem(struct composer *composer)
{
    const char *prefix = text_of(composer, composer->request, "boundaryPrefix");
    const char *base = text_of(composer, composer->request, "baseBoundary");
    uint64_t number;
    random_bytes(&number, sizeof number);
    char *chance = xasprintf("%016" PRIx64, number);
    char *stem = composer->boundary_stem =
        xasprintf("%s-%s-Part_", prefix != NULL ? prefix : "--_NmP", base != NULL ? base : chance);
    free(chance);
    for (size_t i = 0; stem[i] != '\0'; i++)
        if (i >= BOUNDARY_STEM_LIMIT ||
            (!isalnum((unsigned char)stem[i]) && strchr("'()+_,-./:=?", stem[i]) == NULL))
            composer_fail(composer, "baseBoundary and boundaryPrefix do not make a valid boundary");
}

static void add_tags(struct composer *composer, json_t *fields)
{
    struct buf tags = { 0 };
    const char *fault = tags_add_json(&tags, json_object_get(composer->request, "tags"));
    if (fault != NULL)
        composer_fail(composer, "%s", fault);
    json_set_text(fields, "tags", null_if_empty(buf_text(&tags)));
    buf_free(&tags);
}

/* Others, such as `mx` and `targetUrl`, would let a caller point the relay anywhere. */
static json_t *allowed_fields(struct composer *composer, const json_t *envelope)
{
    json_t *fields = json_object();
    json_set_text(fields, "sendingZone", text_of(composer, envelope, "sendingZone"));
    if (json_is_truthy(json_object_get(envelope, "skipBounce")))
        json_object_set_new(fields, "skipBounce", json_true());
    const json_t *until = json_object_get(envelope, "deferDelivery");
    int64_t time_ms = json_get_int(envelope, "deferDelivery");
    uint64_t digits;
    if (span_to_u64(json_span(until), &digits) && digits <= INT64_MAX)
        time_ms = (int64_t)digits;
    else if (is_given(until) && !json_is_number(until) && !date_parse(json_span(until), &time_ms))
        composer_fail(composer, "envelope.deferDelivery must be a date or milliseconds since 1970");
    if (time_ms > 0)
        json_set_int(fields, "deferDelivery", time_ms);
    add_tags(composer, fields);
    if (json_object_size(fields) > 0)
        return fields;
    json_decref(fields);
    return NULL;
}

/* An `envelope` that names only the sender, or only recipients, leaves the rest as it is. */
static void read_envelope(struct composer *composer, const struct addresses *addresses,
                          struct composed *composed)
{
    static const char *const recipient_keys[] = { "to", "cc", "bcc" };
    const json_t *envelope = json_object_get(composer->request, "envelope");
    if (is_given(envelope) && !json_is_object(envelope))
        composer_fail(composer, "envelope must be an object");
    if (json_object_get(envelope, "from") != NULL)
        json_array_clear(addresses->senders);
    read_addresses(composer, json_object_get(envelope, "from"), "envelope.from", addresses->senders,
                   NULL);
    for (size_t i = 0; i < COUNT_OF(recipient_keys); i++)
        if (json_object_get(envelope, recipient_keys[i]) != NULL)
            json_array_clear(addresses->recipients);
    for (size_t i = 0; i < COUNT_OF(recipient_keys); i++)
        read_addresses(composer, json_object_get(envelope, recipient_keys[i]), "envelope",
                       addresses->recipients, NULL);
    composed->fields = allowed_fields(composer, envelope);
}

static void keep_addresses(const struct addresses *addresses, struct composed *composed)
{
    const char *sender = json_string_value(json_array_get(addresses->senders, 0));
    composed->from = sender != NULL ? xstrdup(sender) : NULL;
    composed->to = xcalloc(json_array_size(addresses->recipients) + 1, sizeof *composed->to);
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(addresses->recipients); i++) {
        const char *address = json_string_value(json_array_get(addresses->recipients, i));
        if (json_object_get(seen, address) == NULL)
            composed->to[composed->to_count++] = xstrdup(address);
        json_object_set_new(seen, address, json_true());
    }
    json_decref(seen);
}

static void write_raw(struct composer *composer, const json_t *raw)
{
    struct buf whole = { 0 };
    read_content(composer, raw, &whole, NULL);
    buf_clear(composer->out);
    append_with_crlf(composer->out, buf_peek(&whole));
    buf_free(&whole);
}

/* Without a sender in the envelope, nobody would be told that the message has failed. */
static void take_sender_from_raw(struct composed *composed)
{
    struct span header = buf_peek(&composed->message), address;
    const char *end = header.len > 0 ? memmem(header.ptr, header.len, "\r\n\r\n", 4) : NULL;
    header = span_head(header, end != NULL ? (size_t)(end - header.ptr) : header.len);
    struct span from = header_value(header, "From");
    struct buf stored = { 0 };
    if (address_list_next(&from, &address) && address_store(address, false, &stored) == NULL)
        composed->from = xstrdup(buf_text(&stored));
    buf_free(&stored);
}

bool compose_message(const json_t *request, const char *hostname, struct composed *composed,
                     struct buf *error)
{
    mime_library_init();
    struct composer composer = { .request = request, .out = &composed->message };
    struct addresses addresses = { json_array(), json_array(), json_array(), false };
    if (!json_is_object(request))
        composer_fail(&composer, "The message must be an object");
    json_t *custom = custom_fields(&composer, json_object_get(request, "headers"));
    write_address_fields(&composer, custom, &addresses);
    read_envelope(&composer, &addresses, composed);
    keep_addresses(&addresses, composed);
    if (is_given(json_object_get(request, "raw"))) {
        write_raw(&composer, json_object_get(request, "raw"));
        const json_t *envelope = json_object_get(request, "envelope");
        if (composed->from == NULL && json_object_get(envelope, "from") == NULL)
            take_sender_from_raw(composed);
    } else {
        if (!addresses.has_from)
            write_missing_from(&composer, composed);
        write_other_fields(&composer, custom, composed->from, hostname);
        choose_boundary_stem(&composer);
        write_body(&composer, custom);
    }

    struct span message = buf_peek(&composed->message);
    if (message.len > 0 && message.ptr[message.len - 1] != '\n')
        buf_append(&composed->message, SPAN("\r\n"));

    bool made = buf_len(&composer.error) == 0;
    buf_append(error, buf_peek(&composer.error));
    composed->warning = composer.warning;
    buf_free(&composer.error);
    free(composer.boundary_stem);
    json_decref(custom);
    json_decref(addresses.senders);
    json_decref(addresses.recipients);
    json_decref(addresses.reply_to);
    return made;
}

void composed_free(struct composed *composed)
{
    buf_free(&composed->message);
    free(composed->from);
    free(composed->warning);
    for (size_t i = 0; i < composed->to_count; i++)
        free(composed->to[i]);
    free(composed->to);
    json_decref(composed->fields);
    *composed = (struct composed){ 0 };
}
