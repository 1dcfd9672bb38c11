#include "server/queue/tenant/usage/quota.h"

#include "base/alloc.h"

static int64_t slice_number(const struct quota *quota, int64_t time_ms)
{
    return time_ms / (quota->period_ms / QUOTA_SLICES);
}

static struct quota_slice *slice_at(struct quota *quota, int64_t time_ms)
{
    return &quota->slices[(uint64_t)slice_number(quota, time_ms) % COUNT_OF(quota->slices)];
}

/* A slice from the far future was written by a clock that has since been put right. */
static int64_t counted_in(const struct quota *quota, const struct quota_slice *slice,
                          int64_t now_ms)
{
    return llabs(now_ms - slice->last_ms) < quota->period_ms ? slice->count : 0;
}

int64_t quota_used(const struct quota *quota, int64_t now_ms)
{
    int64_t used = 0;
    for (size_t i = 0; i < COUNT_OF(quota->slices); i++)
        used += counted_in(quota, &quota->slices[i], now_ms);
    return used;
}

int64_t quota_wait_ms(const struct quota *quota, int64_t limit, int64_t count, int64_t now_ms)
{
    if (limit < 0 || quota_used(quota, now_ms) + count <= limit)
        return 0;
    int64_t wait_ms = quota->period_ms;
    for (size_t i = 0; i < COUNT_OF(quota->slices); i++) {
        int64_t free_ms = quota->slices[i].last_ms + quota->period_ms;
        if (free_ms > now_ms && quota_used(quota, free_ms) + count <= limit)
            wait_ms = lesser(wait_ms, free_ms - now_ms);
    }
    return wait_ms;
}

void quota_take(struct quota *quota, int64_t count, int64_t now_ms)
{
    struct quota_slice *slice = slice_at(quota, now_ms);
    if (count == 0)
        return;
    int64_t kept = counted_in(quota, slice, now_ms);
    *slice =
        (struct quota_slice){ kept > 0 ? greater(slice->last_ms, now_ms) : now_ms, kept + count };
}

void quota_give_back(struct quota *quota, int64_t count, int64_t taken_ms)
{
    struct quota_slice *slice = slice_at(quota, taken_ms);
    if (slice_number(quota, slice->last_ms) == slice_number(quota, taken_ms))
        slice->count = greater(slice->count - count, 0);
}

json_t *quota_to_json(const struct quota *quota, int64_t now_ms)
{
    json_t *slices = json_array();
    for (const struct quota_slice *each = quota->slices; each <= quota->slices + QUOTA_SLICES;
         each++)
        if (counted_in(quota, each, now_ms) > 0)
            json_array_append_new(
                slices, json_pack("[II]", (json_int_t)each->last_ms, (json_int_t)each->count));
    return slices;
}

struct quota quota_from_json(const json_t *slices, int64_t period_ms)
{
    struct quota quota = { .period_ms = period_ms };
    size_t i;
    const json_t *slice;
    json_array_foreach (slices, i, slice)
        quota_take(&quota, json_integer_value(json_array_get(slice, 1)),
                   json_integer_value(json_array_get(slice, 0)));
    return quota;
}
