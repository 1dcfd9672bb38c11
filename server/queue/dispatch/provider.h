/* server/queue/dispatch/provider.h - what the settings say about a domain's MX hosts. Domains with
 * the same hosts have one provider, as have all whose hosts match an entry of `providers`. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_PROVIDER_H
#define GODWIT_SERVER_QUEUE_DISPATCH_PROVIDER_H

#include "server/config/config.h"

/* Points into the settings or the hosts. */
struct provider_match {
    const char *name;
    const struct shaping_config *limits;
};

/* The hosts are sorted and joined by spaces. The zone may be NULL. */
struct provider_match provider_of(const struct config *config, const struct zone_config *zone,
                                  const char *hosts);
/* The most connections that a site's window may grow to, for mail to that domain. */
int64_t provider_widest_window(const struct zone_config *zone,
                               const struct provider_match *provider,
                               const struct domain_config *domain);
/* Deliveries at once to that domain, or 0 for any number. The zone may be NULL. */
int64_t provider_most_attempts(const struct zone_config *zone, const struct domain_config *domain);

#endif
