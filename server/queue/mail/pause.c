#include "server/queue/mail/pause.h"

#include <string.h>

#include "server/queue/client/records.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/mail/suppression.h"
#include "server/queue/tenant/registry.h"

#define SHELF "pauses" /* Each key is the kind, a space and the name; each value is JSON. */

#define YIELD "yield " /* Begins the key of a request to yield; see pause_others(). */

enum {
    POLL_MS = 2000,
    PAUSES_LIMIT = 1000,
    YIELD_FOR_MS = 2 * POLL_MS, /* After the last request. */
    YIELD_WITHIN_MS = 2 * POLL_MS + 1000,
    ASK_AGAIN_MS = 1000,
    RECORDED_WITHIN_MS = 250,
    PUT_OFF_MS = 60 * 60 * 1000, /* The end of the pause makes it due, unless that node dies. */
    PUT_OFF_GAP_MS = 50,         /* Between the rows of one pause, so that a backlog stays cheap. */
};

static const struct queue_context *context;
static struct {
    json_t *by_key;
    json_t *yielded; /* The zones that other nodes have asked for, as a set. */
    json_t *asked;   /* By zone: when this node began to ask for it, and when it last did. */
    json_t *booked;  /* By key, for each user and sender: when the last row put off is due. */
    size_t provider_count;
    struct buf listed; /* The pages so far of the listing under way. */
    struct store_client *lister;
    void (*changed)(void);
    struct timer poll;
    size_t editing;
    bool known;
    bool unreadable;
    bool stale; /* The listing under way may be older than an edit. */
} pauses;

bool pause_is_by_sender(const char *kind)
{
    return kind != NULL && (strcmp(kind, "user") == 0 || strcmp(kind, "sender") == 0);
}

