#include "server/queue/mail/pause.h"

#include <string.h>

#include "proto/address.h"
#include "server/event/event.h"
#include "server/queue/admin/action.h"
#include "server/queue/admin/routes.h"
#include "server/queue/client/records.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/mail/suppression.h"
#include "server/queue/queue.h"

#define SHELF "pauses" /* Each key is the kind, a space and the name; each value is JSON. */

#define YIELD "yield " /* Begins the key of a request to yield; see pause_others(). */

#define NULL_SENDER "<>"

enum {
    POLL_MS = 2000,
    PAUSES_LIMIT = 1000,
    NAME_LIMIT = 900,
    YIELD_FOR_MS = 2 * POLL_MS, /* After the last request. */
    YIELD_WITHIN_MS = 2 * POLL_MS + 1000,
    ASK_AGAIN_MS = 1000,
    RECORDED_WITHIN_MS = 250,
    PUT_OFF_MS = 5000,
    PUT_OFF_GAP_MS = 5, /* Between the rows of one pause, so that a backlog stays cheap. */
};

static struct {
    json_t *by_key;
    json_t *yielded; /* The zones that other nodes have asked for, as a set. */
    json_t *asked;   /* By zone: when this node began to ask for it, and when it last did. */
    json_t *booked;  /* By key, for each user and sender: when the last row put off is due. */
    struct wait_list waiting;
    struct timer poll;
    size_t editing;
    bool known;
    bool stale; /* The listing under way may be older than an edit. */
} pauses;

static bool is_of_senders(const char *kind)
{
    return kind != NULL && (strcmp(kind, "user") == 0 || strcmp(kind, "sender") == 0);
}

/* Filters spell a sender's whole domain with a star, so that is taken too. */
static const char *without_star(const char *sender)
{
    return sender + span_starts(span_of(sender), "*@");
}

/* Valid until the next call. */
static const char *key_of(const char *kind, const char *name)
{
    static struct buf key;
    buf_clear(&key);
    buf_printf(&key, "%s ", kind);
    if (strcmp(kind, "domain") == 0)
        suppression_spell_domain(span_of(name), &key);
    else if (is_of_senders(kind))
        suppression_spell_address(span_of(name), &key);
    else
        buf_append_text(&key, name);
    return buf_text(&key);
}

json_t *pause_find(const char *kind, const char *name)
{
    return json_object_size(pauses.by_key) > 0 ? json_object_get(pauses.by_key, key_of(kind, name))
                                               : NULL;
}

bool pause_has_provider(void)
{
    const char *key;
    const json_t *pause;
    json_object_foreach (pauses.by_key, key, pause)
        if (span_starts(span_of(key), "provider "))
            return true;
    return false;
}

json_t *pauses_view(void)
{
    const char *key;
    json_t *pause, *list = json_array();
    json_object_foreach (pauses.by_key, key, pause)
        json_array_append(list, pause);
    return list;
}

struct wait_list *pause_obstacle(const struct destination *destination)
{
    if (json_object_size(pauses.by_key) == 0)
        return NULL;
    const char *provider = provider_of(destination->zone->settings, &destination->mx).name;
    return pause_find("provider", provider) != NULL ||
                   pause_find("domain", destination->domain) != NULL
               ? &pauses.waiting
               : NULL;
}

bool pause_stops_zone(const char *zone)
{
    return pause_find("zone", zone) != NULL || json_object_get(pauses.yielded, zone) != NULL;
}

json_t *pause_of_sender(const char *sender, const char *user)
{
    const char *at = strrchr(sender, '@');
    json_t *pause = user != NULL ? pause_find("user", user) : NULL;
    if (pause == NULL)
        pause = pause_find("sender", sender[0] != '\0' ? sender : NULL_SENDER);
    return pause == NULL && at != NULL ? pause_find("sender", at) : pause;
}

static const json_t *pause_of_delivery(const struct delivery *delivery)
{
    const struct envelope *envelope = &delivery->message->envelope;
    return pause_of_sender(envelope->from, envelope->user);
}

bool pause_stops_delivery(const struct delivery *delivery)
{
    return json_object_size(pauses.booked) > 0 && pause_of_delivery(delivery) != NULL;
}

void pause_put_off(struct delivery *delivery)
{
    const json_t *pause = pause_of_delivery(delivery);
    const char *key = key_of(json_get_text(pause, "kind"), json_get_text(pause, "name"));
    int64_t due_ms = json_get_int(pauses.booked, key) + PUT_OFF_GAP_MS;
    int64_t soonest_ms = queue_now_ms() + PUT_OFF_MS;
    if (due_ms < soonest_ms)
        due_ms = soonest_ms;
    json_set_int(pauses.booked, key, due_ms);
    delivery_postpone(delivery, due_ms, RESPONSE_PAUSED);
}

static void ask_to_yield(const char *zone)
{
    const char *self = queue.config->queue.instance_id;
    char *key = xasprintf(YIELD "%s\t%s", self, zone);
    json_t *request = json_pack("{soso}", "node", json_of_text(self), "zone", json_of_text(zone));
    struct buf value = { 0 };
    json_write(request, &value);
    record_put(SHELF,
               &(struct store_record){ key, queue_now_ms() + YIELD_FOR_MS, buf_peek(&value) }, 0,
               NULL, NULL);
    buf_free(&value);
    json_decref(request);
    free(key);
}

