/* server/config/relays.h - a zone's relays: the form of their hosts, and which of them a message
 * goes through. The queue and the senders both choose by the stored envelope, and so they agree. */
#ifndef GODWIT_SERVER_CONFIG_RELAYS_H
#define GODWIT_SERVER_CONFIG_RELAYS_H

#include "server/config/config.h"
#include "storage/envelope.h"

#define RELAY_LABEL_PREFIX "relays."
enum { RELAY_LABEL_SIZE = 80 };

/* Reads HOST, HOST:PORT, [HOST] or [HOST]:PORT. *port is 0 if there is none. */
bool relay_host_parse(const char *text, struct span *name, uint16_t *port);

/* The entry of the zone's `relays` that takes this mail, or NULL. The zone may be NULL. */
const struct relay_config *relays_choose(const struct zone_config *zone,
                                         const struct envelope *envelope);
/* Whether the zone names that port for a relay, for MX hosts or for a token endpoint. */
bool relays_use_port(const struct zone_config *zone, int64_t port);

int relay_choice_compare(const void *left, const void *right); /* The order of zone->choices. */

#endif
