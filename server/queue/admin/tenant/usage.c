/* server/queue/admin/tenant/usage.c - a tenant's daily figures, and the ranking of all senders.
 * Both read the store, so they are of all nodes. They first give this node's counts a moment to get
 * there. */
#include <string.h>

#include "base/loop.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/tenant/backlogs.h"
#include "server/queue/client/records.h"
#include "server/queue/client/shared_record.h"
#include "server/queue/mail/pause.h"
#include "server/queue/tenant/journal.h"
#include "server/queue/tenant/usage/figures.h"
#include "server/queue/tenant/usage/standing.h"

enum {
    HURRIED_RECORDS = 100,
    POLL_MS = 5,
    PATIENCE_MS = 1000,
    RECORDS_AT_ONCE = 1000,
    INQUIRIES_LIMIT = 32,
    INQUIRIES_OF_A_TENANT = 6,
    USUAL_TOP = 20,
    USUAL_TOP_DAYS = 2, /* One would show next to nothing just after midnight. */
    SENDERS_LIMIT = 100000,
    DATE_LENGTH = sizeof "2027-01-31" - 1,
};

struct inquiry {
    LIST_ENTRY(inquiry) link;
    struct question *question;
    char *asker; /* A tenant, or NULL for the operator. */
    const json_t *parameters, *query;
    void (*begin)(struct inquiry *inquiry);
    bool wants_backlogs;
    int64_t asked_ms;
    struct timer poll;
    int64_t day, first_day; /* It reads from today back. */
    struct buf key;
    char *name;
    json_t *found;
};

static LIST_HEAD(, inquiry) inquiries = LIST_HEAD_INITIALIZER(inquiries);

static void inquiry_free(struct inquiry *inquiry)
{
    LIST_REMOVE(inquiry, link);
    buf_free(&inquiry->key);
    json_decref(inquiry->found);
    free(inquiry->name);
    free(inquiry->asker);
    free(inquiry);
}

static void give_up(struct inquiry *inquiry)
{
    answer_store_away(inquiry->question);
    inquiry_free(inquiry);
}

static void begin_when_stored(void *arg)
{
    struct inquiry *inquiry = arg;
    bool busy =
        shared_records_are_storing() || (inquiry->wants_backlogs && backlogs_are_counting());
    if (!tenants_are_loaded())
        give_up(inquiry);
    else if (busy && elapsed_ms() - inquiry->asked_ms < PATIENCE_MS)
        timer_start(&inquiry->poll, POLL_MS);
    else
        inquiry->begin(inquiry);
}

/* No tenant takes the others' room, and all of them together leave the operator some. */
static bool has_room_for(const char *tenant)
{
    size_t all = 0, own = 0;
    const struct inquiry *each;
    LIST_FOREACH (each, &inquiries, link) {
        all++;
        own += tenant != NULL && each->asker != NULL && strcmp(each->asker, tenant) == 0;
    }
    return tenant == NULL ? all < INQUIRIES_LIMIT
                          : own < INQUIRIES_OF_A_TENANT && all < INQUIRIES_LIMIT * 3 / 4;
}

static void inquire(struct question *question, const json_t *parameters, int64_t usual_days,
                    bool wants_backlogs, void (*begin)(struct inquiry *inquiry))
{
    if (!store_is_open(question))
        return;
    if (!has_room_for(question_tenant(question))) {
        answer_error(question, 503, "Too many searches are under way");
        return;
    }
    const json_t *query = json_object_get(parameters, "query");
    int64_t today = context_now_ms(admin_context()) / DAY_MS;
    const char *asker = question_tenant(question);
    struct inquiry *inquiry = xmalloc(sizeof *inquiry);
    *inquiry = (struct inquiry){ .question = question,
                                 .asker = asker != NULL ? xstrdup(asker) : NULL,
                                 .parameters = parameters,
                                 .query = query,
                                 .begin = begin,
                                 .wants_backlogs = wants_backlogs,
                                 .asked_ms = elapsed_ms(),
                                 .day = today,
                                 .first_day = today + 1 - count_in(query, "days", usual_days) };
    LIST_INSERT_HEAD(&inquiries, inquiry, link);
    timer_init(&inquiry->poll, begin_when_stored, inquiry);
    shared_records_hurry(HURRIED_RECORDS);
    if (wants_backlogs)
        backlogs_recount();
    tenants_await(begin_when_stored, inquiry);
}

