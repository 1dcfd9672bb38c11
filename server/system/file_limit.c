#include "server/system/file_limit.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"

enum { FEWEST_SPARE = 16, MOST_SPARE = 1024 };

static int64_t file_limit_connections(void)
{
    int64_t limit = getdtablesize(), quarter = limit / 4;
    int64_t spare = quarter < FEWEST_SPARE ? FEWEST_SPARE : quarter;
    int64_t room = limit - (spare < MOST_SPARE ? spare : MOST_SPARE);
    return room > 1 ? room : 1;
}

int64_t file_limit_fit(int64_t wanted, const char *kind, const char *name, const char *units)
{
    int64_t room = file_limit_connections();
    if (room >= wanted)
        return wanted;
    log_info("%s %s takes %" PRId64 " %s in each process, as it may open only %d files", kind, name,
             room, units, getdtablesize());
    return room;
}
