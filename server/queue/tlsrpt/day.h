/* server/queue/tlsrpt/day.h - the record that all nodes keep of one domain's TLS sessions on one
 * day, in UTC. Its value is a JSON object. Keys sort by the day. */
#ifndef GODWIT_SERVER_QUEUE_TLSRPT_DAY_H
#define GODWIT_SERVER_QUEUE_TLSRPT_DAY_H

#include "base/clock.h"
#include "base/json.h"
#include "server/net/resolver.h"

#define DAY_SHELF "tls-reports"
#define DAY_TALLY "policies" /* As in proto/tlsrpt/tally.h. */
#define DAY_KEEP_MS (4 * DAY_MS)

char *day_key(int64_t time_ms, const char *domain); /* The caller frees it. */
/* *domain points into the key. False if that is no such key. */
bool day_read_key(const char *key, int64_t *start_ms, const char **domain);

/* Looks up where the domain wants its reports, as resolver_find() would. */
void day_find_destinations(const char *domain, struct lookup **handle, lookup_fn *done, void *arg);
/* From that answer, as in proto/tlsrpt/record.h. It is empty if no report is wanted. */
json_t *day_destinations(const struct dns_answer *answer);

#endif
