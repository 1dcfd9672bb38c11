#include "server/intake/header_rules.h"

#include <strings.h>

#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/header.h"
#include "proto/header_encode.h"

struct rewriter {
    const struct toml *map;
    enum map_patterns patterns;
    const char *hostname;
};

static bool is_among(struct span name, const char *names)
{
    for (struct span rest = span_of(names); rest.len > 0;) {
        struct span each = span_cut(&rest, ' ');
        if (each.len == name.len && strncasecmp(each.ptr, name.ptr, name.len) == 0)
            return true;
    }
    return false;
}

static bool names_senders(struct span name)
{
    return is_among(name, "from sender reply-to resent-from resent-sender return-path errors-to "
                          "resent-reply-to mail-followup-to disposition-notification-to "
                          "return-receipt-to");
}

static bool names_recipients(struct span name)
{
    return is_among(name, "to cc bcc resent-to resent-cc resent-bcc");
}

/* A name such as "root" is an account on this host. False if no rule makes it another address,
 * since a new spelling alone would break a signature for nothing. */
static bool rewrite_address(const struct rewriter *rewriter, struct span address, struct buf *out)
{
    struct buf whole = { 0 }, before = { 0 }, after = { 0 };
    buf_append(&whole, address);
    if (address.len > 0 && !span_has_any(address, "@\" \t\r\n"))
        buf_printf(&whole, "@%s", rewriter->hostname);
    const struct toml *rule = address_map_find(rewriter->map, buf_peek(&whole), rewriter->patterns);
    bool changes = rule != NULL && address_map_apply(rule, buf_peek(&whole), &after) &&
                   (address_store(address, false, &before) != NULL ||
                    !span_equal(buf_peek(&before), buf_peek(&after)));
    if (changes)
        buf_append(out, buf_peek(&after));
    buf_free(&whole);
    buf_free(&before);
    buf_free(&after);
    return changes;
}

static void rewrite_field(const struct rewriter *rewriter, struct header_field field,
                          struct buf *out)
{
    struct span rest = field.line;
    for (struct span address; address_list_next_or_name(&field.value, &address);) {
        size_t before = (size_t)(address.ptr - rest.ptr);
        buf_append(out, span_head(rest, before));
        if (!rewrite_address(rewriter, address, out))
            buf_append(out, address);
        rest = span_skip(rest, before + address.len);
    }
    buf_append(out, rest);
}

static bool matches_name(struct span pattern, struct span name)
{
    if (pattern.ptr[pattern.len - 1] == '*')
        name = span_head(name, --pattern.len);
    return name.len == pattern.len && strncasecmp(pattern.ptr, name.ptr, name.len) == 0;
}

static bool is_removed(const struct toml *removed, const struct toml *added, struct span name)
{
    for (const struct toml *each = toml_first(removed); each != NULL; each = toml_next(each))
        if (matches_name(each->text, name))
            return true;
    for (const struct toml *each = toml_first(added); each != NULL; each = toml_next(each))
        if (span_is(name, each->key.ptr))
            return true;
    return false;
}

static void add_field(const struct toml *field, struct buf *out)
{
    buf_printf(out, "%s: ", field->key.ptr);
    if (span_is_ascii(field->text))
        buf_append(out, span_trim(field->text));
    else
        header_encode_text(span_trim(field->text), out);
    buf_append(out, SPAN("\r\n"));
}

void header_rules_apply(const struct config *config, enum map_patterns senders, json_t *envelope,
                        struct buf *header, struct buf *removed)
{
    const struct toml *rules = mail_rules(config);
    const struct toml *unwanted = node_at(rules, "removeHeaders");
    const struct toml *added = node_at(rules, "addHeaders");
    struct rewriter of_senders = { node_at(rules, "senders"), senders, config->hostname };
    struct rewriter of_recipients = { node_at(rules, "recipients"), ANY_PATTERN, config->hostname };
    struct buf edited = { 0 };
    if (rewrite_address(&of_senders, json_span(json_object_get(envelope, "from")), &edited))
        json_set_text(envelope, "from", buf_text(&edited));
    buf_clear(&edited);

    for (const struct toml *each = toml_first(added); each != NULL; each = toml_next(each))
        add_field(each, &edited);
    struct span rest = buf_peek(header);
    for (struct header_field field; header_next(&rest, &field);) {
        struct buf *out = is_removed(unwanted, added, field.name) ? removed : &edited;
        if (of_senders.map != NULL && names_senders(field.name))
            rewrite_field(&of_senders, field, out);
        else if (of_recipients.map != NULL && names_recipients(field.name))
            rewrite_field(&of_recipients, field, out);
        else
            buf_append(out, field.line);
        buf_append(out, SPAN("\r\n"));
    }
    buf_free(header);
    *header = edited;
}
