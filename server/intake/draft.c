#include "server/intake/draft.h"

#include "base/clock.h"
#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/header.h"
#include "proto/line_length.h"
#include "proto/mime_header.h"
#include "proto/originators.h"
#include "proto/tags.h"
#include "server/intake/header_rules.h"
#include "server/intake/recipient_rules.h"
#include "server/intake/routing.h"
#include "storage/bson_json.h"
#include "storage/chunk_sums.h"

/* ZoneMTA lays the envelope over each row, where these would replace the row's own. The last two
 * are added when the message is stored. */
static const char *const reserved_keys[] = {
    "_id",    "seq",      "recipient", "domain",    "created", "queued",
    "locked", "lockTime", "assigned",  "_deferred", "headers", CHUNK_SUMS_KEY,
};
static const char *const mx_data_keys[] = {
    "mx", "mxPort", "mxAuth", "mxSecure", "useLMTP", "skipSRS", "skipSTS",
};

static json_t *take_document(struct buf *document)
{
    json_t *object = bson_to_json_object(buf_peek(document));
    buf_free(document);
    return object;
}

/* Removes the key if `from` lacks it. */
static void copy_key(json_t *to, const json_t *from, const char *key)
{
    json_t *value = json_object_get(from, key);
    if (value != NULL)
        json_object_set(to, key, value);
    else
        json_object_del(to, key);
}

static bool lacks(const json_t *object, const char *key)
{
    return !json_is_truthy(json_object_get(object, key));
}

static bool is_unchanged(const struct draft *draft, const char *key)
{
    return json_equal(json_object_get(draft->envelope, key), json_object_get(draft->original, key));
}

/* Plugins change lists and objects in place, but only replace strings, which can be shared. */
static json_t *keep_original(const json_t *envelope)
{
    static const char *const keys[] = { "id",
                                        "interface",
                                        "from",
                                        "origin",
                                        "originhost",
                                        ENVELOPE_TENANT_KEY,
                                        ENVELOPE_CAUSED_BY_KEY };
    json_t *original = json_object();
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        copy_key(original, envelope, keys[i]);
    json_object_set_new(original, "to", json_copy(json_object_get(envelope, "to")));
    json_object_set_new(original, "dkim", json_copy(json_object_get(envelope, "dkim")));
    return original;
}

static void restore_own_keys(struct draft *draft)
{
    for (size_t i = 0; i < COUNT_OF(reserved_keys); i++)
        json_object_del(draft->envelope, reserved_keys[i]);
    copy_key(draft->envelope, draft->original, "id");
    copy_key(draft->envelope, draft->original, ENVELOPE_TENANT_KEY);
    copy_key(draft->envelope, draft->original, ENVELOPE_CAUSED_BY_KEY);
    copy_key(draft->envelope, draft->original, "bodySize");
    copy_key(draft->envelope, draft->original, "sourceMd5");
    copy_key(draft->envelope, draft->original, "asciiBody");
    if (!json_is_object(json_object_get(draft->envelope, "dkim")))
        json_object_set_new(draft->envelope, "dkim", json_object());
    json_t *dkim = json_object_get(draft->envelope, "dkim");
    copy_key(dkim, json_object_get(draft->original, "dkim"), "hashAlgo");
    copy_key(dkim, json_object_get(draft->original, "dkim"), "bodyHash");
}

void draft_take_tenant(struct draft *draft, const struct submitting_tenant *tenant)
{
    draft->of_tenant = tenant->identity != NULL;
    draft->may_forward = draft->of_tenant && tenant->identity->may_forward;
    buf_append(&draft->originators.domains, tenant->sender_domain);
}

void draft_init(struct draft *draft, const struct submission_setup *setup)
{
    struct envelope envelope = setup->envelope;
    if (envelope.from_header) {
        envelope.from = "";
        envelope.to_count = 0;
    }
    struct buf document = { 0 };
    envelope_encode_arrival(&envelope, &document);
    draft->envelope = take_document(&document);
    draft->row_fields = json_object();
    draft->from_header = envelope.from_header;
    draft->refuse_long_lines = setup->refuse_long_lines;
    draft->in_main = envelope.session_id == NULL;
    draft->original = keep_original(draft->envelope);
    if (setup->fields != NULL) {
        json_object_update_new(draft->envelope, json_deep_copy(setup->fields));
        restore_own_keys(draft);
    }
    for (size_t i = 0; i < envelope.to_count && setup->row_fields != NULL; i++)
        if (setup->row_fields[i].len > 0)
            json_object_set_new(draft->row_fields, envelope.to[i],
                                bson_to_json_object(setup->row_fields[i]));
}

