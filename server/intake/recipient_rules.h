/* server/intake/recipient_rules.h - whom a message goes to under `rules`, once hooks and milters
 * have settled its recipients: `recipients`, then `aliases`, then `blindCopy` or `redirect`. */
#ifndef GODWIT_SERVER_INTAKE_RECIPIENT_RULES_H
#define GODWIT_SERVER_INTAKE_RECIPIENT_RULES_H

#include "base/json.h"
#include "server/config/config.h"

/* The caller owns both of the JSON values. */
struct ruled_recipients {
    json_t *addresses;  /* An array, with each once in any case. Blind copies come last. */
    json_t *row_fields; /* By address. */
    size_t blind_count;
};

/* Rewrites the envelope's `to`, which shows neither blind copies nor the redirection, and names
 * redirected recipients in the header. row_fields is by address too. */
struct ruled_recipients recipient_rules_apply(const struct config *config, bool is_own_mail,
                                              json_t *envelope, const json_t *row_fields,
                                              struct buf *header);
json_t *blind_copy_fields(void); /* For its row; a new object. */

#endif
