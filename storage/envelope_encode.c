#include "storage/envelope.h"

#include <ctype.h>
#include <string.h>

#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/header.h"
#include "storage/bson_json.h"

enum {
    COPIED_VALUE_LIMIT = 998,    /* Of a header value that is repeated under a key of its own. */
    PARSED_ADDRESS_LIMIT = 1000, /* In each list of parsedEnvelope. */
    INDEX_KEY_SIZE = 16,
    USUAL_OVERHEAD = 2000,
};

/* The fields that are repeated outside `headers`. */
enum field_kind { FROM, TO, CC, REPLY_TO, SENDER, MESSAGE_ID, DATE, FBL, FIELD_KINDS };
static const char *const field_names[FIELD_KINDS] = {
    "from", "to", "cc", "reply-to", "sender", "message-id", "date", "x-fbl",
};

struct encoder {
    struct buf scratch;
    struct buf values[FIELD_KINDS]; /* Joined by commas for To and Cc, else the topmost. */
};

static const char *index_key(size_t index, char key[INDEX_KEY_SIZE])
{
    const char *text;
    bson_uint32_to_string((uint32_t)index, &text, key, INDEX_KEY_SIZE);
    return text;
}

static void put_utf8(bson_t *document, const char *key, struct span text)
{
    bson_append_utf8(document, key, -1, text.len > 0 ? text.ptr : "", (int)text.len);
}

static void put_mended(bson_t *document, const char *key, struct span text)
{
    if (span_is_ascii(text)) {
        put_utf8(document, key, text);
        return;
    }
    char *copy = span_dup(text);
    utf8_scrub(copy);
    put_utf8(document, key, span_of(copy));
    free(copy);
}

static void put_if_set(bson_t *document, const char *key, const char *text)
{
    if (text != NULL)
        put_mended(document, key, span_of(text));
}

static struct span from_latin1(struct buf *scratch, struct span bytes, bool lower)
{
    buf_clear(scratch);
    char *to = buf_reserve(scratch, 2 * bytes.len);
    size_t len = 0;
    for (size_t i = 0; i < bytes.len; i++) {
        unsigned char c = (unsigned char)bytes.ptr[i];
        if (c < 0x80) {
            to[len++] = (char)(lower ? tolower(c) : c);
        } else {
            to[len++] = (char)(0xc0 | c >> 6);
            to[len++] = (char)(0x80 | (c & 0x3f));
        }
    }
    return (struct span){ to, len };
}

static void note_value(struct encoder *encoder, const struct header_field *field)
{
    for (size_t kind = 0; kind < FIELD_KINDS; kind++) {
        struct buf *value = &encoder->values[kind];
        bool list = kind == TO || kind == CC;
        if ((list || buf_len(value) == 0) && span_is(field->name, field_names[kind])) {
            buf_append(value, field->value);
            if (list)
                buf_append_byte(value, ',');
        }
    }
}

static void put_headers(struct encoder *encoder, bson_t *document, struct span header)
{
    bson_t fields;
    bson_begin_array(document, "headers", &fields);
    bool tls_optional = false;
    struct header_field field;
    for (size_t index = 0; header_next(&header, &field); index++) {
        tls_optional |= span_is(field.name, "TLS-Required") && span_is(field.value, "No");
        char key[INDEX_KEY_SIZE];
        bson_t entry;
        bson_append_document_begin(&fields, index_key(index, key), -1, &entry);
        put_utf8(&entry, "key", from_latin1(&encoder->scratch, field.name, true));
        put_utf8(&entry, "line",
                 span_is_ascii(field.line) ? field.line
                                           : from_latin1(&encoder->scratch, field.line, false));
        bson_append_document_end(&fields, &entry);
    }
    bson_append_array_end(document, &fields);
    if (tls_optional)
        BSON_APPEND_BOOL(document, ENVELOPE_TLS_OPTIONAL_KEY, true);
}

/* Puts the list's next address under key: in its stored form, or as it is if it has none. */
static bool put_next_address(struct encoder *encoder, bson_t *document, const char *key,
                             struct span *list)
{
    struct span address;
    do {
        if (!address_list_next(list, &address))
            return false;
    } while (address.len > ADDRESS_LIMIT);
    buf_clear(&encoder->scratch);
    if (address_store(address, false, &encoder->scratch) == NULL)
        address = buf_peek(&encoder->scratch);
    put_mended(document, key, address);
    return true;
}