void draft_free(struct draft *draft)
{
    json_decref(draft->envelope);
    json_decref(draft->original);
    json_decref(draft->origin_host);
    json_decref(draft->row_fields);
    buf_free(&draft->removed_fields);
    buf_free(&draft->originators.domains);
    edited_header_free(&draft->header);
}

/* A new string, or NULL. */
static json_t *stored_form(struct span address)
{
    struct buf stored = { 0 };
    bool usable = address_store(address, false, &stored) == NULL;
    json_t *string = usable ? json_of_span(buf_peek(&stored)) : NULL;
    buf_free(&stored);
    return string;
}

static json_t *next_usable(struct span *list)
{
    json_t *usable = NULL;
    for (struct span address; usable == NULL && address_list_next(list, &address);)
        usable = stored_form(address);
    return usable;
}

/* Takes over address. */
static void add_once(json_t *list, json_t *seen, json_t *address)
{
    if (json_object_get(seen, json_string_value(address)) == NULL) {
        json_object_set_new(seen, json_string_value(address), json_true());
        json_array_append(list, address);
    }
    json_decref(address);
}

/* An author such as "root" is an account on this host. */
static json_t *local_author(struct span header, const char *hostname)
{
    struct span authors = header_value(header, "from"), name;
    if (!address_list_next_or_name(&authors, &name))
        return NULL;
    char *address = xasprintf("%.*s@%s", SPAN_ARG(name), hostname);
    json_t *usable = stored_form(span_of(address));
    free(address);
    return usable;
}

static void take_addresses(json_t *envelope, struct span header, const char *hostname)
{
    static const char *const names[] = { "to", "cc", "bcc" };
    struct span authors = header_value(header, "from");
    struct span senders = header_value(header, "sender");
    json_t *from = next_usable(&authors);
    if (from == NULL)
        from = next_usable(&senders);
    if (from == NULL)
        from = local_author(header, hostname);
    json_object_set_new(envelope, "from", from != NULL ? from : json_string(""));

    json_t *to = json_array();
    json_t *seen = json_object();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct span rest = header;
        for (struct header_field field; header_next(&rest, &field);)
            for (json_t *address;
                 span_is(field.name, names[i]) && (address = next_usable(&field.value)) != NULL;)
                add_once(to, seen, address);
    }
    json_decref(seen);
    json_object_set_new(envelope, "to", to);
}

/* As much as editing and routing look at. It points into the draft. */
static struct envelope view_of(const struct draft *draft)
{
    const json_t *envelope = draft->envelope;
    const char *zone = json_get_text(envelope, "sendingZone");
    return (struct envelope){ .session_id = draft->in_main ? NULL : "",
                              .interface = json_get_text(envelope, "interface"),
                              .from = json_get_text(envelope, "from"),
                              .origin = json_get_text(envelope, "origin"),
                              .sending_zone = lacks(envelope, "sendingZone") ? NULL : zone,
                              .from_header = draft->from_header };
}

static void note_summary(struct draft *draft)
{
    struct buf summary = { 0 };
    envelope_encode_summary(buf_peek(&draft->header.fields), buf_peek(&draft->header.bcc),
                            &summary);
    json_object_update_new(draft->envelope, take_document(&summary));
}

/* The received header counts too, as mending may turn another's address into a display name. */
static void hold_to_tenant(struct draft *draft, struct span received)
{
    struct originators *named = &draft->originators;
    named->fault = originators_add_received(&named->domains, received);
    if (named->fault == NULL)
        named->fault = originators_add_final(&named->domains, buf_peek(&draft->header.fields));
    free(draft->header.requested_zone);
    draft->header.requested_zone = NULL;
}

