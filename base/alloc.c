#include "base/alloc.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void alloc_favour_speed(void)
{
#ifdef M_TRIM_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
#endif
}

void alloc_give_back(void)
{
#ifdef M_TRIM_THRESHOLD
    malloc_trim(0);
#endif
}

void *must_allocate(void *memory)
{
    if (memory == NULL) {
        fputs("error godwit: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return must_allocate(malloc(size > 0 ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return must_allocate(calloc(count > 0 ? count : 1, size));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return must_allocate(reallocarray(old, count > 0 ? count : 1, size));
}

char *xstrdup(const char *text)
{
    return must_allocate(strdup(text));
}

char *xasprintf(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return must_allocate(length < 0 ? NULL : text);
}