static void read_from_key(struct inquiry *inquiry, const char *shelf, int64_t limit,
                          request_done_fn *done)
{
    records_from(admin_context()->reader, shelf, buf_text(&inquiry->key), limit,
                 REQUEST_TIMES_OUT | REQUEST_OPTIONAL, done, inquiry);
}

/* Empty if the store has no record of that very key. */
static struct span value_at_key(const struct inquiry *inquiry, struct wire *records)
{
    struct store_record record;
    bool found = store_record_next(records, &record) &&
                 span_equal(span_of(record.key), buf_peek(&inquiry->key));
    return found ? record.value : SPAN("");
}

static json_t *date_of(int64_t day)
{
    json_t *time = json_of_time(day * DAY_MS),
           *date = json_of_span(span_head(json_span(time), DATE_LENGTH));
    json_decref(time);
    return date;
}

/* One tenant */

/* If there is none, this has answered. */
static const struct tenant *tenant_asked_for(struct inquiry *inquiry)
{
    const struct tenant *tenant = tenant_find(inquiry->name);
    if (tenant == NULL) {
        answer_error(inquiry->question, 404, "There is no tenant %.100s", inquiry->name);
        inquiry_free(inquiry);
    }
    return tenant;
}

static void read_next_day(struct inquiry *inquiry);

static void on_day(void *arg, enum store_result result, struct wire *records)
{
    struct inquiry *inquiry = arg;
    if (result == STORE_UNAVAILABLE) {
        give_up(inquiry);
        return;
    }
    json_t *day = json_pack("{so}", "date", date_of(inquiry->day--));
    figures_sum(day, value_at_key(inquiry, records));
    json_array_append_new(json_object_get(inquiry->found, "days"), day);
    read_next_day(inquiry);
}

static void read_next_day(struct inquiry *inquiry)
{
    const struct tenant *tenant = tenant_asked_for(inquiry);
    if (tenant == NULL)
        return;
    if (inquiry->day >= greater(inquiry->first_day, tenant->created_ms / DAY_MS)) {
        figures_key(inquiry->day, tenant, NULL, &inquiry->key);
        read_from_key(inquiry, FIGURES_SHELF, 1, on_day);
        return;
    }
    answer_json(inquiry->question, 200, json_incref(inquiry->found));
    inquiry_free(inquiry);
}

static void on_standing(void *arg, enum store_result result, struct wire *records)
{
    struct inquiry *inquiry = arg;
    if (result == STORE_UNAVAILABLE) {
        give_up(inquiry);
        return;
    }
    json_t *pause = pause_of_tenant(inquiry->name);
    inquiry->found = standing_view(value_at_key(inquiry, records), context_now_ms(admin_context()));
    json_object_set(inquiry->found, "pause", pause != NULL ? pause : json_null());
    json_object_set_new(inquiry->found, "days", json_array());
    read_next_day(inquiry);
}

static void begin_figures(struct inquiry *inquiry)
{
    inquiry->name = xstrdup(path_text(inquiry->parameters, "tenant"));
    lower_case(inquiry->name);
    const struct tenant *tenant = tenant_asked_for(inquiry);
    if (tenant == NULL)
        return;
    buf_append_text(&inquiry->key, tenant->id);
    read_from_key(inquiry, STANDING_SHELF, 1, on_standing);
}

void route_tenant_figures(struct question *question, json_t *parameters)
{
    inquire(question, parameters, TENANT_FIGURES_DAYS, false, begin_figures);
}

/* All senders */

/* `who` is "tenant NAME" or "user NAME". NULL if there are too many. */
static json_t *sender_named(json_t *senders, const char *who)
{
    json_t *sender = json_object_get(senders, who);
    if (sender != NULL || json_object_size(senders) >= SENDERS_LIMIT)
        return sender;
    struct span name = span_of(who), kind = span_cut(&name, ' ');
    sender =
        json_pack("{sososi}", "kind", json_of_span(kind), "name", json_of_span(name), "backlog", 0);
    figures_sum(sender, SPAN(""));
    return json_object_set_new(senders, who, sender) == 0 ? sender : NULL;
}

