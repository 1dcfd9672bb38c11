#include "storage/op_repair.h"

static const struct packed_field listed_message_fields[] = {
    PACKED(listed_message, id),
    PACKED_STRUCT(listed_message, stored, store_message_fields),
    PACKED(listed_message, at_hand),
    PACKED(listed_message, named),
    PACKED(listed_message, marked),
    PACKED(listed_message, settled),
    PACKED(listed_message, superseded),
    PACKED(listed_message, stored_ms),
    { 0 },
};
DEFINE_PACKING(listed_message)

static const struct packed_field listed_chunk_fields[] = {
    PACKED(listed_chunk, number),
    PACKED(listed_chunk, bytes),
    { 0 },
};
DEFINE_PACKING(listed_chunk)

static const struct packed_field store_finding_fields[] = {
    PACKED(store_finding, kind),
    PACKED(store_finding, id),
    PACKED(store_finding, detail),
    { 0 },
};
DEFINE_PACKING(store_finding)

static const struct packed_field store_user_fields[] = {
    PACKED(store_user, instance_id),
    PACKED(store_user, host),
    PACKED(store_user, leased),
    { 0 },
};
DEFINE_PACKING(store_user)
