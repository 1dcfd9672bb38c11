#include "storage/envelope.h"

#include <stddef.h>
#include <string.h>

#include "storage/bson_json.h"
#include "storage/chunk_sums.h"

struct text_key {
    const char *key;
    size_t offset;
};

#define TEXT_KEY(key, member)                                                                      \
    {                                                                                              \
        key, offsetof(struct envelope, member)                                                     \
    }

static const struct text_key top_keys[] = {
    TEXT_KEY("id", id),
    TEXT_KEY("sessionId", session_id),
    TEXT_KEY("interface", interface),
    TEXT_KEY("from", from),
    TEXT_KEY("origin", origin),
    TEXT_KEY("originhost", origin_host),
    TEXT_KEY("transhost", trans_host),
    TEXT_KEY("transtype", trans_type),
    TEXT_KEY("user", user),
    TEXT_KEY(ENVELOPE_TENANT_KEY, tenant),
    TEXT_KEY(ENVELOPE_CAUSED_BY_KEY, caused_by),
    TEXT_KEY("tags", tags),
    TEXT_KEY("messageId", message_id),
    TEXT_KEY("sourceMd5", source_md5),
    { 0 },
};
static const struct text_key tls_keys[] = {
    TEXT_KEY("version", tls_version),
    TEXT_KEY("name", tls_cipher),
    { 0 },
};
static const struct text_key dkim_keys[] = {
    TEXT_KEY("hashAlgo", hash_algorithm),
    TEXT_KEY("bodyHash", body_hash),
    { 0 },
};

static bool read_text(const bson_iter_t *iter, const struct text_key *keys,
                      struct envelope *envelope)
{
    const char *key = bson_iter_key(iter);
    while (keys->key != NULL && (keys->key[0] != key[0] || strcmp(keys->key, key) != 0))
        keys++;
    if (keys->key != NULL && BSON_ITER_HOLDS_UTF8(iter))
        *(const char **)(void *)((char *)envelope + keys->offset) = bson_iter_utf8(iter, NULL);
    return keys->key != NULL;
}

static void read_nested(const bson_iter_t *iter, const struct text_key *keys,
                        struct envelope *envelope)
{
    bson_iter_t inner;
    if (BSON_ITER_HOLDS_DOCUMENT(iter) && bson_iter_recurse(iter, &inner))
        while (bson_iter_next(&inner))
            read_text(&inner, keys, envelope);
}

/* Any type of number, or a date. 0 for the rest, and for what is no size or time. */
static int64_t read_number(const bson_iter_t *iter)
{
    double number = BSON_ITER_HOLDS_DATE_TIME(iter) ? (double)bson_iter_date_time(iter)
                                                    : bson_iter_as_double(iter);
    return number >= 0 && number <= 0x1p53 ? (int64_t)number : 0;
}

static void read_demand(const bson_iter_t *iter, enum tls_demand demand, struct envelope *envelope)
{
    if (bson_iter_as_bool(iter) && demand > envelope->tls_demand)
        envelope->tls_demand = demand;
}

/* False if the key is among the extras. */
static bool read_key(const bson_iter_t *iter, struct envelope *envelope)
{
    if (read_text(iter, top_keys, envelope))
        return true;
    const char *key = bson_iter_key(iter);
    if (strcmp(key, "tls") == 0)
        read_nested(iter, tls_keys, envelope);
    else if (strcmp(key, "dkim") == 0)
        read_nested(iter, dkim_keys, envelope);
    else if (strcmp(key, "time") == 0)
        envelope->time_ms = read_number(iter);
    else if (strcmp(key, "bodySize") == 0)
        envelope->body_size = read_number(iter);
    else if (strcmp(key, "smtputf8") == 0)
        envelope->smtputf8 = bson_iter_as_bool(iter);
    else if (strcmp(key, "asciiBody") == 0)
        envelope->ascii_body = bson_iter_as_bool(iter);
    else if (strcmp(key, ENVELOPE_REQUIRE_TLS_KEY) == 0)
        read_demand(iter, TLS_REQUIRED, envelope);
    else if (strcmp(key, ENVELOPE_PREFER_TLS_KEY) == 0)
        read_demand(iter, TLS_REQUIRED_IF_POSSIBLE, envelope);
    else if (strcmp(key, ENVELOPE_TLS_OPTIONAL_KEY) == 0)
        read_demand(iter, TLS_OPTIONAL, envelope);
    else if (strcmp(key, "dsn") == 0)
        envelope->dsn =
            (struct dsn_mail){ bson_member_text(iter, "ret"), bson_member_text(iter, "envid") };
    else
        return strcmp(key, "to") == 0 || strcmp(key, "headers") == 0 ||
               strcmp(key, "parsedEnvelope") == 0 || strcmp(key, "date") == 0 ||
               strcmp(key, CHUNK_SUMS_KEY) == 0;
    return true;
}

