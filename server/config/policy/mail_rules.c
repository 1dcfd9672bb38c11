#include "server/config/policy/mail_rules.h"

#include <string.h>

#include "proto/address.h"
#include "server/config/stages.h"

struct address_parts {
    struct span name, domain;
};

/* The domain is empty if there is no '@'. */
static struct address_parts split(struct span address)
{
    const char *at = address.len > 0 ? memrchr(address.ptr, '@', address.len) : NULL;
    size_t length = at != NULL ? (size_t)(at - address.ptr) : address.len;
    struct span domain = span_skip(address, length + 1);
    domain.len -= domain.len > 1 && domain.ptr[domain.len - 1] == '.';
    return (struct address_parts){ span_head(address, length), domain };
}

static bool is_star(struct span text)
{
    return span_equal(text, SPAN("*"));
}

/* Checking */

static struct address_parts split_typed(struct span text, const char *hostname)
{
    text = span_trim(text);
    if (span_starts(text, "<") && text.ptr[text.len - 1] == '>')
        text = span_skip(span_head(text, text.len - 1), 1);
    struct address_parts parts = split(text);
    if (parts.name.len == 0)
        parts.name = SPAN("*");
    if (span_is(parts.domain, "[HOSTNAME]"))
        parts.domain = span_of(hostname);
    return parts;
}

static bool spell_address(struct address_parts parts, struct buf *out)
{
    struct buf whole = { 0 };
    buf_printf(&whole, "%.*s@%.*s", SPAN_ARG(parts.name), SPAN_ARG(parts.domain));
    bool usable = address_store(buf_peek(&whole), false, out) == NULL;
    buf_free(&whole);
    return usable;
}

/* A star within a name would be taken for a wildcard, and never match. */
static bool is_name_or_star(struct span name)
{
    struct buf unused = { 0 };
    bool usable = is_star(name) ||
                  (!span_has_any(name, "*") &&
                   spell_address((struct address_parts){ name, SPAN("example.com") }, &unused));
    buf_free(&unused);
    return usable;
}

static bool spell_pattern(struct address_parts parts, struct buf *out)
{
    buf_append_lower(out, parts.name);
    buf_append_byte(out, '@');
    size_t wild = is_star(parts.domain) ? 1 : span_starts(parts.domain, "*.") ? 2 : 0;
    buf_append(out, span_head(parts.domain, wild));
    return is_name_or_star(parts.name) &&
           (wild == 1 || address_store_domain(span_skip(parts.domain, wild), out));
}

static void respell_key(struct toml *entry, const char *hostname, struct report *report)
{
    struct buf pattern = { 0 };
    if (spell_pattern(split_typed(entry->key, hostname), &pattern)) {
        const struct toml *same = toml_get(entry->parent, buf_peek(&pattern));
        if (same == NULL)
            toml_put(entry->parent, buf_peek(&pattern), entry);
        else if (same != entry)
            report_error(report, entry, "the same pattern as \"%s\"", same->key.ptr);
    } else {
        report_error(report, entry,
                     "expected the key to be an address, or a pattern such as \"root@*\", "
                     "\"*@example.com\" or \"*@*.example.com\"");
    }
    buf_free(&pattern);
}

/* The node is one text, a list of them, or unset. */
static void respell_addresses(struct toml *node, bool may_keep_name, const char *hostname,
                              struct report *report)
{
    for (struct toml *item = toml_first(node); item != NULL; item = toml_next(item))
        respell_addresses(item, may_keep_name, hostname, report);
    if (node_text(node) == NULL)
        return;
    struct buf address = { 0 };
    struct address_parts parts = split_typed(node->text, hostname);
    if (is_name_or_star(parts.name) && (may_keep_name || !is_star(parts.name)) &&
        spell_address(parts, &address))
        toml_set_text(node, buf_peek(&address));
    else
        report_error(report, node, "expected one address such as name@example.com%s",
                     may_keep_name ? ", or *@example.com to keep the name" : "");
    buf_free(&address);
}

