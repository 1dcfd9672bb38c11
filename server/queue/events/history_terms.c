#include "server/queue/events/history_terms.h"

#include <string.h>

#include "proto/address.h"
#include "proto/case_fold.h"
#include "storage/bson_json.h"

/* The terms of an address's domain have the kind that follows the address's. */
enum kind {
    ID = 1,
    MESSAGE_ID,
    RECIPIENT,
    RECIPIENT_DOMAIN,
    SENDER,
    SENDER_DOMAIN,
    AUTHOR,
    AUTHOR_DOMAIN,
    TAG,
    USER,
    TENANT,
    EVENT,
    ZONE,
};

struct visitor {
    void (*visit)(void *arg, uint32_t term);
    void *arg;
};

/* FNV-1a, blind to the case of ASCII letters, and mixed so that all bits of the result are good. */
static uint32_t hash_of(enum kind kind, struct span text)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325) * kind;
    for (size_t i = 0; i < text.len; i++)
        hash = (hash ^ ((unsigned char)text.ptr[i] | 0x20U)) * UINT64_C(0x100000001b3);
    return (uint32_t)((hash ^ (hash >> 29)) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static uint32_t term_of(enum kind kind, struct span text)
{
    if (span_is_ascii(text))
        return hash_of(kind, text);
    struct buf folded = { 0 };
    case_fold_name(text, &folded);
    uint32_t term = hash_of(kind, buf_peek(&folded));
    buf_free(&folded);
    return term;
}

/* All of the text if it has no '@'. */
static struct span domain_of(struct span address)
{
    const char *at = memrchr(address.ptr, '@', address.len);
    return at != NULL ? span_skip(address, (size_t)(at + 1 - address.ptr)) : address;
}

bool history_next_author(struct span *rest, struct span *address)
{
    static const char separators[] = " \t<>(),;:\"";
    const char *at = rest->len > 0 ? memchr(rest->ptr, '@', rest->len) : NULL;
    if (at == NULL)
        return false;
    const char *first = at, *end = at;
    while (first > rest->ptr && strchr(separators, first[-1]) == NULL)
        first--;
    while (end < rest->ptr + rest->len && strchr(separators, *end) == NULL)
        end++;
    *address = (struct span){ first, (size_t)(end - first) };
    *rest = span_skip(*rest, (size_t)(end - rest->ptr));
    return true;
}

/* Of an event */

static void tell(const struct visitor *visitor, enum kind kind, struct span text)
{
    if (text.len > 0)
        visitor->visit(visitor->arg, term_of(kind, text));
}

/* An address or a domain is found by its U-labels, if it has any, and by its A-labels. */
static void tell_name(const struct visitor *visitor, enum kind kind, struct span name)
{
    tell(visitor, kind, name);
    struct span domain = domain_of(name);
    if (span_is_ascii(domain))
        return;
    struct buf spelled = { 0 };
    buf_append(&spelled, span_head(name, name.len - domain.len));
    if (address_store_domain(domain, &spelled))
        tell(visitor, kind, buf_peek(&spelled));
    buf_free(&spelled);
}

static void tell_address(const struct visitor *visitor, enum kind kind, struct span address)
{
    tell_name(visitor, kind, address);
    tell_name(visitor, kind + 1, domain_of(address));
}

static void tell_field(const struct visitor *visitor, enum kind kind, struct span text)
{
    switch (kind) {
    case MESSAGE_ID:
        tell(visitor, kind, row_filter_bare_id(text));
        break;
    case RECIPIENT:
        while (text.len > 0)
            tell_address(visitor, kind, span_cut(&text, ','));
        break;
    case RECIPIENT_DOMAIN:
        tell_name(visitor, kind, text);
        break;
    case SENDER:
        tell_address(visitor, kind, text.len > 0 ? text : SPAN("<>"));
        break;
    case AUTHOR:
        for (struct span address; history_next_author(&text, &address);)
            tell_address(visitor, kind, address);
        break;
    case TAG:
        while (text.len > 0)
            tell(visitor, kind, span_trim(span_cut(&text, ',')));
        break;
    default:
        tell(visitor, kind, text);
    }
}

void history_terms_visit(struct span event, void (*visit)(void *arg, uint32_t term), void *arg)
{
    static const struct {
        const char *key;
        enum kind kind;
    } fields[] = {
        { "event", EVENT },
        { "id", ID },
        { "zone", ZONE },
        { "from", SENDER },
        { "to", RECIPIENT },
        { "address", RECIPIENT },
        { "domain", RECIPIENT_DOMAIN },
        { "message-id", MESSAGE_ID },
        { "headerFrom", AUTHOR },
        { "user", USER },
        { "tenant", TENANT },
        { "tags", TAG },
    };
    const struct visitor visitor = { visit, arg };
    bson_iter_t each;
    bool readable = bson_open(event, &each);
    while (readable && bson_iter_next(&each)) {
        if (!BSON_ITER_HOLDS_UTF8(&each))
            continue;
        const char *key = bson_iter_key(&each);
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            if (key[0] == fields[i].key[0] && strcmp(key, fields[i].key) == 0)
                tell_field(&visitor, fields[i].kind, span_of(bson_iter_utf8(&each, NULL)));
    }
}

static void strike_off(void *arg, uint32_t term)
{
    struct history_terms *missing = arg;
    for (size_t i = missing->count; i-- > 0;)
        if (missing->each[i] == term)
            missing->each[i] = missing->each[--missing->count];
}

bool history_terms_are_in(const struct history_terms *terms, struct span event)
{
    struct history_terms missing = *terms;
    if (missing.count > 0)
        history_terms_visit(event, strike_off, &missing);
    return missing.count == 0;
}

/* Of a search */

static void want(struct history_terms *terms, enum kind kind, struct span text)
{
    if (text.len > 0)
        terms->each[terms->count++] = term_of(kind, text);
}

/* False if the text may stand for more than one value. */
static bool want_if_one(struct history_terms *terms, enum kind kind, struct span text)
{
    bool is_one = !span_has_any(text, "*,");
    if (is_one)
        want(terms, kind, text);
    return is_one;
}

/* A pattern such as *@example.net has at least its domain's term. */
static void want_address(struct history_terms *terms, enum kind kind, const char *pattern)
{
    if (!want_if_one(terms, kind, span_of(pattern)) && strchr(pattern, '@') != NULL)
        want_if_one(terms, kind + 1, domain_of(span_of(pattern)));
}

struct history_terms history_terms_wanted(const struct row_filter *filter, const char *event,
                                          const char *header_from)
{
    struct history_terms terms = { 0 };
    want(&terms, ID, span_of(filter->id));
    want(&terms, MESSAGE_ID, row_filter_bare_id(span_of(filter->message_id)));
    want_address(&terms, RECIPIENT, filter->recipient);
    if (strchr(header_from, '@') != NULL)
        want_address(&terms, AUTHOR, header_from);
    want_address(&terms, SENDER, filter->sender);
    want(&terms, TAG, span_trim(span_of(filter->tag)));
    want_if_one(&terms, USER, span_of(filter->user));
    want_if_one(&terms, RECIPIENT_DOMAIN, span_of(filter->domain));
    want(&terms, TENANT, span_of(filter->tenant));
    want_if_one(&terms, EVENT, span_trim(span_of(event)));
    want(&terms, ZONE, span_of(filter->zone));
    return terms;
}
