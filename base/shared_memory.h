/* base/shared_memory.h - memory that one process makes, and others map by a descriptor. */
#ifndef GODWIT_BASE_SHARED_MEMORY_H
#define GODWIT_BASE_SHARED_MEMORY_H

#include "base/span.h"

/* Begins with `start`, and is zero after that. Returns the descriptor, or -1 with errno. */
int shared_memory_new(const char *name, struct span start, size_t size);
/* Another descriptor, by which it cannot be changed; or -1 with errno. */
int shared_memory_read_only(int fd);
/* Writable if the descriptor is, which it closes. Returns NULL with errno on failure. */
void *shared_memory_map(int fd, size_t size);

#endif