static void put_one_address(struct encoder *encoder, bson_t *document, const char *key,
                            enum field_kind kind)
{
    struct span list = buf_peek(&encoder->values[kind]);
    if (!put_next_address(encoder, document, key, &list))
        BSON_APPEND_BOOL(document, key, false);
}

static void put_addresses(struct encoder *encoder, bson_t *document, const char *key,
                          struct span list)
{
    bson_t array;
    char item[INDEX_KEY_SIZE];
    bson_begin_array(document, key, &array);
    for (size_t index = 0; index < PARSED_ADDRESS_LIMIT; index++)
        if (!put_next_address(encoder, &array, index_key(index, item), &list))
            break;
    bson_append_array_end(document, &array);
}

static void put_parsed_envelope(struct encoder *encoder, bson_t *document, struct span bcc)
{
    bson_t parsed;
    BSON_APPEND_DOCUMENT_BEGIN(document, "parsedEnvelope", &parsed);
    put_one_address(encoder, &parsed, "from", FROM);
    put_addresses(encoder, &parsed, "to", buf_peek(&encoder->values[TO]));
    put_addresses(encoder, &parsed, "cc", buf_peek(&encoder->values[CC]));
    put_addresses(encoder, &parsed, "bcc", bcc);
    put_one_address(encoder, &parsed, "replyTo", REPLY_TO);
    put_one_address(encoder, &parsed, "sender", SENDER);
    bson_append_document_end(document, &parsed);
}

static void put_unfolded(struct encoder *encoder, bson_t *document, const char *key,
                         enum field_kind kind)
{
    struct span value = span_head(buf_peek(&encoder->values[kind]), COPIED_VALUE_LIMIT);
    buf_clear(&encoder->scratch);
    for (size_t i = 0; i < value.len; i++)
        if (value.ptr[i] != '\r' && value.ptr[i] != '\n' && value.ptr[i] != '\0')
            buf_append_byte(&encoder->scratch, value.ptr[i]);
    if (value.len > 0)
        put_mended(document, key, buf_peek(&encoder->scratch));
}

static void put_recipients(bson_t *document, const struct envelope *envelope)
{
    bson_t array;
    char key[INDEX_KEY_SIZE];
    bson_begin_array(document, "to", &array);
    for (size_t i = 0; i < envelope->to_count; i++)
        put_mended(&array, index_key(i, key), span_of(envelope->to[i]));
    bson_append_array_end(document, &array);
}

static void put_client(bson_t *document, const struct envelope *envelope)
{
    put_if_set(document, "origin", envelope->origin);
    if (envelope->origin == NULL)
        BSON_APPEND_BOOL(document, "origin", false);
    put_if_set(document, "originhost", envelope->origin_host);
    put_if_set(document, "transhost", envelope->trans_host);
    put_if_set(document, "transtype", envelope->trans_type);
    put_if_set(document, "user", envelope->user);
    if (envelope->user == NULL)
        BSON_APPEND_NULL(document, "user");
    put_if_set(document, ENVELOPE_TENANT_KEY, envelope->tenant);
    put_if_set(document, ENVELOPE_CAUSED_BY_KEY, envelope->caused_by);
    put_if_set(document, "tags", envelope->tags);
    if (envelope->time_ms != 0)
        bson_append_number(document, "time", envelope->time_ms);
    if (envelope->tls_version != NULL) {
        const char *standard = envelope->tls_standard_cipher;
        bson_t tls;
        BSON_APPEND_DOCUMENT_BEGIN(document, "tls", &tls);
        put_if_set(&tls, "name", envelope->tls_cipher);
        put_if_set(&tls, "standardName", standard != NULL ? standard : envelope->tls_cipher);
        put_if_set(&tls, "version", envelope->tls_version);
        bson_append_document_end(document, &tls);
    }
    if (envelope->smtputf8)
        BSON_APPEND_BOOL(document, "smtputf8", true);
    if (envelope->tls_demand == TLS_REQUIRED)
        BSON_APPEND_BOOL(document, ENVELOPE_REQUIRE_TLS_KEY, true);
    else if (envelope->tls_demand == TLS_REQUIRED_IF_POSSIBLE)
        BSON_APPEND_BOOL(document, ENVELOPE_PREFER_TLS_KEY, true);
}

