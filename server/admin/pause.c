#include "server/admin/pause.h"

#include <string.h>

#include "server/admin/routes.h"
#include "server/admin/suppression.h"
#include "server/event/event.h"
#include "server/queue/queue.h"
#include "server/queue/records.h"
#include "server/queue/schedule.h"

#define SHELF "pauses" /* Each key is the kind, a space and the name; each value is JSON. */

#define YIELD "yield " /* Begins the key of a request to yield; see pause_others(). */

enum {
    POLL_MS = 2000,
    PAUSES_LIMIT = 1000,
    NAME_LIMIT = 900,
    YIELD_FOR_MS = 2 * POLL_MS, /* After the last request. */
    YIELD_WITHIN_MS = 2 * POLL_MS + 1000,
    ASK_AGAIN_MS = 1000,
};

static struct {
    json_t *by_key;
    json_t *yielded; /* The zones that other nodes have asked for, as a set. */
    json_t *asked;   /* By zone: when this node began to ask for it, and when it last did. */
    struct wait_list waiting;
    struct timer poll;
    size_t editing;
    bool known;
    bool stale; /* The listing under way may be older than an edit. */
} pauses;

/* Valid until the next call. */
static const char *key_of(const char *kind, const char *name)
{
    static struct buf key;
    buf_clear(&key);
    buf_printf(&key, "%s ", kind);
    if (strcmp(kind, "domain") == 0)
        suppression_spell_domain(span_of(name), &key);
    else
        buf_append_text(&key, name);
    return buf_text(&key);
}

json_t *pause_find(const char *kind, const char *name)
{
    return json_object_size(pauses.by_key) > 0 ? json_object_get(pauses.by_key, key_of(kind, name))
                                               : NULL;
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

/* Takes over both. */
static void put_in_force(json_t *by_key, json_t *yielded)
{
    bool changed = !json_equal(by_key, pauses.by_key) || !json_equal(yielded, pauses.yielded);
    json_decref(pauses.by_key);
    json_decref(pauses.yielded);
    pauses.by_key = by_key;
    pauses.yielded = yielded;
    if (changed)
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

static void list_pauses(struct lane *lane, unsigned flags)
{
    struct store_op op = { .kind = STORE_LIST_RECORDS,
                           .shelf = SHELF,
                           .limit = 2 * (int64_t)PAUSES_LIMIT };
    pauses.stale = pauses.editing > 0;
    lane_submit(lane, &op, flags, on_listed, &pauses);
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
    lane_cancel(queue.reader, &pauses);
    lane_cancel(queue.writer, &pauses);
}

struct edit {
    struct question *question;
    const char *kind, *name;
    json_t *pause; /* NULL to resume. */
};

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
        answer_json(edit->question, 200,
                    json_pack("{sbso}", "changed", changed, "pauses", pauses_view()));
    } else {
        answer_store_away(edit->question);
    }
    json_decref(edit->pause);
    free(edit);
}

/* NULL if it has answered. */
static struct edit *edit_new(struct question *question, const json_t *parameters)
{
    const char *kind = path_text(parameters, "kind"), *name = path_text(parameters, "name");
    if (strcmp(kind, "zone") != 0 && strcmp(kind, "provider") != 0 && strcmp(kind, "domain") != 0) {
        answer_error(question, 404, "Only a zone, a provider or a domain can be paused");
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

static const char *problem_with_pause(const json_t *parameters, const char *reason)
{
    if (strcmp(path_text(parameters, "kind"), "zone") == 0 &&
        !zone_is_known(path_text(parameters, "name")))
        return "That is not a zone of this node or of one that is running";
    if (span_of(reason).len > REASON_LIMIT)
        return "reason must be text of at most 400 bytes";
    return json_object_size(pauses.by_key) >= PAUSES_LIMIT ? "There are too many pauses" : NULL;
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