static bool edit_header(struct draft *draft, const struct config *config,
                        const struct envelope *envelope, struct span header,
                        struct failure *refusal)
{
    if (!header_edit(config, envelope, header, draft->refuse_long_lines, &draft->header, refusal))
        return false;
    if (draft->of_tenant)
        hold_to_tenant(draft, header);
    return true;
}

/* The rules do not see what a tenant could choose its zone by. */
static struct zone_choice choose_route(const struct draft *draft, const struct config *config,
                                       struct envelope envelope)
{
    if (!draft->of_tenant) {
        struct zone_choice route =
            route_message(config, &envelope, buf_peek(&draft->header.fields));
        if (route.chosen == NULL && buf_len(&draft->removed_fields) > 0)
            return route_message(config, &envelope, buf_peek(&draft->removed_fields));
        return route;
    }
    envelope.origin = NULL;
    if (draft->may_forward)
        envelope.from = "";
    return route_message(config, &envelope, SPAN(""));
}

bool draft_take_header_unseen(struct draft *draft, const struct submission_setup *setup,
                              struct span header, struct failure *refusal)
{
    draft->refuse_long_lines = setup->refuse_long_lines;
    return edit_header(draft, setup->config, &setup->envelope, header, refusal);
}

static bool add_header_tags(struct draft *draft, struct failure *refusal)
{
    if (buf_len(&draft->header.tags) == 0)
        return true;
    struct buf tags = { 0 };
    tags_add_json(&tags, json_object_get(draft->envelope, "tags"));
    const char *fault = tags_add(&tags, buf_peek(&draft->header.tags));
    if (fault != NULL)
        *refusal = failure_local(FAILED_MESSAGE, 550, STATUS(5, 6, 0), "%s", fault);
    json_set_text(draft->envelope, "tags", buf_text(&tags));
    buf_free(&tags);
    return fault == NULL;
}

bool draft_take_header(struct draft *draft, const struct config *config, struct span header,
                       struct failure *refusal)
{
    struct edited_header *edited = &draft->header;
    if (draft->from_header)
        take_addresses(draft->envelope, header, config->hostname);
    struct envelope view = view_of(draft);
    if (!edit_header(draft, config, &view, header, refusal))
        return false;
    if (!add_header_tags(draft, refusal))
        return false;
    /* A tenant has been held to what it wrote. By a pattern for any domain, it could take on an
     * address of the operator's. */
    if (mail_rules(config) != NULL)
        header_rules_apply(config, draft->of_tenant ? PATTERNS_WITH_DOMAIN : ANY_PATTERN,
                           draft->envelope, &edited->fields, &draft->removed_fields);
    note_summary(draft);
    if (lacks(draft->envelope, "sendingZone"))
        json_set_text(draft->envelope, "sendingZone", edited->requested_zone);
    if (lacks(draft->envelope, "deferDelivery") && edited->defer_until_ms != 0)
        json_set_int(draft->envelope, "deferDelivery", edited->defer_until_ms);
    return true;
}

void draft_take_end(struct draft *draft, const struct envelope *ended)
{
    json_set_int(draft->original, "bodySize", ended->body_size);
    json_set_text(draft->original, "sourceMd5", ended->source_md5);
    if (ended->ascii_body)
        json_object_set_new(draft->original, "asciiBody", json_true());
    json_set_text(json_object_get(draft->original, "dkim"), "bodyHash", ended->body_hash);
    if (ended->origin_host != NULL)
        draft->origin_host = json_of_text(ended->origin_host);
}

void draft_show_end(struct draft *draft)
{
    restore_own_keys(draft);
    if (draft->origin_host != NULL && is_unchanged(draft, "originhost"))
        json_object_set(draft->envelope, "originhost", draft->origin_host);
}

static json_t *checked_address(const json_t *value, const char *key, struct buf *fault)
{
    json_t *address = stored_form(json_span(value));
    if (address == NULL)
        buf_printf(fault, "%s holds \"%.*s\", which is not an address", key,
                   SPAN_ARG(span_head(json_span(value), 200)));
    return address;
}

static bool check_sender(json_t *envelope, struct buf *fault)
{
    json_t *from = lacks(envelope, "from")
                       ? json_string("")
                       : checked_address(json_object_get(envelope, "from"), "from", fault);
    return from != NULL && json_object_set_new(envelope, "from", from) == 0;
}

