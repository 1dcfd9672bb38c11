#include "server/queue/dispatch/turns.h"

#include <string.h>

#include "server/queue/dispatch/schedule.h"

enum {
    SEATS = 256,          /* And one for each of the zone's connections. */
    BENCH_LIMIT = 100000, /* For a zone. A flow that finds it full is left to discovery. */
};

struct benched {
    struct index_entry entry;
    STAILQ_ENTRY(benched) link;
    struct party *party;
    char key[]; /* The domain and the flow's name, each with its NUL. */
};

struct party {
    struct index_entry entry;
    struct zone *zone;
    enum flow_class class;
    TAILQ_ENTRY(party) turn;
    bool in_order;
    const struct flow *held_by;
    TAILQ_HEAD(, flow) line;
    STAILQ_HEAD(, benched) bench;
    size_t seated, standing; /* The first includes the second. */
    bool filling;
    char provider[];
};

void turns_init(struct turns *turns)
{
    for (int i = 0; i < FLOW_CLASSES; i++)
        TAILQ_INIT(&turns->order[i]);
}

static struct party *party_get(struct zone *zone, enum flow_class class, const char *provider)
{
    struct span key = span_of(provider);
    struct party *party = index_find(&zone->turns.parties[class], key);
    if (party != NULL)
        return party;
    party = xcalloc(1, sizeof *party + key.len + 1);
    memcpy(party->provider, provider, key.len + 1);
    party->zone = zone;
    party->class = class;
    TAILQ_INIT(&party->line);
    STAILQ_INIT(&party->bench);
    index_add(&zone->turns.parties[class], &party->entry, span_of(party->provider), party);
    return party;
}

static bool has_free_seat(const struct party *party)
{
    const struct zone *zone = party->zone;
    return party->seated - party->standing <
           (zone->flow_count < MOST_FLOWS / 2 ? SEATS + zone->senders.capacity : 1);
}

/* Valid until the next call. */
static struct span bench_key(const char *domain, const char *name)
{
    static struct buf key;
    buf_clear(&key);
    buf_append(&key, (struct span){ domain, strlen(domain) + 1 });
    buf_append(&key, (struct span){ name, strlen(name) + 1 });
    return buf_peek(&key);
}

bool turns_is_benched(const struct zone *zone, const char *domain, const char *name)
{
    return zone->turns.bench_length > 0 &&
           index_find(&zone->turns.benched, bench_key(domain, name)) != NULL;
}

static void bench(struct party *party, const struct flow *flow)
{
    struct turns *turns = &party->zone->turns;
    struct span key = bench_key(flow->destination->domain, flow->name);
    if (turns->bench_length >= BENCH_LIMIT || index_find(&turns->benched, key) != NULL)
        return;
    struct benched *benched = xmalloc(sizeof *benched + key.len);
    benched->party = party;
    memcpy(benched->key, key.ptr, key.len);
    index_add(&turns->benched, &benched->entry, (struct span){ benched->key, key.len }, benched);
    STAILQ_INSERT_TAIL(&party->bench, benched, link);
    turns->bench_length++;
}

/* The caller frees it. */
static struct benched *take_from_bench(struct party *party)
{
    struct benched *first = STAILQ_FIRST(&party->bench);
    STAILQ_REMOVE_HEAD(&party->bench, link);
    index_remove(&party->zone->turns.benched, &first->entry);
    party->zone->turns.bench_length--;
    return first;
}

void turns_clear_benches(struct zone *zone)
{
    for (const struct benched *any; (any = index_any(&zone->turns.benched)) != NULL;)
        free(take_from_bench(any->party));
}

static void sit(struct flow *flow, struct party *party)
{
    flow->party = party;
    party->seated++;
    party->zone->turns.seated++;
}

static void fill_seats(struct party *party)
{
    party->filling = true;
    while (!STAILQ_EMPTY(&party->bench) && has_free_seat(party)) {
        struct benched *next = take_from_bench(party);
        struct flow *flow = flow_get(party->zone, next->key, next->key + strlen(next->key) + 1);
        free(next);
        if (flow->party == NULL)
            sit(flow, party);
        flow->patient = true;
        flow_note_due(flow);
    }
    party->filling = false;
}

static void stop_standing(struct flow *flow)
{
    flow->party->standing -= flow->standing;
    flow->standing = false;
}

void turns_stand(struct flow *flow)
{
    struct party *party = flow->party;
    if (party == NULL || flow->standing)
        return;
    flow->standing = true;
    party->standing++;
    fill_seats(party);
}

void turns_unseat(struct flow *flow, bool again)
{
    struct party *party = flow->party;
    if (party == NULL)
        return;
    turns_leave(flow);
    stop_standing(flow);
    flow->party = NULL;
    party->seated--;
    party->zone->turns.seated--;
    if (again)
        bench(party, flow);
    if (party->filling)
        return;
    fill_seats(party);
    if (party->seated == 0) {
        index_remove(&party->zone->turns.parties[party->class], &party->entry);
        free(party);
    }
}

bool turns_seat(struct flow *flow, const char *provider, bool must)
{
    if (flow->party != NULL && strcmp(flow->party->provider, provider) == 0)
        return true;
    turns_unseat(flow, false);
    struct party *party = party_get(flow->destination->zone, flow->class, provider);
    if (must || has_free_seat(party))
        sit(flow, party);
    else
        bench(party, flow);
    return flow->party != NULL;
}

size_t turns_party_size(const struct flow *flow)
{
    return flow->party != NULL ? flow->party->seated : 1;
}

bool turns_seat_is_wanted(const struct flow *flow)
{
    return flow->party != NULL && !STAILQ_EMPTY(&flow->party->bench);
}

struct flow *turns_next(const struct zone *zone, enum flow_class class)
{
    const struct party *party = TAILQ_FIRST(&zone->turns.order[class]);
    return party != NULL ? TAILQ_FIRST(&party->line) : NULL;
}

static void leave_order(struct party *party)
{
    if (!party->in_order)
        return;
    TAILQ_REMOVE(&party->zone->turns.order[party->class], party, turn);
    party->zone->turns.parties_in_order--;
    party->in_order = false;
}

static void update_order(struct party *party, bool first)
{
    struct turns *turns = &party->zone->turns;
    if (TAILQ_EMPTY(&party->line) || party->held_by != NULL) {
        leave_order(party);
        return;
    }
    if (party->in_order)
        return;
    if (first)
        TAILQ_INSERT_HEAD(&turns->order[party->class], party, turn);
    else
        TAILQ_INSERT_TAIL(&turns->order[party->class], party, turn);
    turns->parties_in_order++;
    party->in_order = true;
    schedule_wake(party->zone);
}

void turns_join(struct flow *flow, bool first)
{
    struct party *party = flow->party;
    if (flow->has_turn)
        return;
    if (first)
        TAILQ_INSERT_HEAD(&party->line, flow, turn);
    else
        TAILQ_INSERT_TAIL(&party->line, flow, turn);
    flow->has_turn = true;
    stop_standing(flow);
    if (party->held_by == flow)
        party->held_by = NULL;
    update_order(party, first);
}

void turns_leave(struct flow *flow)
{
    struct party *party = flow->party;
    if (party == NULL)
        return;
    if (flow->has_turn)
        TAILQ_REMOVE(&party->line, flow, turn);
    flow->has_turn = false;
    if (party->held_by == flow)
        party->held_by = NULL;
    update_order(party, false);
}

void turns_hold_party(struct flow *flow)
{
    flow->party->held_by = flow;
    leave_order(flow->party);
}

void turns_use(struct flow *flow)
{
    leave_order(flow->party);
    turns_leave(flow);
}
