/* proto/date.h - reads a Date field (RFC 5322 3.3 and 4.3). Programs also write ISO 8601 and
 * ctime() there, and those count as dates too. A missing or unknown zone is UTC. */
#ifndef GODWIT_PROTO_DATE_H
#define GODWIT_PROTO_DATE_H

#include "base/span.h"

bool date_parse(struct span text, int64_t *unix_ms);
/* Whether a text that date_parse() reads is also written as RFC 5322 has it. */
bool date_is_well_formed(struct span text);

#endif
