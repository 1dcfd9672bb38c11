#include "server/queue/admin/filter.h"

#include <string.h>

#include "proto/address.h"
#include "proto/pasted_address.h"
#include "server/config/formats.h"
#include "server/queue/admin/view.h"
#include "server/queue/dispatch/domain_providers.h"

enum { TEXT_LIMIT = 1000 };

static const struct {
    const char *key;
    size_t offset;
} text_keys[] = {
    { "id", offsetof(struct row_filter, id) },
    { "seq", offsetof(struct row_filter, seq) },
    { "zone", offsetof(struct row_filter, zone) },
    { "domain", offsetof(struct row_filter, domain) },
    { "recipient", offsetof(struct row_filter, recipient) },
    { "sender", offsetof(struct row_filter, sender) },
    { "user", offsetof(struct row_filter, user) },
    { "tenant", offsetof(struct row_filter, tenant) },
    { "tag", offsetof(struct row_filter, tag) },
    { "messageId", offsetof(struct row_filter, message_id) },
    { "reply", offsetof(struct row_filter, reply) },
    { "subject", offsetof(struct row_filter, subject) },
};

static const char **text_member(struct row_filter *filter, const char *key)
{
    for (size_t i = 0; i < COUNT_OF(text_keys); i++)
        if (strcmp(text_keys[i].key, key) == 0)
            return (const char **)(void *)((char *)filter + text_keys[i].offset);
    return NULL;
}

static bool is_filter_key(const char *key)
{
    return text_member(&(struct row_filter){ 0 }, key) != NULL || strcmp(key, "state") == 0 ||
           strcmp(key, "provider") == 0 || strcmp(key, "olderThan") == 0 ||
           strcmp(key, "newerThan") == 0;
}

static const char *read_states(struct span names, int64_t *states)
{
    while (names.len > 0) {
        struct span name = span_cut(&names, ',');
        int state = ROW_HELD;
        while (state > 0 && !span_is(name, row_state_name(state)))
            state /= 2;
        if (state == 0)
            return "must be queued, deferred or held, or several with commas";
        *states |= state;
    }
    return NULL;
}

static const char *read_age(const char *text, int64_t now_ms, int64_t *time_ms)
{
    double age_ms;
    if (!duration_parse(text, &age_ms))
        return "must be a duration such as 90s, 2h or 1d";
    *time_ms = age_ms < (double)now_ms ? now_ms - (int64_t)age_ms : 1;
    return NULL;
}

/* Converts a pattern's domain to A-labels, as the store has it. A label with a '*' cannot be
 * converted, and stays as it is. */
static void spell_as_stored(json_t *pattern, size_t domain_at)
{
    struct buf spelled = { 0 };
    buf_append(&spelled, span_head(json_span(pattern), domain_at));
    for (struct span rest = span_skip(json_span(pattern), domain_at); rest.len > 0;) {
        size_t left = rest.len;
        struct span label = span_cut(&rest, '.');
        if (span_is_ascii(label) || !address_store_domain(label, &spelled))
            buf_append(&spelled, label);
        if (label.len < left)
            buf_append_byte(&spelled, '.');
    }
    json_string_set(pattern, buf_text(&spelled));
    buf_free(&spelled);
}

/* Takes an address or a domain as it is pasted. What would then match more mail stays as it is: the
 * null sender "<>" would become no filter at all, and "*." would become "*". */
static void unwrap(json_t *pattern, bool is_address)
{
    struct span text = span_trim(json_span(pattern));
    struct buf bare = { 0 }, whole = { 0 };
    pasted_unwrap(text, &bare);
    bool widens = buf_len(&bare) == 0 || buf_text(&bare)[buf_len(&bare) - 1] == '*';
    buf_printf(&whole, "%s%s", is_address && span_starts(text, "@") ? "*@" : "", buf_text(&bare));
    if (!widens && strlen(buf_text(&bare)) == buf_len(&bare))
        json_string_set(pattern, buf_text(&whole));
    buf_free(&bare);
    buf_free(&whole);
}

/* Returns what is wrong with the value, or NULL. */
static const char *read_value(struct row_filter *filter, const char *key, json_t *value,
                              int64_t now_ms)
{
    const char *text = json_string_value(value);
    if (text == NULL || text[0] == '\0' || strlen(text) != json_string_length(value) ||
        strlen(text) > TEXT_LIMIT)
        return "must be text of 1 to 1000 bytes";
    if (strcmp(key, "provider") == 0)
        return span_trim(span_of(text)).len == 0 ? "must be a name that /status shows" : NULL;
    if (strcmp(key, "state") == 0)
        return read_states(span_of(text), &filter->states);
    if (strcmp(key, "olderThan") == 0)
        return read_age(text, now_ms, &filter->created_until_ms);
    if (strcmp(key, "newerThan") == 0)
        return read_age(text, now_ms, &filter->created_from_ms);
    bool is_address = strcmp(key, "sender") == 0 || strcmp(key, "recipient") == 0;
    if (is_address || strcmp(key, "domain") == 0) {
        unwrap(value, is_address);
        const char *bare = json_string_value(value), *at = strrchr(bare, '@');
        if (!is_address || at != NULL)
            spell_as_stored(value, is_address ? (size_t)(at + 1 - bare) : 0);
    }
    *text_member(filter, key) = json_string_value(value);
    return NULL;
}

char *filter_read(json_t *given, int64_t now_ms, struct row_filter *filter)
{
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value) {
        const char *problem = is_filter_key(key) ? read_value(filter, key, value, now_ms) : NULL;
        if (problem != NULL)
            return xasprintf("%s %s", key, problem);
    }
    return NULL;
}

bool filter_is_given(json_t *given)
{
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value)
        if (is_filter_key(key))
            return true;
    return false;
}

/* A provider may be named by its hosts. Returns the next, without its last dot, or nothing. */
static struct span next_host(struct span *name)
{
    *name = span_trim(*name);
    struct span host = span_cut(name, ' ');
    return span_head(host, host.len - (host.len > 1 && host.ptr[host.len - 1] == '.'));
}

static bool has_hosts_of(const char *name, const char *other)
{
    struct span wanted = span_of(other);
    for (struct span host; (host = next_host(&wanted)).len > 0;) {
        struct span rest = span_of(name), each;
        do
            each = next_host(&rest);
        while (each.len > 0 &&
               (each.len != host.len || strncasecmp(each.ptr, host.ptr, host.len) != 0));
        if (each.len == 0)
            return false;
    }
    return true;
}

bool filter_by_provider(const char *provider, struct wire rows, struct buf *kept)
{
    bool whole = true;
    for (struct found_row found; found_row_next(&rows, &found);) {
        const char *own = row_provider(&found, PROVIDER_CURRENT);
        whole &= own != NULL;
        if (whole && has_hosts_of(own, provider) && has_hosts_of(provider, own))
            found_row_put(kept, &found);
    }
    return whole;
}
