/* server/queue/dispatch/domain_providers.h - the provider of each domain that has mail waiting, for
 * operators. The scheduler forgets a domain while all of its mail is deferred. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_DOMAIN_PROVIDERS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_DOMAIN_PROVIDERS_H

#define UNKNOWN_PROVIDER "(not looked up)"

void domain_provider_note(const char *domain, const char *provider); /* Copies both. */
/* As far as memory tells, without a look-up; else UNKNOWN_PROVIDER. Valid for this turn. */
const char *domain_provider(const char *zone, const char *domain);
/* Says that every domain in the queue has been asked for once more, so that the rest can go. */
void domain_providers_counted(void);

#endif
