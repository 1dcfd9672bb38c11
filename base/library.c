#include "base/library.h"

#include <dlfcn.h>

#include "base/log.h"

bool library_load(const char *soname, struct buf *error)
{
    if (dlopen(soname, RTLD_LAZY) != NULL)
        return true;
    buf_printf(error, "cannot load a library: %s\n", dlerror());
    return false;
}

void *library_symbol(const char *soname, const char *name, void **found)
{
    if (*found != NULL)
        return *found;
    void *library = dlopen(soname, RTLD_LAZY);
    if (library != NULL && (*found = dlsym(library, name)) != NULL)
        return *found;
    log_error("cannot load a library: %s", dlerror());
    log_flush();
    _Exit(EXIT_FAILURE);
}
