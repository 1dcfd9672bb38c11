#include "server/auth/penalties.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/shared_memory.h"

enum { SLOT_BITS = 16, FREE_FAILURES = 5, LONGEST_WAIT = 10 /* In delays. */ };

/* Addresses that share a slot share its debt, so no flood of addresses can push a debt out. */
struct penalties {
    struct weights {
        int64_t delay_ms;
        uint64_t multiplier; /* Secret, so that nobody can aim for another's slot. */
    } weights;
    _Atomic int64_t paid_off_ms[1 << SLOT_BITS];
};

static struct weights weights_new(int64_t delay_ms)
{
    struct weights weights = { .delay_ms = delay_ms };
    random_bytes(&weights.multiplier, sizeof weights.multiplier);
    weights.multiplier |= 1;
    return weights;
}

struct penalties *penalties_new(int64_t delay_ms)
{
    struct penalties *penalties =
        mmap(NULL, sizeof *penalties, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must_allocate(penalties != MAP_FAILED ? penalties : NULL);
    penalties->weights = weights_new(delay_ms);
    return penalties;
}

int penalties_share(int64_t delay_ms)
{
    struct weights weights = weights_new(delay_ms);
    return shared_memory_new("penalties", (struct span){ (const char *)&weights, sizeof weights },
                             sizeof(struct penalties));
}

struct penalties *penalties_join(int fd)
{
    return shared_memory_map(fd, sizeof(struct penalties));
}

void penalties_free(struct penalties **handle)
{
    if (*handle != NULL)
        munmap(*handle, sizeof **handle);
    *handle = NULL;
}

static size_t slot_of(const struct penalties *penalties, const struct endpoint *client)
{
    uint64_t key;
    if (client->any.sa_family == AF_INET6)
        memcpy(&key, &client->v6.sin6_addr, sizeof key);
    else
        key = ~(uint64_t)client->v4.sin_addr.s_addr;
    return (size_t)(key * penalties->weights.multiplier >> (64 - SLOT_BITS));
}

int64_t penalty_ms(const struct penalties *penalties, const struct endpoint *client)
{
    int64_t debt = penalties->paid_off_ms[slot_of(penalties, client)] - elapsed_ms();
    int64_t wait = debt - (FREE_FAILURES - 1) * penalties->weights.delay_ms;
    if (wait > LONGEST_WAIT * penalties->weights.delay_ms)
        return PENALTY_BARRED;
    return wait > 0 ? wait : 0;
}

void penalty_add(struct penalties *penalties, const struct endpoint *client)
{
    if (penalty_ms(penalties, client) == PENALTY_BARRED)
        return;
    _Atomic int64_t *slot = &penalties->paid_off_ms[slot_of(penalties, client)];
    int64_t now = elapsed_ms(), seen = *slot, raised;
    do
        raised = (seen > now ? seen : now) + penalties->weights.delay_ms;
    while (!atomic_compare_exchange_weak(slot, &seen, raised));
}