/* Valid until the next call. */
static const char *key_of(const char *kind, const char *name)
{
    static struct buf key;
    buf_clear(&key);
    buf_printf(&key, "%s ", kind);
    if (strcmp(kind, "domain") == 0)
        suppression_spell_domain(span_of(name), &key);
    else if (pause_is_by_sender(kind) || strcmp(kind, "tenant") == 0)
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

json_t *pause_of_tenant(const char *name)
{
    json_t *pause = name != NULL ? pause_find("tenant", name) : NULL;
    const struct tenant *tenant = pause != NULL ? tenant_find(name) : NULL;
    return tenant != NULL && strcmp(tenant->id, text_in(pause, "tenantId")) == 0 ? pause : NULL;
}

json_t *pause_new(const char *kind, const char *name, const char *reason)
{
    const struct tenant *tenant = strcmp(kind, "tenant") == 0 ? tenant_find(name) : NULL;
    return json_pack("{sssosososs*}", "kind", kind, "name", json_of_text(name), "since",
                     json_of_time(context_now_ms(context)), "reason", json_of_text(reason),
                     "tenantId", tenant != NULL ? tenant->id : NULL);
}

bool pause_has_provider(void)
{
    return pauses.provider_count > 0;
}

json_t *pauses_view(void)
{
    const char *key;
    json_t *pause, *list = json_array();
    json_object_foreach (pauses.by_key, key, pause)
        json_array_append(list, pause);
    return list;
}

bool pause_stops_zone(const char *zone)
{
    return !pauses.known || pause_find("zone", zone) != NULL ||
           json_object_get(pauses.yielded, zone) != NULL;
}

bool pauses_are_unreadable(void)
{
    return pauses.unreadable;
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
    return pause_of_sender(envelope->from, envelope_user(envelope));
}

bool pause_stops_delivery(const struct delivery *delivery)
{
    return json_object_size(pauses.booked) > 0 && pause_of_delivery(delivery) != NULL;
}

void pause_put_off(struct delivery *delivery)
{
    const json_t *pause = pause_of_delivery(delivery);
    const char *key = key_of(json_get_text(pause, "kind"), json_get_text(pause, "name"));
    int64_t soonest_ms = context_now_ms(context) + PUT_OFF_MS;
    int64_t due_ms = greater(json_get_int(pauses.booked, key) + PUT_OFF_GAP_MS, soonest_ms);
    json_set_int(pauses.booked, key, due_ms);
    delivery_postpone(delivery, due_ms, RESPONSE_PAUSED);
}

static void ask_to_yield(const char *zone)
{
    const char *self = context->config->queue.instance_id;
    char *key = xasprintf(YIELD "%s\t%s", self, zone);
    json_t *request = json_pack("{soso}", "node", json_of_text(self), "zone", json_of_text(zone));
    struct buf value = { 0 };
    json_write(request, &value);
    record_put(
        context->writer, SHELF,
        &(struct store_record){ key, context_now_ms(context) + YIELD_FOR_MS, buf_peek(&value) }, 0,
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
    if (node != NULL && zone != NULL && strcmp(node, context->config->queue.instance_id) != 0)
        json_object_set_new(yielded, zone, json_true());
    json_decref(request);
}

static void renew_bookings(void)
{
    const char *key;
    json_t *pause, *booked = json_object();
    json_object_foreach (pauses.by_key, key, pause)
        if (pause_is_by_sender(json_get_text(pause, "kind")))
            json_set_int(booked, key, json_get_int(pauses.booked, key));
    json_decref(pauses.booked);
    pauses.booked = booked;
}

static size_t count_of_kind(const char *kind)
{
    size_t count = 0;
    const char *key;
    const json_t *pause;
    json_object_foreach (pauses.by_key, key, pause)
        count += strcmp(text_in(pause, "kind"), kind) == 0;
    return count;
}

/* Takes over by_key and yielded. */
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
    pauses.provider_count = count_of_kind("provider");
    pauses.changed();
}

static void on_listed(enum store_result result, struct wire *records)
{
    timer_start(&pauses.poll, POLL_MS);
    pauses.unreadable = !pauses.known && result == STORE_UNAVAILABLE;
    /* A listing that may be older than an edit is ignored. The first one precedes every edit. */
    if (result == STORE_UNAVAILABLE || (pauses.known && (pauses.stale || pauses.editing > 0)))
        return;
    json_t *by_key = json_object(), *yielded = json_object();
    for (struct store_record record; store_record_next(records, &record);) {
        if (span_starts(span_of(record.key), YIELD))
            note_request(yielded, record.value);
        else
            json_object_set_new(by_key, record.key, json_read(record.value, NULL));
    }
    put_in_force(by_key, yielded);
    if (!pauses.known) {
        pauses.known = true;
        pauses.changed();
    }
}

static void on_page(void *arg, enum store_result result, struct wire *records)
{
    const char *last = NULL;
    buf_append(&pauses.listed, records->rest);
    for (struct store_record record; store_record_next(records, &record);)
        last = record.key;
    if (result == STORE_MORE && last != NULL) {
        records_after(pauses.lister, SHELF, last, INT32_MAX, pauses.known ? REQUEST_OPTIONAL : 0,
                      on_page, &pauses);
        return;
    }
    on_listed(result, &(struct wire){ .rest = buf_peek(&pauses.listed) });
    buf_free(&pauses.listed);
}

static void list_pauses(struct store_client *client, unsigned flags)
{
    pauses.stale = pauses.editing > 0;
    pauses.lister = client;
    records_from(client, SHELF, "", INT32_MAX, flags, on_page, &pauses);
}

static void on_poll(void *arg)
{
    list_pauses(context->reader, REQUEST_OPTIONAL);
}

void pauses_start(const struct queue_context *queue, void (*changed)(void))
{
    context = queue;
    pauses.changed = changed;
    pauses.by_key = json_object();
    pauses.yielded = json_object();
    pauses.asked = json_object();
    timer_init(&pauses.poll, on_poll, NULL);
    list_pauses(context->writer, 0);
}

void pauses_stop(void)
{
    timer_stop(&pauses.poll);
    store_client_cancel(context->reader, &pauses);
    store_client_cancel(context->writer, &pauses);
}

static void on_edited(void *arg, enum store_result result, struct wire *reply)
{
    struct pause_edit *edit = arg;
    pauses.editing--;
    edit->stored = result == STORE_DONE;
    if (edit->stored) {
        edit->changed = (pause_find(edit->kind, edit->name) != NULL) != (edit->pause != NULL);
        json_t *by_key = json_copy(pauses.by_key);
        if (edit->pause != NULL)
            json_object_set(by_key, key_of(edit->kind, edit->name), edit->pause);
        else
            json_object_del(by_key, key_of(edit->kind, edit->name));
        put_in_force(by_key, json_incref(pauses.yielded));
    }
    edit->done(edit);
}

void pause_edit(struct pause_edit *edit)
{
    const char *key = key_of(edit->kind, edit->name);
    pauses.editing++;
    pauses.stale = true;
    if (edit->pause == NULL) {
        record_drop(context->writer, SHELF, key, 0, on_edited, edit);
        return;
    }
    struct buf value = { 0 };
    json_write(edit->pause, &value);
    record_put(context->writer, SHELF, &(struct store_record){ key, 0, buf_peek(&value) }, 0,
               on_edited, edit);
    buf_free(&value);
}

bool pauses_are_full(void)
{
    return json_object_size(pauses.by_key) - count_of_kind("tenant") >= PAUSES_LIMIT;
}

int64_t pause_settles_within_ms(void)
{
    return cluster_live_nodes() > 1 ? YIELD_WITHIN_MS : RECORDED_WITHIN_MS;
}