static void check_map(struct toml *map, const char *hostname, struct report *report)
{
    for (struct toml *entry = toml_first(map); entry != NULL; entry = toml_next(entry)) {
        if (!node_is_on(entry))
            report_error(report, entry, "names no address; a rule cannot discard mail");
        respell_addresses(entry, true, hostname, report);
    }
    /* A respelt entry moves to the end. */
    struct toml *entry = toml_first(map);
    for (size_t left = toml_count(map); left > 0; left--) {
        struct toml *next = toml_next(entry);
        respell_key(entry, hostname, report);
        entry = next;
    }
}

static void check_removed_names(const struct toml *names, struct report *report)
{
    for (const struct toml *name = toml_first(names); name != NULL; name = toml_next(name))
        if (is_star(name->text) || span_has_any(span_head(name->text, name->text.len - 1), "*"))
            report_error(report, name, "a * may only end the start of a name, as in \"X-Old-*\"");
}

void mail_rules_check(struct toml *root, struct report *report)
{
    const struct toml *rules = node_at(root, "rules");
    const char *hostname = node_text(node_at(root, "hostname"));
    check_map(node_at(rules, "senders"), hostname, report);
    check_map(node_at(rules, "recipients"), hostname, report);
    check_map(node_at(rules, "aliases"), hostname, report);
    check_removed_names(node_at(rules, "removeHeaders"), report);
    respell_addresses(node_at(rules, "blindCopy"), false, hostname, report);
    struct toml *redirect = node_at(rules, "redirect");
    respell_addresses(redirect, false, hostname, report);
    if (node_text(redirect) != NULL)
        report_warning(report, redirect, "all mail goes to this address, and to nobody else");
}

/* Looking up */

const struct toml *mail_rules(const struct config *config)
{
    return toml_get(config->tree, SPAN("rules"));
}

const char *mail_redirect(const struct config *config)
{
    return node_text(toml_get(mail_rules(config), SPAN("redirect")));
}

static const struct toml *find_pattern(const struct toml *map, struct span name, const char *wild,
                                       struct span domain)
{
    struct buf key = { 0 };
    buf_append_lower(&key, name);
    buf_printf(&key, "@%s%.*s", wild, SPAN_ARG(domain));
    const struct toml *found = toml_get(map, span_of(buf_text(&key)));
    buf_free(&key);
    return found;
}

static const struct toml *find_by_name(const struct toml *map, struct span name, struct span domain,
                                       enum map_patterns patterns)
{
    const struct toml *found = find_pattern(map, name, "", domain);
    for (span_cut(&domain, '.'); found == NULL && domain.len > 0; span_cut(&domain, '.'))
        found = find_pattern(map, name, "*.", domain);
    return found == NULL && patterns == ANY_PATTERN ? find_pattern(map, name, "*", domain) : found;
}

/* Quotes are no part of a name (RFC 5322 3.2.4). */
static struct span unquoted(struct span name)
{
    bool is_quoted = name.len > 2 && name.ptr[0] == '"' && name.ptr[name.len - 1] == '"';
    return is_quoted ? span_skip(span_head(name, name.len - 1), 1) : name;
}

const struct toml *address_map_find(const struct toml *map, struct span address,
                                    enum map_patterns patterns)
{
    struct address_parts parts = split(address);
    if (toml_first(map) == NULL || parts.domain.len == 0 || address.len > ADDRESS_LIMIT)
        return NULL;
    struct buf domain = { 0 }; /* It stays empty for a literal, which only `*` matches. */
    address_store_domain(parts.domain, &domain);
    const struct toml *found = find_by_name(map, parts.name, buf_peek(&domain), patterns);
    if (found == NULL && unquoted(parts.name).len < parts.name.len)
        found = find_by_name(map, unquoted(parts.name), buf_peek(&domain), patterns);
    if (found == NULL)
        found = find_by_name(map, SPAN("*"), buf_peek(&domain), patterns);
    buf_free(&domain);
    return found;
}

bool address_map_apply(const struct toml *value, struct span address, struct buf *out)
{
    struct address_parts parts = split(value->text);
    if (is_star(parts.name))
        parts.name = split(address).name;
    return spell_address(parts, out);
}
