/* server/queue/admin/suppression_routes.c - lists and edits the suppression list. As in ZoneMTA,
 * bad input to an edit is answered with 200 and an error. */
#include <string.h>

#include "proto/address.h"
#include "proto/pasted_address.h"
#include "server/event/event.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/mail/suppression.h"

static json_t *view_entry(const struct suppression *entry, bool with_time)
{
    json_t *shown = json_pack("{so}", "id", view_key(entry->key));
    if (with_time)
        json_object_set_new(shown, "created", json_of_time(entry->created_ms));
    json_set_text(shown, "address", null_if_empty(entry->address));
    json_set_text(shown, "domain", null_if_empty(entry->domain));
    return shown;
}

/* Packs the address and domain that `given` holds. False if it holds neither. */
static bool pack_given(const json_t *given, struct suppression entry, struct buf *out)
{
    struct buf address = { 0 }, domain = { 0 }, bare = { 0 };
    pasted_unwrap(json_span(json_object_get(given, "address")), &bare);
    suppression_spell_address(buf_peek(&bare), &address);
    buf_clear(&bare);
    pasted_unwrap(json_span(json_object_get(given, "domain")), &bare);
    suppression_spell_domain(buf_peek(&bare), &domain);
    buf_free(&bare);
    entry.address = buf_text(&address);
    entry.domain = buf_text(&domain);
    bool any = entry.address[0] != '\0' || entry.domain[0] != '\0';
    if (any)
        suppression_put(out, &entry);
    buf_free(&address);
    buf_free(&domain);
    return any;
}

static void on_entries(void *question, enum store_result result, struct wire *entries)
{
    if (result == STORE_UNAVAILABLE) {
        answer_store_away(question);
        return;
    }
    json_t *list = json_array();
    struct suppression entry = { 0 };
    while (suppression_next(entries, &entry))
        json_array_append_new(list, view_entry(&entry, true));
    answer_json(question, 200,
                json_pack("{soso}", "suppressed", list, "cursor",
                          result == STORE_MORE ? view_key(entry.key) : json_null()));
}

static void on_matches(void *question, enum store_result result, struct wire *entries)
{
    on_entries(question, result == STORE_MORE ? STORE_DONE : result, entries);
}

static void on_page(void *question, enum store_result result, struct wire *entries)
{
    wire_int(entries); /* The length of the whole list. */
    on_entries(question, result, entries);
}

/* The whole list is one JSON document, sent in pieces. */
static void answer_piece(struct question *question, enum store_result result, struct wire *entries,
                         bool first)
{
    if (result == STORE_UNAVAILABLE) {
        answer_store_away(question);
        return;
    }
    struct buf text = { 0 };
    struct suppression entry = { 0 };
    buf_append_text(&text, first ? "{\"suppressed\":[" : "");
    for (wire_int(entries); suppression_next(entries, &entry); first = false) {
        json_t *shown = view_entry(&entry, true);
        buf_append_text(&text, first ? "" : ",");
        json_write(shown, &text);
        json_decref(shown);
    }
    buf_append_text(&text, result == STORE_MORE ? "" : "]}");
    json_t *next = result == STORE_MORE ? json_pack("{so}", "cursor", view_key(entry.key)) : NULL;
    answer_with(question, &(struct call_answer){ 200, "application/json", buf_peek(&text), next });
    buf_free(&text);
}

static void on_first_piece(void *question, enum store_result result, struct wire *entries)
{
    answer_piece(question, result, entries, true);
}

static void on_later_piece(void *question, enum store_result result, struct wire *entries)
{
    answer_piece(question, result, entries, false);
}

void route_list_suppressed(struct question *question, json_t *parameters)
{
    const json_t *query = json_object_get(parameters, "query");
    const json_t *next = json_object_get(parameters, "next");
    const json_t *cursor = json_object_get(next != NULL ? next : query, "cursor");
    struct store_op op = { .kind = STORE_SUPPRESSED_BEFORE,
                           .list_suppressed.limit = count_in(query, "limit", LARGEST_PAGE) };
    struct store_list_suppressed *list = &op.list_suppressed;
    memset(&list->beyond, 0xff, sizeof list->beyond);
    if (cursor != NULL && !key_from_text(json_span(cursor), &list->beyond)) {
        answer_error(question, 400, "cursor must be one from an earlier answer");
        return;
    }
    if (!store_is_open(question))
        return;
    bool paged = cursor != NULL || json_object_get(query, "limit") != NULL;
    request_done_fn *done = next != NULL ? on_later_piece : paged ? on_page : on_first_piece;
    struct buf wanted = { 0 };
    if (pack_given(query, (struct suppression){ 0 }, &wanted)) {
        struct suppression entry;
        suppression_next(&(struct wire){ .rest = buf_peek(&wanted) }, &entry);
        op = (struct store_op){ .kind = STORE_MATCH_SUPPRESSED,
                                .match_suppressed = { entry.address, entry.domain, list->limit } };
        done = on_matches;
    } else if (query_text(parameters, "address")[0] != '\0' ||
               query_text(parameters, "domain")[0] != '\0') {
        /* A name of blanks alone must find nothing, not the whole list. */
        on_entries(question, STORE_DONE, &(struct wire){ 0 });
        return;
    }
    store_client_submit(admin_context()->reader, &op, REQUEST_TIMES_OUT | REQUEST_OPTIONAL, done,
                        question);
    buf_free(&wanted);
}

