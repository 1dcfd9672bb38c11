/* server/queue/dispatch/domain_providers.h - the provider of each domain that has mail waiting, for
 * operators. The scheduler forgets a domain while all of its mail is deferred, and never meets most
 * that other nodes send to. So this looks domains up itself, but only when it is asked to. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_DOMAIN_PROVIDERS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_DOMAIN_PROVIDERS_H

#include "server/queue/client/context.h"

#define UNKNOWN_PROVIDER "(not looked up)"
#define OWN_HOSTS "(hosts named by rows)"
enum { DOMAIN_PROVIDERS_LIMIT = 200000 };

enum provider_need {
    PROVIDER_IF_KNOWN, /* Nothing is looked up. */
    PROVIDER_SOON,     /* It is looked up for next time, if there is room to remember it. */
    PROVIDER_CURRENT,  /* It is looked up first, and an old answer does not count. */
};

/* UNKNOWN_PROVIDER if it is not known, or if this node's settings lack the zone. For
 * PROVIDER_CURRENT, NULL until the look-up has ended. Valid until the next call. */
const char *domain_provider(const char *zone, const char *domain, enum provider_need need);
/* Likewise, but the message or the row may name other hosts or a relay. */
const char *row_provider(const struct found_row *found, enum provider_need need);
/* Where one attempt went. Other mail may go elsewhere, so this only stands in for a look-up. */
void domain_provider_note(const char *domain, const char *provider);
bool domain_providers_are_looked_up(void); /* No look-up waits or is under way. */
/* Says that every domain in the queue has been asked for once more, so that the rest can go. */
void domain_providers_counted(void);

void domain_providers_start(const struct queue_context *queue);
void domain_providers_stop(void);

#endif