static bool check_recipients(json_t *envelope, struct buf *fault)
{
    if (json_is_string(json_object_get(envelope, "to")))
        json_object_set_new(envelope, "to", json_pack("[O]", json_object_get(envelope, "to")));
    const json_t *given = json_object_get(envelope, "to");
    /* An empty Lua table may have become an object. */
    if (json_object_size(given) > 0) {
        buf_append_text(fault, "to is not a list");
        return false;
    }
    json_t *to = json_array();
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(given) && buf_len(fault) == 0; i++) {
        json_t *address = checked_address(json_array_get(given, i), "to", fault);
        if (address != NULL)
            add_once(to, seen, address);
    }
    json_decref(seen);
    json_object_set_new(envelope, "to", to);
    return buf_len(fault) == 0;
}

static bool check_time(json_t *envelope, struct buf *fault)
{
    if (lacks(envelope, "deferDelivery"))
        return true;
    if (!json_is_number(json_object_get(envelope, "deferDelivery"))) {
        buf_append_text(fault, "deferDelivery is not a number of milliseconds");
        return false;
    }
    return true;
}

/* A plugin may leave an array. It may also use the key for something else, which then stays. */
static void tidy_tags(json_t *envelope)
{
    const json_t *given = json_object_get(envelope, "tags");
    struct buf tags = { 0 };
    bool readable = tags_add_json(&tags, given) == NULL;
    if (buf_len(&tags) > 0 && (readable || json_is_string(given)))
        json_set_text(envelope, "tags", buf_text(&tags));
    else if (json_is_string(given))
        json_object_del(envelope, "tags");
    buf_free(&tags);
}

bool draft_check(struct draft *draft, struct buf *fault)
{
    restore_own_keys(draft);
    tidy_tags(draft->envelope);
    return (is_unchanged(draft, "from") || check_sender(draft->envelope, fault)) &&
           (is_unchanged(draft, "to") || check_recipients(draft->envelope, fault)) &&
           check_time(draft->envelope, fault);
}

/* The address of each row, in a new reference. */
static json_t *settle_recipients(struct draft *draft, const struct config *config)
{
    draft->ordinary_rows = SIZE_MAX;
    if (mail_rules(config) == NULL)
        return json_incref(json_object_get(draft->envelope, "to"));
    bool is_own_mail =
        draft->in_main && !span_is(json_span(json_object_get(draft->original, "interface")), "api");
    struct ruled_recipients ruled = recipient_rules_apply(config, is_own_mail, draft->envelope,
                                                          draft->row_fields, &draft->header.fields);
    json_decref(draft->row_fields);
    draft->row_fields = ruled.row_fields;
    draft->ordinary_rows = json_array_size(ruled.addresses) - ruled.blind_count;
    return ruled.addresses;
}

json_t *draft_routings(struct draft *draft, const struct config *config)
{
    struct zone_choice route = choose_route(draft, config, view_of(draft));
    json_set_text(draft->envelope, "sendingZone", route.chosen);
    json_t *to = settle_recipients(draft, config);
    json_t *routings = json_array();
    for (size_t i = 0; i < json_array_size(to); i++) {
        json_t *address = json_array_get(to, i);
        const char *zone = route_recipient(config, &route, address_domain(json_span(address)));
        json_array_append_new(routings,
                              json_pack("{sOss}", "recipient", address, "deliveryZone", zone));
    }
    json_decref(to);
    return routings;
}

