#include "storage/op_records.h"

const struct packed_field store_record_fields[] = {
    PACKED(store_record, key),
    PACKED(store_record, expires_ms),
    PACKED(store_record, value),
    { 0 },
};
DEFINE_PACKING(store_record)

static const struct packed_field suppression_fields[] = {
    PACKED(suppression, key),
    PACKED(suppression, created_ms),
    PACKED(suppression, address),
    PACKED(suppression, domain),
    { 0 },
};
DEFINE_PACKING(suppression)
