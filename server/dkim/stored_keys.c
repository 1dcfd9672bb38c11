#include "server/dkim/stored_keys.h"

#include <string.h>

#define KEY_FIELD "privateKey"
enum { DEEPEST_KEY = 8 };

void stored_key_name(struct span pem, char name[STORED_KEY_NAME_SIZE])
{
    unsigned char digest[32] = { 0 };
    EVP_Digest(pem.ptr, pem.len, digest, NULL, dkim_digest(DKIM_SHA256), NULL);
    hex_write(stpcpy(name, STORED_KEY_PREFIX), digest, sizeof digest);
}

/* Empty if the value cannot be a key. */
static struct span pem_of(const bson_iter_t *value)
{
    uint32_t len = 0;
    const char *text = BSON_ITER_HOLDS_UTF8(value) ? bson_iter_utf8(value, &len) : NULL;
    return (struct span){ text, len <= DKIM_PEM_LIMIT ? len : 0 };
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static void copy_without_keys(const bson_iter_t *value, int depth, bson_t *to)
{
    const char *key = bson_iter_key(value);
    char name[STORED_KEY_NAME_SIZE] = "";
    bson_iter_t member;
    bson_t inner;
    if (strcmp(key, KEY_FIELD) == 0) {
        if (pem_of(value).len > 0)
            stored_key_name(pem_of(value), name);
        BSON_APPEND_UTF8(to, key, name);
    } else if (depth < DEEPEST_KEY && bson_iter_recurse(value, &member)) {
        bson_init(&inner);
        while (bson_iter_next(&member))
            copy_without_keys(&member, depth + 1, &inner);
        if (BSON_ITER_HOLDS_ARRAY(value))
            BSON_APPEND_ARRAY(to, key, &inner);
        else
            BSON_APPEND_DOCUMENT(to, key, &inner);
        bson_destroy(&inner);
    } else {
        bson_append_iter(to, NULL, 0, value);
    }
}

struct span stored_keys_withhold(struct span document, struct buf *copy)
{
    bson_iter_t dkim;
    if (document.len == 0 ||
        memmem(document.ptr, document.len, KEY_FIELD, sizeof KEY_FIELD) == NULL ||
        !bson_find(document, "dkim", &dkim))
        return document;
    bson_t rest = BSON_INITIALIZER;
    bson_copy_except(document, "dkim", &rest);
    copy_without_keys(&dkim, 0, &rest);
    bson_move_out(&rest, copy);
    return buf_peek(copy);
}

static struct span key_if_named(const bson_iter_t *entry, const char *wanted)
{
    bson_iter_t value;
    char name[STORED_KEY_NAME_SIZE];
    if (!bson_member(entry, KEY_FIELD, &value))
        return SPAN("");
    stored_key_name(pem_of(&value), name);
    return strcmp(name, wanted) == 0 ? pem_of(&value) : SPAN("");
}

struct span stored_keys_find(struct span document, const char *name)
{
    bson_iter_t dkim, keys, entry;
    if (!bson_find(document, "dkim", &dkim) || !bson_member(&dkim, "keys", &keys))
        return SPAN("");
    if (!BSON_ITER_HOLDS_ARRAY(&keys) || !bson_iter_recurse(&keys, &entry))
        return key_if_named(&keys, name);
    struct span pem = SPAN("");
    while (pem.len == 0 && bson_iter_next(&entry))
        pem = key_if_named(&entry, name);
    return pem;
}

bool stored_member(const bson_iter_t *document, const char *name, bson_iter_t *found)
{
    return bson_member(document, name, found) && bson_iter_as_bool(found);
}

static bool read_names(const bson_iter_t *entry, const char *name, struct span *names)
{
    bson_iter_t member;
    *names = bson_member_text(entry, name);
    return !stored_member(entry, name, &member) ||
           (BSON_ITER_HOLDS_UTF8(&member) && dkim_is_field_list(*names));
}

static bool read_lifetime(const bson_iter_t *entry, int64_t *seconds)
{
    bson_iter_t member;
    if (!stored_member(entry, "signatureExpireIn", &member))
        return true;
    double number = bson_iter_as_double(&member);
    bool valid = number >= 1 && number <= INT32_MAX;
    *seconds = valid ? (int64_t)number : 0;
    return valid;
}

const char *stored_key_read(const bson_iter_t *entry, struct dkim_order *order, struct span *key)
{
    bson_iter_t member;
    struct span selector = bson_member_text(entry, "keySelector");
    *key = bson_member_text(entry, KEY_FIELD);
    order->domain = bson_member_text(entry, "domainName").ptr;
    order->selector = selector.ptr;
    order->timestamp = stored_member(entry, "addSignatureTimestamp", &member);
    if (!dkim_is_name(selector))
        return "keySelector is missing or malformed";
    if (!read_names(entry, "headerFieldNames", &order->fields) ||
        !read_names(entry, "additionalHeaderFieldNames", &order->more_fields))
        return "a list of header fields is not text with ':' between the names";
    if (!read_lifetime(entry, &order->lifetime_s))
        return "signatureExpireIn is not a number of seconds";
    return key->len == 0 || key->len > DKIM_PEM_LIMIT ? "privateKey is missing or malformed" : NULL;
}
