/* server/intake/header_rules.h - what `rules` does to a header and to the envelope's sender. */
#ifndef GODWIT_SERVER_INTAKE_HEADER_RULES_H
#define GODWIT_SERVER_INTAKE_HEADER_RULES_H

#include "base/json.h"
#include "server/config/policy/mail_rules.h"

/* Rewrites addresses, and removes and adds fields. All other bytes stay. Fields that are removed
 * or replaced are appended to *removed. `senders` says which patterns apply to the sender. */
void header_rules_apply(const struct config *config, enum map_patterns senders, json_t *envelope,
                        struct buf *header, struct buf *removed);

#endif
