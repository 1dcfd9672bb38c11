#include "server/intake/recipient_rules.h"

#include "proto/dsn_parameters.h"
#include "server/config/policy/mail_rules.h"
#include "storage/blind_copy.h"

#define ORIGINAL_TO_FIELD "X-Godwit-Original-To"

enum { ORIGINAL_TO_LIMIT = 16 << 10 }; /* Some servers refuse a field of twice that size. */

struct listing {
    json_t *addresses, *row_fields;
    json_t *spellings; /* By address in lower case. */
};

static struct listing listing_new(void)
{
    return (struct listing){ json_array(), json_object(), json_object() };
}

static void listing_free(struct listing *listing)
{
    json_decref(listing->addresses);
    json_decref(listing->row_fields);
    json_decref(listing->spellings);
}

static json_t *dsn_of(json_t *fields)
{
    if (!json_is_object(json_object_get(fields, "dsn")))
        json_object_set_new(fields, "dsn", json_object());
    return json_object_get(fields, "dsn");
}

/* As bits of enum notify_event. */
static unsigned notices_asked(const json_t *fields)
{
    struct span notify = json_span(json_object_get(json_object_get(fields, "dsn"), "notify"));
    return (notify_asks_for(notify, NOTIFY_SUCCESS) ? NOTIFY_SUCCESS : 0U) |
           (notify_asks_for(notify, NOTIFY_FAILURE) ? NOTIFY_FAILURE : 0U) |
           (notify_asks_for(notify, NOTIFY_DELAY) ? NOTIFY_DELAY : 0U);
}

static void ask_for_notices(json_t *fields, unsigned events)
{
    static const char *const spellings[] = {
        "NEVER", "SUCCESS",       "FAILURE",       "SUCCESS,FAILURE",
        "DELAY", "SUCCESS,DELAY", "FAILURE,DELAY", "SUCCESS,FAILURE,DELAY",
    };
    if (events != notices_asked(fields))
        json_set_text(dsn_of(fields), "notify", spellings[events]);
}

/* A notice can then name the address that the sender wrote (RFC 3461 5.2.1). */
static void note_original(json_t *fields, struct span original)
{
    struct buf orcpt = { 0 };
    bool is_ascii = span_is_ascii(original);
    buf_append_text(&orcpt, is_ascii ? "rfc822;" : "utf-8;");
    for (size_t i = 0; i < original.len; i++) {
        struct span byte = { original.ptr + i, 1 };
        if (span_has_any(byte, is_ascii ? "+= " : "+= \\"))
            buf_printf(&orcpt, is_ascii ? "+%02X" : "\\x{%02X}", (unsigned)byte.ptr[0]);
        else
            buf_append(&orcpt, byte);
    }
    if (json_object_get(dsn_of(fields), "orcpt") == NULL && orcpt_is_valid(buf_peek(&orcpt)))
        json_set_text(dsn_of(fields), "orcpt", buf_text(&orcpt));
    buf_free(&orcpt);
}

/* Takes over fields. An address that is listed already gets the notices that either asks for. */
static void list_once(struct listing *listing, const char *address, json_t *fields)
{
    char *folded = xstrdup(address);
    lower_case(folded);
    const char *earlier = json_get_text(listing->spellings, folded);
    if (earlier == NULL) {
        json_set_text(listing->spellings, folded, address);
        json_array_append_new(listing->addresses, json_of_text(address));
        json_object_set(listing->row_fields, address, fields);
    } else {
        json_t *kept = json_object_get(listing->row_fields, earlier);
        ask_for_notices(kept, notices_asked(kept) | notices_asked(fields));
    }
    json_decref(fields);
    free(folded);
}

static json_t *copy_fields(const json_t *row_fields, const char *address)
{
    const json_t *own = json_object_get(row_fields, address);
    return own != NULL ? json_deep_copy(own) : json_object();
}

