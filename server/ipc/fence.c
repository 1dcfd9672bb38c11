#include "server/ipc/fence.h"

#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>

#include "base/clock.h"

static _Atomic int64_t unshared = FENCE_FOREVER;
static _Atomic int64_t *until = &unshared;

bool fence_share(void)
{
    void *shared =
        mmap(NULL, sizeof *until, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return false;
    until = shared;
    fence_set(FENCE_FOREVER);
    return true;
}

void fence_set(int64_t until_ms)
{
    atomic_store(until, until_ms);
}

bool fence_allows_delivery(void)
{
    int64_t until_ms = atomic_load(until);
    return until_ms == FENCE_FOREVER || elapsed_ms() < until_ms;
}