struct edit {
    struct question *question;
    struct suppression entry; /* Points into `packed`. */
    struct buf packed;
};

static void edit_free(struct edit *edit)
{
    buf_free(&edit->packed);
    free(edit);
}

static void on_added(void *arg, enum store_result result, struct wire *reply)
{
    struct edit *edit = arg;
    suppression_note(&edit->entry);
    if (result == STORE_DONE) {
        json_t *shown = view_entry(&edit->entry, false);
        event_emit("SUPPRESSED", FIELD_TEXT("entry", json_get_text(shown, "id")),
                   FIELD_TEXT("address", null_if_empty(edit->entry.address)),
                   FIELD_TEXT("domain", null_if_empty(edit->entry.domain)));
        answer_json(edit->question, 200, json_pack("{so}", "suppressed", shown));
    } else {
        answer_store_away(edit->question);
    }
    edit_free(edit);
}

/* Answers with an error, and returns false, if the member is given and could never match. */
static bool can_match(struct question *question, const json_t *given, const char *key,
                      const char *(*fault_of)(struct span bare))
{
    const json_t *value = json_object_get(given, key);
    struct buf bare = { 0 };
    pasted_unwrap(json_span(value), &bare);
    const char *fault = NULL;
    if (json_is_truthy(value) && !json_is_string(value))
        fault = "it must be one text";
    else if (buf_len(&bare) > ADDRESS_LIMIT)
        fault = "it is too long";
    else if (span_trim(json_span(value)).len > 0)
        fault = fault_of(buf_peek(&bare));
    if (fault != NULL)
        answer_error(question, 200, "Invalid %s: %s", key, fault);
    buf_free(&bare);
    return fault == NULL;
}

void route_suppress(struct question *question, json_t *parameters)
{
    const json_t *body = json_object_get(parameters, "body");
    if (!can_match(question, body, "address", pasted_address_fault) ||
        !can_match(question, body, "domain", pasted_domain_fault) || !store_is_open(question))
        return;
    int64_t now = context_now_ms(admin_context());
    struct edit *edit = xcalloc(1, sizeof *edit);
    edit->question = question;
    pack_given(body, (struct suppression){ .key = store_key_new(now), .created_ms = now },
               &edit->packed);
    struct store_op op = { .kind = STORE_ADD_SUPPRESSED, .suppressions = buf_peek(&edit->packed) };
    if (!suppression_next(&(struct wire){ .rest = op.suppressions }, &edit->entry)) {
        answer_error(question, 200, "No address or domain defined");
        edit_free(edit);
    } else {
        answer_pending_if_late(question);
        store_client_submit(admin_context()->writer, &op, 0, on_added, edit);
    }
}

static void on_removed(void *arg, enum store_result result, struct wire *reply)
{
    struct edit *edit = arg;
    if (result == STORE_DONE) {
        json_t *id = view_key(edit->entry.key);
        event_emit("UNSUPPRESSED", FIELD_TEXT("entry", json_string_value(id)),
                   FIELD_TEXT("address", null_if_empty(edit->entry.address)),
                   FIELD_TEXT("domain", null_if_empty(edit->entry.domain)));
        answer_json(edit->question, 200, json_pack("{so}", "deleted", id));
    } else {
        answer_store_away(edit->question);
    }
    edit_free(edit);
}

/* The entry is read first only so that the event can name its address. */
static void on_found_to_remove(void *arg, enum store_result result, struct wire *entries)
{
    struct edit *edit = arg;
    if (result == STORE_UNAVAILABLE) {
        on_removed(edit, result, NULL);
        return;
    }
    struct suppression found;
    wire_int(entries);
    bool exists = suppression_next(entries, &found) &&
                  memcmp(&found.key, &edit->entry.key, sizeof found.key) == 0;
    suppression_put(&edit->packed, exists ? &found : &edit->entry);
    struct store_op op = { .kind = STORE_DROP_SUPPRESSED, .suppressions = buf_peek(&edit->packed) };
    suppression_next(&(struct wire){ .rest = op.suppressions }, &edit->entry);
    answer_pending_if_late(edit->question);
    store_client_submit(admin_context()->writer, &op, 0, on_removed, edit);
}

static struct store_key key_after(struct store_key key)
{
    for (size_t i = sizeof key.bytes; i-- > 0;)
        if (++key.bytes[i] != 0)
            break;
    return key;
}

void route_unsuppress(struct question *question, json_t *parameters)
{
    struct suppression entry = { 0 };
    const json_t *id = json_object_get(json_object_get(parameters, "body"), "id");
    if (!key_from_text(span_trim(json_span(id)), &entry.key)) {
        answer_error(question, 200, "Invalid entry ID");
    } else if (store_is_open(question)) {
        struct edit *edit = xmalloc(sizeof *edit);
        *edit = (struct edit){ .question = question, .entry = entry };
        struct store_op op = { .kind = STORE_SUPPRESSED_BEFORE,
                               .list_suppressed = { key_after(entry.key), .limit = 1 } };
        store_client_submit(admin_context()->writer, &op, REQUEST_TIMES_OUT, on_found_to_remove,
                            edit);
    }
}