/* Only the first of an alias's addresses reports success (RFC 3461 5.2.7.3). */
static void list_replaced(struct listing *listing, const json_t *row_fields, const char *original,
                          const struct toml *rule)
{
    const struct toml *first = rule != NULL && rule->type == TOML_ARRAY ? toml_first(rule) : rule;
    const struct toml *each = first;
    do {
        struct buf address = { 0 };
        json_t *fields = copy_fields(row_fields, original);
        if (each == NULL || !address_map_apply(each, span_of(original), &address))
            buf_append_text(&address, original);
        if (!span_is(buf_peek(&address), original))
            note_original(fields, span_of(original));
        if (each != first)
            ask_for_notices(fields, notices_asked(fields) & ~(unsigned)NOTIFY_SUCCESS);
        list_once(listing, buf_text(&address), fields);
        buf_free(&address);
    } while (each != rule && (each = toml_next(each)) != NULL);
}

/* Each address is looked up in the map, unless `for_all` replaces every one. */
static void replace(struct listing *listing, const struct toml *map, const struct toml *for_all)
{
    struct listing replaced = listing_new();
    for (size_t i = 0; i < json_array_size(listing->addresses); i++) {
        const char *address = json_string_value(json_array_get(listing->addresses, i));
        list_replaced(&replaced, listing->row_fields, address,
                      for_all != NULL ? for_all
                                      : address_map_find(map, span_of(address), ANY_PATTERN));
    }
    listing_free(listing);
    *listing = replaced;
}

static void name_originals(const json_t *addresses, struct buf *header)
{
    struct buf named = { 0 };
    size_t count = json_array_size(addresses), shown = 0;
    buf_append_text(&named, ORIGINAL_TO_FIELD ":");
    for (; shown < count && buf_len(&named) < ORIGINAL_TO_LIMIT; shown++)
        buf_printf(&named, "%s %s", shown > 0 ? ",\r\n" : "",
                   json_string_value(json_array_get(addresses, shown)));
    if (shown < count)
        buf_printf(&named, "\r\n (and %zu more)", count - shown);
    buf_append(&named, SPAN("\r\n"));
    buf_append(&named, buf_peek(header));
    buf_free(header);
    *header = named;
}

/* One who is a recipient anyway stays an ordinary one. */
static size_t add_blind_copies(struct listing *listing, const struct toml *addresses)
{
    size_t before = json_array_size(listing->addresses);
    for (const struct toml *each = toml_first(addresses); each != NULL; each = toml_next(each))
        list_once(listing, each->text.ptr, blind_copy_fields());
    return json_array_size(listing->addresses) - before;
}

json_t *blind_copy_fields(void)
{
    return json_pack("{sbsbs{ss}}", ROW_BLIND_COPY_KEY, 1, "skipBounce", 1, "dsn", "notify",
                     "NEVER");
}

struct ruled_recipients recipient_rules_apply(const struct config *config, bool is_own_mail,
                                              json_t *envelope, const json_t *row_fields,
                                              struct buf *header)
{
    const struct toml *rules = mail_rules(config);
    struct listing listing = { .addresses = json_incref(json_object_get(envelope, "to")),
                               .row_fields = json_incref((json_t *)row_fields) };
    replace(&listing, node_at(rules, "recipients"), NULL);
    if (node_at(rules, "aliases") != NULL)
        replace(&listing, node_at(rules, "aliases"), NULL);
    json_object_set_new(envelope, "to", json_copy(listing.addresses));
    size_t blind_count = 0;
    bool has_any = json_array_size(listing.addresses) > 0;
    if (has_any && mail_redirect(config) != NULL) {
        name_originals(listing.addresses, header);
        replace(&listing, NULL, node_at(rules, "redirect"));
    } else if (has_any && !is_own_mail) {
        blind_count = add_blind_copies(&listing, node_at(rules, "blindCopy"));
    }
    json_decref(listing.spellings);
    return (struct ruled_recipients){ listing.addresses, listing.row_fields, blind_count };
}
