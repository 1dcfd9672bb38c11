#include "server/queue/admin/census.h"

#include <string.h>

#include "base/index.h"
#include "server/queue/dispatch/domain_providers.h"
#include "server/queue/mail/classify.h"

#define OTHERS "(others)"
#define PROVIDERS_WANTED_MS (5 * MINUTE_MS)

enum {
    SLICE_ROWS = 5000,
    NAMES_LIMIT = 1000,
    SMALL_QUEUE = 20000, /* Up to this many rows, each request gets a fresh count. */
    PATIENCE_MS = 4000,
    PERIOD_MS = 10000,
    FIRST_MS = 1000,
    LOOKUPS_WAIT_MS = 700, /* For those that a count has begun, before it is made again. */
    LOOKUPS_POLL_MS = 20,
    /* The pauses between counts and between slices, as multiples of the time that the last one
     * took, so that counting a large queue does not slow the mail. */
    REST_IF_ASKED = 10,
    REST_UNASKED = 50,
    REST_BETWEEN_SLICES = 9,
};

struct named {
    struct census_entry shown;
    struct index_entry entry;
    char name[];
};

struct backlogs {
    struct index by_name;
    struct named **entries;
    size_t count, room;
};

struct count {
    struct backlogs zones, providers;
    int64_t taken_ms, rows;
    int64_t began_ms, slice_began_ms; /* By elapsed_ms(). */
    int64_t spent_ms;                 /* In the store, without the pauses. */
    bool began_lookups;
    struct buf position;
};

struct waiting {
    loop_fn *done;
    void *arg;
};

static struct {
    const struct queue_context *context;
    struct count *last, *next;
    struct buf waiting; /* Of struct waiting, oldest first. */
    size_t served;      /* How many of those asked before `next` began. */
    bool running, recounting;
    int64_t providers_until_ms, lookups_until_ms; /* By elapsed_ms(). */
    struct timer period, patience, next_slice, recount;
} census;

static void backlogs_add(struct backlogs *backlogs, const char *name, const struct backlog *backlog)
{
    if (backlogs->count >= DOMAIN_PROVIDERS_LIMIT &&
        index_find(&backlogs->by_name, span_of(name)) == NULL)
        name = OTHERS;
    struct named *named = index_find(&backlogs->by_name, span_of(name));
    if (named == NULL) {
        named = xcalloc(1, sizeof *named + strlen(name) + 1);
        named->shown.name = memcpy(named->name, name, strlen(name) + 1);
        index_add(&backlogs->by_name, &named->entry, span_of(named->name), named);
        if (backlogs->count == backlogs->room) {
            backlogs->room = 2 * backlogs->room + 8;
            backlogs->entries =
                xreallocarray(backlogs->entries, backlogs->room, sizeof(struct named *));
        }
        backlogs->entries[backlogs->count++] = named;
    }
    backlog_add(&named->shown.backlog, backlog);
}

static int64_t rows_of(const struct backlog *backlog)
{
    return backlog->queued + backlog->deferred + backlog->held;
}

/* Returns the sum of those that it removes. */
static struct backlog backlogs_cut(struct backlogs *backlogs, size_t kept)
{
    struct backlog sum = { 0 };
    while (backlogs->count > kept) {
        struct named *last = backlogs->entries[--backlogs->count];
        backlog_add(&sum, &last->shown.backlog);
        index_remove(&backlogs->by_name, &last->entry);
        free(last);
    }
    return sum;
}

static int largest_first(const void *left, const void *right)
{
    const struct named *a = *(struct named *const *)left, *b = *(struct named *const *)right;
    int64_t lead = rows_of(&b->shown.backlog) - rows_of(&a->shown.backlog);
    return lead != 0 ? (lead > 0) - (lead < 0) : strcmp(a->name, b->name);
}

static void backlogs_keep_largest(struct backlogs *backlogs)
{
    if (backlogs->count <= NAMES_LIMIT)
        return;
    qsort(backlogs->entries, backlogs->count, sizeof(struct named *), largest_first);
    struct backlog rest = backlogs_cut(backlogs, NAMES_LIMIT);
    backlogs_add(backlogs, OTHERS, &rest);
}

static void backlogs_free(struct backlogs *backlogs)
{
    backlogs_cut(backlogs, 0);
    free(backlogs->entries);
}

static void count_free(struct count **count)
{
    if (*count == NULL)
        return;
    buf_free(&(*count)->position);
    backlogs_free(&(*count)->zones);
    backlogs_free(&(*count)->providers);
    free(*count);
    *count = NULL;
}

const struct census_entry *census_zone_at(size_t index)
{
    const struct count *last = census.last;
    return last != NULL && index < last->zones.count ? &last->zones.entries[index]->shown : NULL;
}

const struct census_entry *census_provider_at(size_t index)
{
    const struct count *last = census.last;
    return last != NULL && index < last->providers.count ? &last->providers.entries[index]->shown
                                                         : NULL;
}

int64_t census_taken_ms(void)
{
    return census.last != NULL ? census.last->taken_ms : 0;
}

static size_t waiting_count(void)
{
    return buf_len(&census.waiting) / sizeof(struct waiting);
}

static void serve(size_t count)
{
    census.served = 0;
    for (; count > 0; count--) {
        struct waiting first;
        memcpy(&first, buf_peek(&census.waiting).ptr, sizeof first);
        buf_consume(&census.waiting, sizeof first);
        first.done(first.arg);
    }
    if (waiting_count() == 0)
        timer_stop(&census.patience);
}

static void serve_all(void *arg)
{
    serve(waiting_count());
}