/* MongoDB takes keys that begin with '$' for its own. */
static void remove_operators(json_t *value, int depth)
{
    const char *key;
    json_t *member;
    void *next;
    if (depth >= JSON_DEPTH_LIMIT)
        return;
    json_object_foreach_safe(value, next, key, member)
    {
        if (key[0] == '$')
            json_object_del(value, key);
        else
            remove_operators(member, depth + 1);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        remove_operators(json_array_get(value, i), depth + 1);
}

static void encode_row_fields(const json_t *own, const json_t *mx_data, struct buf *out)
{
    if (own == NULL && mx_data == NULL)
        return;
    json_t *fields = own != NULL ? json_deep_copy(own) : json_object();
    for (size_t i = 0; i < COUNT_OF(mx_data_keys); i++)
        copy_key(fields, mx_data, mx_data_keys[i]);
    remove_operators(fields, 0);
    if (json_object_size(fields) > 0)
        bson_from_json_object(fields, out);
    json_decref(fields);
}

bool draft_add_row(const struct draft *draft, const struct config *config, const json_t *routing,
                   struct manifest *manifest, struct buf *fault)
{
    const char *asked = json_get_text(routing, "deliveryZone");
    const char *zone = route_zone_named(config, asked);
    if (lacks(routing, "deliveryZone") || span_is(span_of(asked), config->queue.default_zone))
        zone = config->queue.default_zone;
    if (zone == NULL) {
        buf_printf(fault, "deliveryZone is \"%.200s\", and no such zone is configured",
                   asked != NULL ? asked : "");
        return false;
    }
    json_t *recipient = json_object_get(routing, "recipient");
    if (mail_redirect(config) != NULL)
        recipient = json_of_text(mail_redirect(config));
    else if (json_equal(recipient,
                        json_array_get(json_object_get(draft->original, "to"), manifest->count)))
        json_incref(recipient);
    else
        recipient = checked_address(recipient, "recipient", fault);
    if (recipient == NULL)
        return false;
    struct buf fields = { 0 };
    bool is_blind = manifest->count >= draft->ordinary_rows;
    json_t *own =
        is_blind ? blind_copy_fields()
                 : json_incref(json_object_get(draft->row_fields, json_string_value(recipient)));
    encode_row_fields(own, json_object_get(routing, "mxData"), &fields);
    json_decref(own);
    manifest->blind_count += is_blind;
    manifest_add_row(manifest, json_string_value(recipient), zone, buf_peek(&fields));
    buf_free(&fields);
    json_decref(recipient);
    return true;
}

static struct span final_header(struct draft *draft, struct buf *folded)
{
    if (draft->body_was_encoded)
        mime_header_set_quoted_printable(&draft->header.fields, true);
    header_fold(buf_peek(&draft->header.fields), folded);
    return buf_peek(folded);
}

void draft_finish_unseen(struct draft *draft, const struct submission_setup *setup,
                         struct envelope ended, struct manifest *manifest)
{
    if (buf_len(&draft->header.tags) > 0)
        ended.tags = buf_text(&draft->header.tags);
    if (ended.sending_zone == NULL)
        ended.sending_zone = draft->header.requested_zone;
    struct zone_choice route = choose_route(draft, setup->config, ended);
    if (route.chosen != NULL)
        ended.sending_zone = route.chosen;
    for (size_t i = 0; i < ended.to_count; i++)
        manifest_add_row(
            manifest, ended.to[i],
            route_recipient(setup->config, &route, address_domain(span_of(ended.to[i]))),
            setup->row_fields != NULL ? setup->row_fields[i] : SPAN(""));
    manifest->from = span_dup(span_of(ended.from));
    manifest->due_ms = draft->header.defer_until_ms;
    struct buf folded = { 0 };
    envelope_encode(&ended, final_header(draft, &folded), buf_peek(&draft->header.bcc),
                    manifest->due_ms, &manifest->document);
    buf_free(&folded);
}

void draft_init_unseen(struct draft *draft, const struct submission_setup *setup, bool took_header,
                       const struct manifest *manifest)
{
    draft_init(draft, setup);
    if (took_header) {
        note_summary(draft);
        add_header_tags(draft, &(struct failure){ 0 });
    }
    json_set_text(draft->original, "sourceMd5",
                  bson_find_text(buf_peek(&manifest->document), "sourceMd5"));
}

void draft_finish(struct draft *draft, struct manifest *manifest)
{
    /* ZoneMTA stores a notice's recipient as a text, not as a list. */
    if (manifest->count == 1 &&
        span_is(json_span(json_object_get(draft->original, "interface")), "bounce"))
        json_set_text(draft->envelope, "to", manifest->to[0]);
    remove_operators(draft->envelope, 0);
    struct buf folded = { 0 };
    envelope_encode_json(draft->envelope, final_header(draft, &folded), &manifest->document);
    buf_free(&folded);
    manifest->from = xstrdup(json_get_text(draft->envelope, "from"));
    manifest->due_ms = json_get_int(draft->envelope, "deferDelivery");
}
