#include "server/ipc/fence.h"

#include <stdatomic.h>
#include <stddef.h>

#include "base/clock.h"
#include "base/shared_memory.h"

static _Atomic int64_t unshared = FENCE_FOREVER;
static _Atomic int64_t *until = &unshared;
static int writable_fd = -1, read_only_fd = -1;

bool fence_share(void)
{
    const int64_t start = FENCE_FOREVER;
    writable_fd = shared_memory_new("fence", (struct span){ (const char *)&start, sizeof start },
                                    sizeof start);
    if (writable_fd >= 0)
        read_only_fd = shared_memory_read_only(writable_fd);
    return read_only_fd >= 0;
}

int fence_fd(bool writable)
{
    return writable ? writable_fd : read_only_fd;
}

bool fence_join(int fd)
{
    void *shared = shared_memory_map(fd, sizeof *until);
    if (shared != NULL)
        until = shared;
    return shared != NULL;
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