static void begin(void *arg);
static void count_slice(void *arg);

static void recount_after_lookups(void *arg)
{
    if (!domain_providers_are_looked_up() && elapsed_ms() < census.lookups_until_ms)
        timer_start(&census.recount, LOOKUPS_POLL_MS);
    else
        begin(NULL);
}

static void end(bool complete)
{
    int64_t rest_ms =
        complete && census.next->rows > SMALL_QUEUE ? REST_UNASKED * census.next->spent_ms : 0;
    timer_start(&census.period, rest_ms > PERIOD_MS ? rest_ms : PERIOD_MS);
    count_free(complete ? &census.last : &census.next);
    if (complete) {
        census.last = census.next;
        backlogs_keep_largest(&census.last->zones);
        backlogs_keep_largest(&census.last->providers);
        domain_providers_counted();
    }
    census.next = NULL;
    census.recounting = !census.recounting && complete && census.last->began_lookups &&
                        census.last->rows <= SMALL_QUEUE && waiting_count() > 0;
    if (census.recounting) {
        census.lookups_until_ms = elapsed_ms() + LOOKUPS_WAIT_MS;
        timer_start(&census.recount, LOOKUPS_POLL_MS);
        return;
    }
    serve(complete && census.last->rows <= SMALL_QUEUE ? census.served : waiting_count());
    if (waiting_count() > 0)
        begin(NULL);
}

static void on_slice(void *arg, enum store_result result, struct wire *reply)
{
    struct count *count = census.next;
    int64_t took_ms = elapsed_ms() - count->slice_began_ms;
    count->spent_ms += took_ms;
    buf_clear(&count->position);
    buf_append(&count->position, wire_span(reply));
    bool was_idle = domain_providers_are_looked_up(), unknown = false;
    enum provider_need need =
        elapsed_ms() < census.providers_until_ms ? PROVIDER_SOON : PROVIDER_IF_KNOWN;
    for (struct tally tally; tally_next(reply, &tally);) {
        const char *provider = classify_relay(tally.flow);
        if (provider == NULL)
            provider = domain_provider(tally.zone, tally.domain, need);
        unknown |= strcmp(provider, UNKNOWN_PROVIDER) == 0;
        backlogs_add(&count->zones, tally.zone, &tally.backlog);
        backlogs_add(&count->providers, provider, &tally.backlog);
        count->rows += rows_of(&tally.backlog);
    }
    count->began_lookups |= unknown && was_idle && !domain_providers_are_looked_up();
    if (result != STORE_MORE)
        end(result == STORE_DONE);
    else if (count->rows > SMALL_QUEUE && waiting_count() == 0)
        timer_start(&census.next_slice,
                    REST_BETWEEN_SLICES * (took_ms < SECOND_MS ? took_ms : SECOND_MS));
    else
        count_slice(NULL);
}

static bool has_table_of_relays(const struct config *config)
{
    for (size_t i = 0; i < config->routable_zone_count; i++)
        if (config->zones[i].relay_count > 0)
            return true;
    return false;
}

static void count_slice(void *arg)
{
    struct store_op op = { .kind = STORE_TALLY,
                           .tally = { .from = buf_peek(&census.next->position),
                                      .now_ms = context_now_ms(census.context),
                                      .limit = SLICE_ROWS,
                                      .by_flow = has_table_of_relays(census.context->config) } };
    census.next->slice_began_ms = elapsed_ms();
    store_client_submit(census.context->reader, &op, REQUEST_OPTIONAL, on_slice, &census);
}

static void begin(void *arg)
{
    if (!census.context->opened)
        timer_start(&census.period, FIRST_MS);
    if (!census.context->opened || census.next != NULL || timer_running(&census.recount))
        return;
    census.next = xcalloc(1, sizeof *census.next);
    census.next->taken_ms = context_now_ms(census.context);
    census.next->began_ms = elapsed_ms();
    census.served = waiting_count();
    for (size_t i = 0; i < census.context->config->routable_zone_count; i++)
        backlogs_add(&census.next->zones, census.context->config->zones[i].name,
                     &(struct backlog){ 0 });
    count_slice(NULL);
}

void census_refresh(loop_fn *done, void *arg)
{
    const struct count *last = census.last;
    if (!census.running || !census.context->opened ||
        store_client_failing(census.context->reader)) {
        done(arg);
    } else if (last != NULL && last->rows > SMALL_QUEUE) {
        if (elapsed_ms() - last->began_ms > (REST_IF_ASKED + 1) * last->spent_ms)
            begin(NULL);
        done(arg);
    } else {
        struct waiting waiting = { done, arg };
        buf_append(&census.waiting, KEY_OF(waiting));
        if (!timer_running(&census.patience))
            timer_start(&census.patience, PATIENCE_MS);
        begin(NULL);
    }
}

void census_want_providers(void)
{
    census.providers_until_ms = elapsed_ms() + PROVIDERS_WANTED_MS;
}

void census_start(const struct queue_context *context)
{
    census.context = context;
    census.running = true;
    timer_init(&census.period, begin, NULL);
    timer_init(&census.patience, serve_all, NULL);
    timer_init(&census.next_slice, count_slice, NULL);
    timer_init(&census.recount, recount_after_lookups, NULL);
    domain_providers_start(context);
    timer_start(&census.period, FIRST_MS);
}

void census_stop(void)
{
    census.running = false;
    timer_stop(&census.period);
    timer_stop(&census.next_slice);
    timer_stop(&census.recount);
    domain_providers_stop();
    store_client_cancel(census.context->reader, &census);
    count_free(&census.next);
    serve_all(NULL);
}
