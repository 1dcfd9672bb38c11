/* proto/period.h - a day, a minute or a finer time as ISO 8601 has it, such as 2027-01-31,
 * "2027-01-31 14:05" or 2027-01-31T14:05:09+01:00. Without a zone it is UTC. */
#ifndef GODWIT_PROTO_PERIOD_H
#define GODWIT_PROTO_PERIOD_H

#include "base/span.h"

/* Gives the first and the last millisecond of what the text names. */
bool period_parse(struct span text, int64_t *first_ms, int64_t *last_ms);

#endif
