#include "storage/op_mail.h"

#include <bson/bson.h>
#include <string.h>

struct store_key store_key_new(int64_t unix_ms)
{
    enum { TIME_BYTES = 4 };
    bson_oid_t oid;
    bson_oid_init(&oid, NULL);
    struct store_key key = store_key_at(unix_ms);
    memcpy(key.bytes + TIME_BYTES, oid.bytes + TIME_BYTES, sizeof key.bytes - TIME_BYTES);
    return key;
}

struct store_key store_key_at(int64_t unix_ms)
{
    uint32_t seconds = BSON_UINT32_TO_BE((uint32_t)(unix_ms > 0 ? unix_ms / SECOND_MS : 0));
    struct store_key key = { 0 };
    memcpy(key.bytes, &seconds, sizeof seconds);
    return key;
}

int64_t store_key_time_ms(struct store_key key)
{
    return bson_oid_get_time_t((const bson_oid_t *)key.bytes) * SECOND_MS;
}

bool store_key_equal(struct store_key a, struct store_key b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

const struct packed_field store_row_fields[] = {
    PACKED(store_row, key),
    PACKED(store_row, id),
    PACKED(store_row, seq),
    PACKED(store_row, zone),
    PACKED(store_row, domain),
    PACKED(store_row, recipient),
    PACKED(store_row, session_id),
    PACKED(store_row, flow),
    PACKED(store_row, due_ms),
    PACKED(store_row, created_ms),
    PACKED(store_row, defer_count),
    PACKED(store_row, first_deferred_ms),
    PACKED(store_row, last_deferred_ms),
    PACKED(store_row, response),
    PACKED(store_row, trace),
    PACKED(store_row, fields),
    { 0 },
};
DEFINE_PACKING(store_row)

const struct packed_field store_message_fields[] = {
    PACKED(store_message, file),        PACKED(store_message, length),
    PACKED(store_message, chunk_count), PACKED(store_message, envelope),
    PACKED(store_message, first_chunk), { 0 },
};
DEFINE_PACKING(store_message)

static const struct packed_field store_flow_fields[] = {
    PACKED(store_flow, domain),
    PACKED(store_flow, name),
    PACKED(store_flow, due),
    { 0 },
};
DEFINE_PACKING(store_flow)

static const struct packed_field store_marker_fields[] = {
    PACKED(store_marker, file),
    PACKED(store_marker, id),
    PACKED(store_marker, was_writing),
    PACKED(store_marker, named),
    { 0 },
};
DEFINE_PACKING(store_marker)
