/* base/alloc.h - allocation that cannot fail: running out of memory ends the process, and the
 * master starts another. The caller owns every result and releases it with free(). */
#ifndef GODWIT_BASE_ALLOC_H
#define GODWIT_BASE_ALLOC_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define NEVER_NULL __attribute__((returns_nonnull))

static inline int64_t lesser(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t greater(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

NEVER_NULL void *xmalloc(size_t size);
NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xreallocarray(void *old, size_t count, size_t size);
NEVER_NULL char *xstrdup(const char *text);
NEVER_NULL char *xasprintf(const char *format, ...) PRINTF_LIKE(1);

/* For a process that moves mail: keeps freed chunk buffers instead of faulting in new ones. */
void alloc_favour_speed(void);
void alloc_give_back(void); /* Returns freed memory to the system. It takes a millisecond or so. */

/* For libraries that allocate: ends the process if they returned NULL. */
NEVER_NULL void *must_allocate(void *memory);

#endif
