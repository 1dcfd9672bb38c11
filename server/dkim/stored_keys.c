#include "server/dkim/stored_keys.h"

#include <string.h>

#include "base/log.h"

struct cached_key {
    struct index_entry entry;
    TAILQ_ENTRY(cached_key) link;
    struct dkim_key *key;
    const char *problem; /* If there is no key. */
    char pem[];
};

void key_cache_init(struct key_cache *cache)
{
    *cache = (struct key_cache){ 0 };
    TAILQ_INIT(&cache->by_use);
}

static void forget(struct key_cache *cache, struct cached_key *cached)
{
    TAILQ_REMOVE(&cache->by_use, cached, link);
    index_remove(&cache->by_pem, &cached->entry);
    cache->count--;
    dkim_key_free(&cached->key);
    free(cached);
}

void key_cache_free(struct key_cache *cache)
{
    for (struct cached_key *cached; (cached = index_any(&cache->by_pem)) != NULL;)
        forget(cache, cached);
}

static const struct cached_key *look_up(struct key_cache *cache, struct span pem)
{
    struct cached_key *cached = index_find(&cache->by_pem, pem);
    if (cached != NULL) {
        TAILQ_REMOVE(&cache->by_use, cached, link);
    } else {
        if (cache->count == KEY_CACHE_SIZE)
            forget(cache, TAILQ_FIRST(&cache->by_use));
        cached = xmalloc(sizeof *cached + pem.len);
        memcpy(cached->pem, pem.ptr, pem.len);
        cached->key = dkim_key_parse(pem, &cached->problem);
        index_add(&cache->by_pem, &cached->entry, (struct span){ cached->pem, pem.len }, cached);
        cache->count++;
    }
    TAILQ_INSERT_TAIL(&cache->by_use, cached, link);
    return cached;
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

const char *stored_key_read(struct key_cache *cache, const bson_iter_t *entry,
                            struct dkim_order *order)
{
    bson_iter_t member;
    struct span selector = bson_member_text(entry, "keySelector");
    struct span pem = bson_member_text(entry, "privateKey");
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
    if (pem.len == 0 || pem.len > DKIM_PEM_LIMIT)
        return "privateKey is missing or malformed";
    if (dkim_selector_warning(selector) != NULL && index_find(&cache->by_pem, pem) == NULL)
        log_warn("keySelector %s: %s", selector.ptr, dkim_selector_warning(selector));
    const struct cached_key *cached = look_up(cache, pem);
    order->key = cached->key;
    return cached->problem;
}
