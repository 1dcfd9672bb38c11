/* server/intake/routing.h - chooses each recipient's sending zone. The first rule that matches
 * wins, and within a rule the first zone of the configuration:
 *     a zone asked for by name, or else routingHeaders; senderDomains; recipientDomains;
 *     originAddresses, where a narrower network comes first; queue.defaultZone. */
#ifndef GODWIT_SERVER_INTAKE_ROUTING_H
#define GODWIT_SERVER_INTAKE_ROUTING_H

#include "server/config/config.h"
#include "storage/envelope.h"

/* What the rules say of a message as a whole. Names belong to the config. */
struct zone_choice {
    const char *chosen;    /* By name or by a header field, or NULL. */
    const char *by_sender; /* Or NULL. */
    const char *fallback;
};

const char *route_zone_named(const struct config *config, const char *name); /* Or NULL. */
/* envelope->sending_zone counts only if that zone runs. */
struct zone_choice route_message(const struct config *config, const struct envelope *envelope,
                                 struct span header);
const char *route_recipient(const struct config *config, const struct zone_choice *route,
                            struct span domain);

#endif