bool pause_others(const char *zone)
{
    const json_t *asked = json_object_get(pauses.asked, zone);
    int64_t now = elapsed_ms(), last = json_get_int(asked, "last");
    bool in_force = asked != NULL && now - last < YIELD_FOR_MS - ASK_AGAIN_MS;
    int64_t first = in_force ? json_get_int(asked, "first") : now;
    if (!in_force || now - last >= ASK_AGAIN_MS) {
        json_object_set_new(
            pauses.asked, zone,
            json_pack("{sIsI}", "first", (json_int_t)first, "last", (json_int_t)now));
        ask_to_yield(zone);
    }
    return now - first < YIELD_WITHIN_MS;
}

static void note_request(json_t *yielded, struct span value)
{
    json_t *request = json_read(value, NULL);
    const char *node = json_get_text(request, "node"), *zone = json_get_text(request, "zone");
    if (node != NULL && zone != NULL && strcmp(node, queue.config->queue.instance_id) != 0)
        json_object_set_new(yielded, zone, json_true());
    json_decref(request);
}

static void renew_bookings(void)
{
    const char *key;
    json_t *pause, *booked = json_object();
    json_object_foreach (pauses.by_key, key, pause)
        if (is_of_senders(json_get_text(pause, "kind")))
            json_set_int(booked, key, json_get_int(pauses.booked, key));
    json_decref(pauses.booked);
    pauses.booked = booked;
}

/* Takes over both. */
static void put_in_force(json_t *by_key, json_t *yielded)
{
    bool changed = !json_equal(by_key, pauses.by_key) || !json_equal(yielded, pauses.yielded);
    json_decref(pauses.by_key);
    json_decref(pauses.yielded);
    pauses.by_key = by_key;
    pauses.yielded = yielded;
    if (!changed)
        return;
    renew_bookings();
    schedule_configure();
}

static void on_listed(void *arg, enum store_result result, struct wire *records)
{
    timer_start(&pauses.poll, POLL_MS);
    /* The first is ahead of every edit in the writer's line, and no mail may go without it. */
    if (result == STORE_UNAVAILABLE || (pauses.known && (pauses.stale || pauses.editing > 0)))
        return;
    pauses.known = true;
    json_t *by_key = json_object(), *yielded = json_object();
    for (struct store_record record; store_record_next(records, &record);) {
        if (span_starts(span_of(record.key), YIELD))
            note_request(yielded, record.value);
        else
            json_object_set_new(by_key, record.key, json_read(record.value, NULL));
    }
    put_in_force(by_key, yielded);
}

static void list_pauses(struct store_client *lane, unsigned flags)
{
    struct store_op op = { .kind = STORE_LIST_RECORDS,
                           .shelf = SHELF,
                           .limit = 2 * (int64_t)PAUSES_LIMIT };
    pauses.stale = pauses.editing > 0;
    store_client_submit(lane, &op, flags, on_listed, &pauses);
}

static void on_poll(void *arg)
{
    list_pauses(queue.reader, REQUEST_OPTIONAL);
}

void pauses_start(void)
{
    pauses.by_key = json_object();
    pauses.yielded = json_object();
    pauses.asked = json_object();
    wait_list_init(&pauses.waiting);
    timer_init(&pauses.poll, on_poll, NULL);
    list_pauses(queue.writer, 0);
}

void pauses_stop(void)
{
    timer_stop(&pauses.poll);
    store_client_cancel(queue.reader, &pauses);
    store_client_cancel(queue.writer, &pauses);
}

struct edit {
    struct question *question;
    const char *kind, *name;
    json_t *pause; /* NULL to resume. */
};

/* Once no node puts off any more of it. Should this be cut short, the rest is only later. */
static void hasten_what_was_put_off(const char *kind, const char *name)
{
    struct action *action =
        action_new_unasked(&(struct order){ VERB_RETRY, .reason = "The pause has ended" },
                           cluster_live_nodes() > 1 ? YIELD_WITHIN_MS : RECORDED_WITHIN_MS);
    if (action == NULL)
        return;
    bool by_user = strcmp(kind, "user") == 0;
    const char *spelled = by_user ? name : key_of(kind, name) + strlen(kind) + 1;
    action->own_text = xasprintf("%s%s", !by_user && name[0] == '@' ? "*" : "", spelled);
    action->finder.search.filter = (struct row_filter){ .user = by_user ? action->own_text : NULL,
                                                        .sender = by_user ? NULL : action->own_text,
                                                        .reply = RESPONSE_PAUSED,
                                                        .states = ROW_DEFERRED };
}

