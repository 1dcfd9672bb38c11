#include "server/queue/dispatch/crowding.h"

#include <string.h>
#include <zlib.h>

#include "server/queue/dispatch/schedule.h"

enum {
    STALL_MS = 300,
    SPARE_DIVISOR = 5, /* A fifth more at each stall, up to as many again. */
};

struct share {
    struct index_entry entry;
    LIST_ENTRY(share) link;
    size_t attempts;
    char provider[];
};

static bool is_large(const struct zone *zone, const struct share *share)
{
    return share->attempts > 1 && 4 * share->attempts >= zone->senders.capacity;
}

static bool has_large_share(const struct zone *zone)
{
    const struct share *share;
    LIST_FOREACH (share, &zone->crowding.all, link)
        if (is_large(zone, share))
            return true;
    return false;
}

static void on_stall(void *arg)
{
    struct zone *zone = arg;
    struct sender_pool *pool = &zone->senders;
    if (pool->spare < pool->capacity && zone->crowding.attempts >= pool->capacity + pool->spare &&
        (pool->capacity >= SPARE_DIVISOR || has_large_share(zone))) {
        pool->spare += (pool->capacity + SPARE_DIVISOR - 1) / SPARE_DIVISOR;
        pool->spare = pool->spare < pool->capacity ? pool->spare : pool->capacity;
        schedule_wake(zone);
    }
}

void crowding_init(struct zone *zone)
{
    wait_list_init(&zone->crowding.waiting);
    timer_init(&zone->crowding.stall, on_stall, zone);
}

static uint32_t hash_of(const char *provider)
{
    return (uint32_t)crc32_z(0, (const unsigned char *)provider, strlen(provider));
}

bool crowding_admits(struct zone *zone, const char *provider)
{
    const struct crowding *crowding = &zone->crowding;
    const struct share *share = index_find(&crowding->shares, span_of(provider));
    if (crowding->attempts < zone->senders.capacity || share == NULL)
        return true;
    uint32_t hash = hash_of(provider);
    return crowding->lively[hash % COUNT_OF(crowding->lively)] == hash && !is_large(zone, share);
}

/* A zone in which slow attempts do end is only busy, and goes back to its own number. */
void crowding_note_ended(struct zone *zone, const struct share *share, bool delivered,
                         int64_t took_ms)
{
    if (share == NULL || zone->senders.spare == 0)
        return;
    uint32_t hash = hash_of(share->provider);
    if (delivered)
        zone->crowding.lively[hash % COUNT_OF(zone->crowding.lively)] = hash;
    if (took_ms >= STALL_MS && !has_large_share(zone)) {
        zone->senders.spare--;
        timer_start(&zone->crowding.stall, STALL_MS);
    }
}

struct share *crowding_enter(struct zone *zone, const char *provider)
{
    struct crowding *crowding = &zone->crowding;
    struct share *share = index_find(&crowding->shares, span_of(provider));
    if (share == NULL) {
        share = xcalloc(1, sizeof *share + strlen(provider) + 1);
        memcpy(share->provider, provider, strlen(provider) + 1);
        index_add(&crowding->shares, &share->entry, span_of(share->provider), share);
        LIST_INSERT_HEAD(&crowding->all, share, link);
    }
    share->attempts++;
    if (++crowding->attempts >= zone->senders.capacity)
        timer_start(&crowding->stall, STALL_MS);
    return share;
}

void crowding_leave(struct zone *zone, struct share **handle)
{
    struct crowding *crowding = &zone->crowding;
    struct share *share = *handle;
    if (share == NULL)
        return;
    *handle = NULL;
    if (--share->attempts == 0) {
        index_remove(&crowding->shares, &share->entry);
        LIST_REMOVE(share, link);
        free(share);
    }
    if (--crowding->attempts < zone->senders.capacity) {
        timer_stop(&crowding->stall);
        zone->senders.spare = 0;
    }
    wait_list_wake(&crowding->waiting, 0);
}