bool envelope_decode(struct span document, struct envelope *envelope)
{
    *envelope = (struct envelope){ .from = "" };
    bson_iter_t iter;
    if (!bson_open(document, &iter))
        return false;
    while (bson_iter_next(&iter))
        if (!read_key(&iter, envelope))
            envelope->extras = document;
    return iter.err_off == 0;
}

/* Keeps the low byte of each UTF-16 unit, as ZoneMTA does. Never longer than text. */
static size_t to_latin1(char *to, struct span text)
{
    size_t len = 0;
    while (text.len > 0) {
        size_t width = utf8_char_length(text);
        uint32_t code = (unsigned char)text.ptr[0];
        if (width > 1)
            code = bson_utf8_get_char(text.ptr);
        if (code > 0xffff)
            to[len++] = (char)((code - 0x10000) >> 10 & 0xff);
        to[len++] = (char)(code & 0xff);
        text = span_skip(text, width > 0 ? width : 1);
    }
    return len;
}

/* Keeps only the line breaks that are folds, so that one entry stays one field. */
static void append_field(struct buf *out, struct span line)
{
    size_t start = buf_len(out);
    while (line.len > 0) {
        struct span part = span_cut(&line, '\n');
        for (bool first = true; part.len > 0; first = false) {
            struct span run = span_cut(&part, '\r');
            while (buf_len(out) == start && run.len > 0 && (*run.ptr == ' ' || *run.ptr == '\t'))
                run = span_skip(run, 1);
            if (first && run.len > 0 && (*run.ptr == ' ' || *run.ptr == '\t'))
                buf_append(out, SPAN("\r\n"));
            buf_append(out, run);
        }
    }
    if (buf_len(out) > start)
        buf_append(out, SPAN("\r\n"));
}

void envelope_header(struct span document, struct buf *out)
{
    bson_iter_t headers;
    bson_iter_t fields;
    if (!bson_find(document, "headers", &headers) || !bson_iter_recurse(&headers, &fields))
        return;
    struct buf scratch = { 0 };
    while (bson_iter_next(&fields)) {
        bson_iter_t entry;
        if (!bson_iter_recurse(&fields, &entry) || !bson_iter_find(&entry, "line") ||
            !BSON_ITER_HOLDS_UTF8(&entry))
            continue;
        uint32_t len;
        struct span line = { bson_iter_utf8(&entry, &len), 0 };
        line.len = len;
        if (!span_is_ascii(line)) {
            char *bytes = buf_reserve(&scratch, line.len);
            line = (struct span){ bytes, to_latin1(bytes, line) };
        }
        append_field(out, line);
    }
    buf_free(&scratch);
}

bool envelope_find(struct span document, struct span row_fields, const char *key,
                   bson_iter_t *found)
{
    return bson_find(document, key, found) || bson_find(row_fields, key, found);
}

struct dsn_rcpt row_fields_dsn(struct span row_fields)
{
    bson_iter_t dsn;
    if (!bson_find(row_fields, "dsn", &dsn))
        return (struct dsn_rcpt){ 0 };
    return (struct dsn_rcpt){ bson_member_text(&dsn, "notify"), bson_member_text(&dsn, "orcpt") };
}

const char *envelope_damage(struct span document)
{
    return bson_find_text(document, ENVELOPE_DAMAGE_KEY);
}

static int64_t number_member(const bson_iter_t *iter, const char *key)
{
    bson_iter_t member;
    return bson_member(iter, key, &member) ? read_number(&member) : 0;
}

struct early_attempts row_fields_early(struct span row_fields)
{
    bson_iter_t early;
    if (!bson_find(row_fields, ROW_EARLY_KEY, &early))
        return (struct early_attempts){ 0 };
    return (struct early_attempts){ number_member(&early, "count"), number_member(&early, "latest"),
                                    number_member(&early, "due") };
}

void row_fields_with_early(struct span row_fields, struct early_attempts early, struct buf *out)
{
    bson_t *copy = BCON_NEW(ROW_EARLY_KEY, "{", "count", BCON_INT64(early.count), "latest",
                            BCON_INT64(early.latest), "due", BCON_INT64(early.due_ms), "}");
    bson_copy_except(row_fields, ROW_EARLY_KEY, copy);
    bson_move_out(copy, out);
}