static void on_edited(void *arg, enum store_result result, struct wire *reply)
{
    struct edit *edit = arg;
    pauses.editing--;
    if (result == STORE_DONE) {
        bool changed = (pause_find(edit->kind, edit->name) != NULL) != (edit->pause != NULL);
        json_t *by_key = json_copy(pauses.by_key);
        if (edit->pause != NULL)
            json_object_set(by_key, key_of(edit->kind, edit->name), edit->pause);
        else
            json_object_del(by_key, key_of(edit->kind, edit->name));
        put_in_force(by_key, json_incref(pauses.yielded));
        if (changed)
            event_emit(edit->pause != NULL ? "PAUSED" : "RESUMED",
                       FIELD_TEXT(edit->kind, edit->name),
                       FIELD_TEXT("reason", json_get_text(edit->pause, "reason")));
        if (changed && edit->pause == NULL && is_of_senders(edit->kind))
            hasten_what_was_put_off(edit->kind, edit->name);
        answer_json(edit->question, 200,
                    json_pack("{sbso}", "changed", changed, "pauses", pauses_view()));
    } else {
        answer_store_away(edit->question);
    }
    json_decref(edit->pause);
    free(edit);
}

static const char *name_in(const json_t *parameters)
{
    const char *name = path_text(parameters, "name");
    return strcmp(path_text(parameters, "kind"), "sender") == 0 ? without_star(name) : name;
}

/* NULL if it has answered. */
static struct edit *edit_new(struct question *question, const json_t *parameters)
{
    const char *kind = path_text(parameters, "kind"), *name = name_in(parameters);
    if (strcmp(kind, "zone") != 0 && strcmp(kind, "provider") != 0 && strcmp(kind, "domain") != 0 &&
        !is_of_senders(kind)) {
        answer_error(question, 404, "Only a zone, provider, domain, user or sender can be paused");
        return NULL;
    }
    if (name[0] == '\0' || strlen(name) > NAME_LIMIT) {
        answer_error(question, 400, "The name must have 1 to %d bytes", NAME_LIMIT);
        return NULL;
    }
    if (!store_is_open(question))
        return NULL;
    struct edit *edit = xmalloc(sizeof *edit);
    *edit = (struct edit){ .question = question, .kind = kind, .name = name };
    pauses.editing++;
    pauses.stale = true;
    return edit;
}

static bool makes_an_address(const char *before, const char *name, const char *after)
{
    char *address = xasprintf("%s%s%s", before, name, after);
    struct buf stored = { 0 };
    bool valid = address_store(span_of(address), false, &stored) == NULL;
    buf_free(&stored);
    free(address);
    return valid;
}

static bool is_a_sender(const char *name)
{
    return strcmp(name, NULL_SENDER) == 0 || makes_an_address(name[0] == '@' ? "a" : "", name, "");
}

/* A row has an address literal without its brackets. */
static bool is_a_domain(const char *name)
{
    return strpbrk(name, "@[") == NULL &&
           (makes_an_address("a@", name, "") || makes_an_address("a@[", name, "]"));
}

/* A name that can match nothing is refused, or the operator would believe the mail stopped. */
static const char *problem_with_pause(const json_t *parameters, const char *reason)
{
    const char *kind = path_text(parameters, "kind"), *name = name_in(parameters);
    if (strcmp(kind, "zone") == 0 && !zone_is_known(name))
        return "That is not a zone of this node or of one that is running";
    if (strcmp(kind, "domain") == 0 && !is_a_domain(name))
        return "A domain is one whole name, such as example.com";
    if (strcmp(kind, "sender") == 0 && !is_a_sender(name))
        return "A sender is an address, @domain or " NULL_SENDER;
    if (is_of_senders(kind) && strchr(name, '*') != NULL)
        return "A pause takes a whole name, not a pattern";
    if (span_of(reason).len > REASON_LIMIT)
        return "reason must be text of at most 400 bytes";
    bool full = json_object_size(pauses.by_key) >= PAUSES_LIMIT;
    return full && pause_find(kind, name) == NULL ? "There are too many pauses" : NULL;
}

void route_pause(struct question *question, json_t *parameters)
{
    const char *reason = json_get_text(json_object_get(parameters, "body"), "reason");
    const char *problem = problem_with_pause(parameters, reason);
    if (problem != NULL) {
        answer_error(question, 400, "%s", problem);
        return;
    }
    struct edit *edit = edit_new(question, parameters);
    if (edit == NULL)
        return;
    edit->pause = json_pack("{sssososo}", "kind", edit->kind, "name", json_of_text(edit->name),
                            "since", json_of_time(queue_now_ms()), "reason", json_of_text(reason));
    struct buf value = { 0 };
    json_write(edit->pause, &value);
    record_put(SHELF, &(struct store_record){ key_of(edit->kind, edit->name), 0, buf_peek(&value) },
               REQUEST_TIMES_OUT, on_edited, edit);
    buf_free(&value);
}

void route_resume(struct question *question, json_t *parameters)
{
    struct edit *edit = edit_new(question, parameters);
    if (edit != NULL)
        record_drop(SHELF, key_of(edit->kind, edit->name), REQUEST_TIMES_OUT, on_edited, edit);
}

void route_list_pauses(struct question *question, json_t *parameters)
{
    if (store_is_open(question))
        answer_json(question, 200, json_pack("{so}", "pauses", pauses_view()));
}