static void put_dkim(bson_t *document, const struct envelope *envelope)
{
    bson_t dkim;
    BSON_APPEND_DOCUMENT_BEGIN(document, "dkim", &dkim);
    put_if_set(&dkim, "hashAlgo", envelope->hash_algorithm);
    BSON_APPEND_NULL(&dkim, "debug");
    put_if_set(&dkim, "bodyHash", envelope->body_hash);
    bson_append_document_end(document, &dkim);
}

/* MAIL and RCPT each have two DSN parameters. Only those that were given are stored. */
static void put_dsn(bson_t *document, const char *first_key, struct span first,
                    const char *second_key, struct span second)
{
    if (first.len == 0 && second.len == 0)
        return;
    bson_t inner;
    BSON_APPEND_DOCUMENT_BEGIN(document, "dsn", &inner);
    if (first.len > 0)
        put_mended(&inner, first_key, first);
    if (second.len > 0)
        put_mended(&inner, second_key, second);
    bson_append_document_end(document, &inner);
}

static void encoder_free(struct encoder *encoder)
{
    buf_free(&encoder->scratch);
    for (size_t kind = 0; kind < FIELD_KINDS; kind++)
        buf_free(&encoder->values[kind]);
}

static void put_arrival(bson_t *document, const struct envelope *envelope)
{
    put_if_set(document, "sessionId", envelope->session_id);
    put_if_set(document, "id", envelope->id);
    put_if_set(document, "interface", envelope->interface);
    put_mended(document, "from", span_of(envelope->from));
    put_recipients(document, envelope);
    put_client(document, envelope);
    put_dsn(document, "ret", envelope->dsn.ret, "envid", envelope->dsn.envid);
    put_dkim(document, envelope);
    if (envelope->from_header)
        BSON_APPEND_BOOL(document, "envelopeFromHeader", true);
    put_if_set(document, "sendingZone", envelope->sending_zone);
}

static void put_summary(struct encoder *encoder, bson_t *document, struct span header,
                        struct span bcc)
{
    for (struct header_field field; header_next(&header, &field);)
        note_value(encoder, &field);
    put_parsed_envelope(encoder, document, bcc);
    put_unfolded(encoder, document, "messageId", MESSAGE_ID);
    put_unfolded(encoder, document, "date", DATE);
    put_unfolded(encoder, document, "fbl", FBL);
}

void envelope_encode_arrival(const struct envelope *envelope, struct buf *out)
{
    bson_t *document = bson_sized_new(USUAL_OVERHEAD);
    put_arrival(document, envelope);
    bson_move_out(document, out);
}

void envelope_encode_summary(struct span header, struct span bcc, struct buf *out)
{
    struct encoder encoder = { 0 };
    bson_t *document = bson_sized_new(USUAL_OVERHEAD);
    put_summary(&encoder, document, header, bcc);
    bson_move_out(document, out);
    encoder_free(&encoder);
}

void envelope_encode(const struct envelope *envelope, struct span header, struct span bcc,
                     int64_t defer_until_ms, struct buf *out)
{
    struct encoder encoder = { 0 };
    bson_t *document = bson_sized_new(header.len + USUAL_OVERHEAD);
    put_arrival(document, envelope);
    put_summary(&encoder, document, header, bcc);
    if (defer_until_ms != 0)
        bson_append_number(document, "deferDelivery", defer_until_ms);
    bson_append_number(document, "bodySize", envelope->body_size);
    put_if_set(document, "sourceMd5", envelope->source_md5);
    if (envelope->ascii_body)
        BSON_APPEND_BOOL(document, "asciiBody", true);
    put_headers(&encoder, document, header);
    bson_move_out(document, out);
    encoder_free(&encoder);
}

void envelope_encode_json(json_t *object, struct span header, struct buf *out)
{
    struct encoder encoder = { 0 };
    bson_t *document = bson_sized_new(header.len + USUAL_OVERHEAD);
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        bson_append_json(document, key, value);
    put_headers(&encoder, document, header);
    bson_move_out(document, out);
    encoder_free(&encoder);
}

void row_fields_encode(const struct dsn_rcpt *dsn, struct buf *out)
{
    bson_t fields = BSON_INITIALIZER;
    put_dsn(&fields, "notify", dsn->notify, "orcpt", dsn->orcpt);
    if (!bson_empty(&fields))
        bson_move_out(&fields, out);
}
