#include "storage/bson_json.h"

#include <string.h>

bool bson_open(struct span document, bson_iter_t *each)
{
    return document.len > 0 &&
           bson_iter_init_from_data(each, (const uint8_t *)document.ptr, document.len);
}

bool bson_find(struct span document, const char *key, bson_iter_t *found)
{
    return bson_open(document, found) && bson_iter_find(found, key);
}

bool bson_sets(struct span document, const char *key)
{
    bson_iter_t found;
    return bson_find(document, key, &found) && bson_iter_as_bool(&found);
}

const char *bson_find_text(struct span document, const char *key)
{
    bson_iter_t found;
    return bson_find(document, key, &found) && BSON_ITER_HOLDS_UTF8(&found)
               ? bson_iter_utf8(&found, NULL)
               : NULL;
}

bool bson_view(struct span document, bson_t *view)
{
    return document.len > 0 && bson_init_static(view, (const uint8_t *)document.ptr, document.len);
}

void bson_copy_except(struct span document, const char *key, bson_t *copy)
{
    bson_iter_t each;
    if (bson_open(document, &each))
        while (bson_iter_next(&each))
            if (key == NULL || strcmp(bson_iter_key(&each), key) != 0)
                bson_append_iter(copy, NULL, 0, &each);
}

void bson_move_out(bson_t *document, struct buf *out)
{
    buf_append(out, (struct span){ (const char *)bson_get_data(document), document->len });
    bson_destroy(document);
}

static json_t *value_to_json(const bson_iter_t *value, int depth);

static json_t *members_to_json(bson_iter_t *each, bool is_array, int depth)
{
    json_t *members = is_array ? json_array() : json_object();
    while (depth < JSON_DEPTH_LIMIT && bson_iter_next(each)) {
        if (is_array)
            json_array_append_new(members, value_to_json(each, depth + 1));
        else
            json_object_set_new(members, bson_iter_key(each), value_to_json(each, depth + 1));
    }
    return members;
}

static json_t *number_to_json(double number)
{
    const double exact = 9007199254740992.0; /* 2^53 */
    if (number >= -exact && number <= exact && number == (double)(int64_t)number)
        return json_integer((int64_t)number);
    json_t *real = json_real(number);
    return real != NULL ? real : json_null();
}

static json_t *binary_to_json(const bson_iter_t *value)
{
    const uint8_t *bytes;
    uint32_t size;
    bson_iter_binary(value, NULL, &size, &bytes);
    struct buf text = { 0 };
    buf_append_base64(&text, bytes, size);
    json_t *string = json_string(buf_text(&text));
    buf_free(&text);
    return string;
}

static json_t *value_to_json(const bson_iter_t *value, int depth)
{
    bson_iter_t each;
    uint32_t size;
    char hex[25];
    switch (bson_iter_type(value)) {
    case BSON_TYPE_UTF8: {
        const char *text = bson_iter_utf8(value, &size);
        return json_of_span((struct span){ text, size });
    }
    case BSON_TYPE_INT32:
    case BSON_TYPE_INT64:
        return json_integer(bson_iter_as_int64(value));
    case BSON_TYPE_DOUBLE:
        return number_to_json(bson_iter_double(value));
    case BSON_TYPE_BOOL:
        return json_boolean(bson_iter_bool(value));
    case BSON_TYPE_DATE_TIME:
        return json_of_time(bson_iter_date_time(value));
    case BSON_TYPE_OID:
        bson_oid_to_string(bson_iter_oid(value), hex);
        return json_string(hex);
    case BSON_TYPE_BINARY:
        return binary_to_json(value);
    case BSON_TYPE_DOCUMENT:
    case BSON_TYPE_ARRAY:
        return bson_iter_recurse(value, &each)
                   ? members_to_json(&each, BSON_ITER_HOLDS_ARRAY(value), depth)
                   : json_null();
    default:
        return json_null();
    }
}

json_t *bson_value_to_json(const bson_iter_t *value)
{
    return value_to_json(value, 1);
}

json_t *bson_to_json_object(struct span document)
{
    bson_iter_t each;
    return bson_open(document, &each) ? members_to_json(&each, false, 1) : json_object();
}

static void append_value(bson_t *document, const char *key, const json_t *value, int depth);

static void append_members(bson_t *document, const json_t *members, int depth)
{
    if (depth >= JSON_DEPTH_LIMIT)
        return;
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)members, key, member)
        append_value(document, key, member, depth + 1);
    for (uint32_t i = 0; i < json_array_size(members); i++) {
        char digits[16];
        bson_uint32_to_string(i, &key, digits, sizeof digits);
        append_value(document, key, json_array_get(members, i), depth + 1);
    }
}

static void append_value(bson_t *document, const char *key, const json_t *value, int depth)
{
    bson_t child;
    if (json_is_object(value)) {
        BSON_APPEND_DOCUMENT_BEGIN(document, key, &child);
        append_members(&child, value, depth);
        bson_append_document_end(document, &child);
    } else if (json_is_array(value)) {
        bson_begin_array(document, key, &child);
        append_members(&child, value, depth);
        bson_append_array_end(document, &child);
    } else if (json_is_string(value)) {
        bson_append_utf8(document, key, -1, json_string_value(value),
                         (int)json_string_length(value));
    } else if (json_is_integer(value)) {
        bson_append_number(document, key, json_integer_value(value));
    } else if (json_is_number(value)) {
        BSON_APPEND_DOUBLE(document, key, json_number_value(value));
    } else if (json_is_boolean(value)) {
        BSON_APPEND_BOOL(document, key, json_is_true(value));
    } else {
        BSON_APPEND_NULL(document, key);
    }
}

void bson_begin_array(bson_t *document, const char *key, bson_t *array)
{
#ifdef BSON_APPEND_ARRAY_UNSAFE_BEGIN /* The same call, as libbson 2 has renamed it. */
    BSON_APPEND_ARRAY_UNSAFE_BEGIN(document, key, array);
#else
    BSON_APPEND_ARRAY_BEGIN(document, key, array);
#endif
}

void bson_append_number(bson_t *document, const char *name, int64_t value)
{
    if (value >= INT32_MIN && value <= INT32_MAX)
        BSON_APPEND_INT32(document, name, (int32_t)value);
    else
        BSON_APPEND_DOUBLE(document, name, (double)value);
}

void bson_append_json(bson_t *document, const char *key, const json_t *value)
{
    append_value(document, key, value, 1);
}

void bson_from_json_object(const json_t *object, struct buf *out)
{
    bson_t document = BSON_INITIALIZER;
    append_members(&document, object, 1);
    bson_move_out(&document, out);
}

bool bson_member(const bson_iter_t *document, const char *key, bson_iter_t *found)
{
    return BSON_ITER_HOLDS_DOCUMENT(document) && bson_iter_recurse(document, found) &&
           bson_iter_find(found, key);
}

struct span bson_member_text(const bson_iter_t *document, const char *key)
{
    bson_iter_t member;
    if (!bson_member(document, key, &member) || !BSON_ITER_HOLDS_UTF8(&member))
        return SPAN("");
    uint32_t len = 0;
    const char *text = bson_iter_utf8(&member, &len);
    return (struct span){ text, len };
}
