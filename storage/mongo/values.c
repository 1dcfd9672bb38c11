/* storage/mongo/values.c - BSON values as ZoneMTA writes and reads them. */
#include <math.h>
#include <string.h>

#include "storage/mongo/mongo.h"

void array_destroy(struct array *array)
{
    bson_destroy(&array->bson);
}

const char *array_next_key(struct array *array)
{
    const char *key;
    bson_uint32_to_string(array->count++, &key, array->key, sizeof array->key);
    return key;
}

void array_add_key(struct array *array, struct store_key key)
{
    append_key(&array->bson, array_next_key(array), key);
}

void array_add_text(struct array *array, const char *text)
{
    bson_append_utf8(&array->bson, array_next_key(array), -1, text, -1);
}

void array_add_texts(struct array *array, struct span packed)
{
    for (struct wire texts = { .rest = packed }; wire_more(&texts);)
        array_add_text(array, wire_text(&texts));
}

void array_add_filename(struct array *array, const char *id)
{
    char *name = xasprintf(FILENAME_PREFIX "%s", id);
    array_add_text(array, name);
    free(name);
}

bson_t *field_in(const char *field, const struct array *values)
{
    return BCON_NEW(field, "{", "$in", BCON_ARRAY(&values->bson), "}");
}

void append_key(bson_t *document, const char *name, struct store_key key)
{
    BSON_APPEND_OID(document, name, (const bson_oid_t *)key.bytes);
}

static double number_in(const char *text)
{
    char *end;
    double number = strtod(text, &end);
    return end != text && span_trim(span_of(end)).len == 0 ? number : NAN;
}

static double number_at(const bson_iter_t *value)
{
    bson_decimal128_t decimal;
    char text[BSON_DECIMAL128_STRING];
    if (BSON_ITER_HOLDS_DECIMAL128(value) && bson_iter_decimal128(value, &decimal)) {
        bson_decimal128_to_string(&decimal, text);
        return number_in(text);
    }
    return BSON_ITER_HOLDS_DATE_TIME(value) ? (double)bson_iter_date_time(value)
           : BSON_ITER_HOLDS_NUMBER(value)  ? bson_iter_as_double(value)
           : BSON_ITER_HOLDS_UTF8(value)    ? number_in(text_at(value))
                                            : NAN;
}

const char *text_at(const bson_iter_t *value)
{
    return BSON_ITER_HOLDS_UTF8(value) ? bson_iter_utf8(value, NULL) : NULL;
}

static bool find(const bson_t *document, const char *path, bson_iter_t *value)
{
    bson_iter_t top;
    return bson_iter_init(&top, document) && bson_iter_find_descendant(&top, path, value);
}

int64_t get_number_or(const bson_t *document, const char *path, int64_t otherwise)
{
    /* Far enough from the ends of int64_t for any sum of times. */
    const double largest = 9e15;
    bson_iter_t value;
    double number = find(document, path, &value) ? number_at(&value) : NAN;
    return number > -largest && number < largest ? (int64_t)number : otherwise;
}

int64_t get_number(const bson_t *document, const char *path)
{
    return get_number_or(document, path, 0);
}

const char *get_text(const bson_t *document, const char *path)
{
    bson_iter_t value;
    return find(document, path, &value) && text_at(&value) != NULL ? text_at(&value) : "";
}

struct span get_bytes(const bson_t *document, const char *path)
{
    const uint8_t *bytes = NULL;
    uint32_t len = 0;
    bson_iter_t value;
    if (!find(document, path, &value))
        return SPAN("");
    if (BSON_ITER_HOLDS_BINARY(&value))
        bson_iter_binary(&value, NULL, &len, &bytes);
    else if (BSON_ITER_HOLDS_DOCUMENT(&value))
        bson_iter_document(&value, &len, &bytes);
    return (struct span){ (const char *)bytes, len };
}

bool get_key(const bson_t *document, const char *path, struct store_key *key)
{
    bson_iter_t value;
    if (!find(document, path, &value) || !BSON_ITER_HOLDS_OID(&value))
        return false;
    memcpy(key->bytes, bson_iter_oid(&value)->bytes, sizeof key->bytes);
    return true;
}

const char *id_in_filename(const bson_t *file)
{
    const char *name = get_text(file, "filename");
    size_t prefix = strlen(FILENAME_PREFIX);
    return strncmp(name, FILENAME_PREFIX, prefix) == 0 ? name + prefix : NULL;
}
