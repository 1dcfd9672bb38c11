/* base/library.h - a shared library that is loaded only by the processes that use it. Every child
 * is executed afresh, and would otherwise pay for starting each library and all that it needs.
 *
 * A header lists the library's functions as macros, so callers write them as usual. With no call
 * left, the linker drops the library. A function that is not listed brings it back. */
#ifndef GODWIT_BASE_LIBRARY_H
#define GODWIT_BASE_LIBRARY_H

#include "base/buf.h"

/* Blocks for some milliseconds, and needs a descriptor and the right to read the file. So a process
 * calls it as it starts, although the first use would too. On failure appends a line to error. */
bool library_load(const char *soname, struct buf *error);

#define LIBRARY_FUNCTION(soname, name)                                                             \
    ((__typeof__(&(name)))__extension__({                                                          \
        static void *found;                                                                        \
        library_symbol(soname, #name, &found);                                                     \
    }))

/* For that macro. Remembers the address in *found, and ends the process if there is none. */
void *library_symbol(const char *soname, const char *name, void **found);

#endif