/* A deleted tenant is left out. */
static void add_record(json_t *senders, const char *past_day, struct span value)
{
    char *who = xstrdup(past_day), *id = strrchr(who, ' ');
    bool is_wanted = true;
    if (span_starts(span_of(who), "tenant ")) {
        const char *name = who + strlen("tenant ");
        *id++ = '\0';
        is_wanted = tenant_find(name) != NULL && strcmp(tenant_find(name)->id, id) == 0;
    }
    json_t *sender = is_wanted ? sender_named(senders, who) : NULL;
    if (sender != NULL)
        figures_sum(sender, value);
    free(who);
}

struct ranked {
    int64_t score, received;
    json_t *sender;
};

static int highest_first(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->score != b->score)
        return a->score < b->score ? 1 : -1;
    if (a->received != b->received)
        return a->received < b->received ? 1 : -1;
    return strcmp(text_in(a->sender, "name"), text_in(b->sender, "name"));
}

static json_t *rank(json_t *senders, const char *by, size_t limit)
{
    const char *figure = strcmp(by, "bounces") == 0   ? "bounced"
                         : strcmp(by, "backlog") == 0 ? by
                                                      : "received";
    struct ranked *all = xcalloc(json_object_size(senders) + 1, sizeof *all);
    size_t count = 0;
    const char *who;
    json_t *sender, *list = json_array();
    json_object_foreach (senders, who, sender)
        all[count++] = (struct ranked){ json_get_int(sender, figure),
                                        json_get_int(sender, "received"), sender };
    qsort(all, count, sizeof *all, highest_first);
    for (size_t i = 0; i < count && i < limit; i++) {
        const char *kind = text_in(all[i].sender, "kind"), *name = text_in(all[i].sender, "name");
        json_t *pause =
            strcmp(kind, "tenant") == 0 ? pause_of_tenant(name) : pause_find(kind, name);
        json_object_set(all[i].sender, "pause", pause != NULL ? pause : json_null());
        json_array_append(list, all[i].sender);
    }
    free(all);
    return list;
}

static void answer_top(struct inquiry *inquiry)
{
    const char *who;
    json_t *rows;
    json_object_foreach (backlogs_by_sender(), who, rows)
        json_object_set(sender_named(inquiry->found, who), "backlog", rows);
    json_t *senders = rank(inquiry->found, query_text(inquiry->parameters, "by"),
                           (size_t)count_in(inquiry->query, "limit", USUAL_TOP));
    answer_json(
        inquiry->question, 200,
        json_pack("{sososIso}", "since", json_of_time(inquiry->first_day * DAY_MS), "counted",
                  backlogs_counted_ms() != 0 ? json_of_time(backlogs_counted_ms()) : json_null(),
                  "total", (json_int_t)json_object_size(inquiry->found), "senders", senders));
    inquiry_free(inquiry);
}

static void on_senders(void *arg, enum store_result result, struct wire *records)
{
    struct inquiry *inquiry = arg;
    struct buf day = { 0 };
    figures_key(inquiry->day, NULL, NULL, &day);
    bool more = result == STORE_MORE;
    for (struct store_record record; store_record_next(records, &record);) {
        if (!span_starts(span_of(record.key), buf_text(&day))) {
            more = false;
            break;
        }
        add_record(inquiry->found, record.key + buf_len(&day), record.value);
        buf_clear(&inquiry->key);
        buf_printf(&inquiry->key, "%s\x01", record.key);
    }
    buf_free(&day);
    if (!more)
        figures_key(--inquiry->day, NULL, NULL, &inquiry->key);
    if (result == STORE_UNAVAILABLE)
        give_up(inquiry);
    else if (inquiry->day < inquiry->first_day)
        answer_top(inquiry);
    else
        read_from_key(inquiry, FIGURES_SHELF, RECORDS_AT_ONCE, on_senders);
}

static void begin_top(struct inquiry *inquiry)
{
    inquiry->found = json_object();
    figures_key(inquiry->day, NULL, NULL, &inquiry->key);
    read_from_key(inquiry, FIGURES_SHELF, RECORDS_AT_ONCE, on_senders);
}

void route_top(struct question *question, json_t *parameters)
{
    inquire(question, parameters, USUAL_TOP_DAYS, true, begin_top);
}
