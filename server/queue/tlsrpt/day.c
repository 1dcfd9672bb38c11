#include "server/queue/tlsrpt/day.h"

#include <inttypes.h>

#include "proto/sts.h"
#include "proto/tlsrpt/record.h"
#include "server/net/services.h"

enum { DAY_LIMIT = 1000000 };

char *day_key(int64_t time_ms, const char *domain)
{
    return xasprintf("%06" PRId64 " %s", time_ms / DAY_MS, domain);
}

bool day_read_key(const char *key, int64_t *start_ms, const char **domain)
{
    struct span rest = span_of(key);
    uint64_t day;
    if (!span_to_u64(span_cut(&rest, ' '), &day) || day >= DAY_LIMIT || !sts_is_domain(rest))
        return false;
    *start_ms = (int64_t)day * DAY_MS;
    *domain = rest.ptr;
    return true;
}

void day_find_destinations(const char *domain, struct lookup **handle, lookup_fn *done, void *arg)
{
    char *name = xasprintf("_smtp._tls.%s", domain);
    resolver_find(services_resolver(), handle, DNS_TXT, name, done, arg);
    free(name);
}

/* Several records count as none (RFC 8460 3). */
json_t *day_destinations(const struct dns_answer *answer)
{
    struct span found = { 0 };
    size_t count = 0;
    for (size_t i = 0; i < answer->count; i++)
        if (tlsrpt_is_record(buf_peek(&answer->records[i].data))) {
            found = buf_peek(&answer->records[i].data);
            count++;
        }
    return count == 1 ? tlsrpt_destinations(found) : json_array();
}
