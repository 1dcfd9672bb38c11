#include "proto/msgpack.h"

#include <string.h>

enum tag {
    FIX_MAP = 0x80,
    FIX_RAW = 0xa0,
    NIL = 0xc0,
    IS_FALSE = 0xc2,
    IS_TRUE = 0xc3,
    FLOAT_64 = 0xcb,
    INT_32 = 0xd2,
    RAW_16 = 0xda, /* This and the next are followed by their 32-bit forms. */
    MAP_16 = 0xde,
};

enum { FIX_MAP_LIMIT = 15, FIX_RAW_LIMIT = 31 };

static void put(struct buf *out, uint64_t tag, uint64_t value, int bytes)
{
    buf_append_byte(out, (char)tag);
    while (bytes-- > 0)
        buf_append_byte(out, (char)(value >> (8 * bytes)));
}

static void put_length(struct buf *out, size_t len, enum tag fixed, size_t limit, enum tag longer)
{
    if (len <= limit)
        put(out, fixed | len, 0, 0);
    else if (len <= UINT16_MAX)
        put(out, longer, len, 2);
    else
        put(out, longer + 1, len, 4);
}

static void put_text(struct buf *out, struct span text)
{
    put_length(out, text.len, FIX_RAW, FIX_RAW_LIMIT, RAW_16);
    buf_append(out, text);
}

static void put_number(struct buf *out, const json_t *value)
{
    double number = json_number_value(value);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    if (json_is_real(value) || number < INT32_MIN || number > INT32_MAX)
        put(out, FLOAT_64, bits, 8);
    else if (number >= 0 && number <= INT8_MAX)
        put(out, (uint64_t)number, 0, 0);
    else
        put(out, INT_32, (uint64_t)json_integer_value(value), 4);
}

void msgpack_write_flat(json_t *object, struct buf *out)
{
    put_length(out, json_object_size(object), FIX_MAP, FIX_MAP_LIMIT, MAP_16);
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        put_text(out, span_of(key));
        if (json_is_string(value))
            put_text(out, json_span(value));
        else if (json_is_number(value))
            put_number(out, value);
        else
            put(out, json_is_true(value) ? IS_TRUE : json_is_false(value) ? IS_FALSE : NIL, 0, 0);
    }
}
