/* server/queue/tenant/verifier.h - looks for the DNS records of tenants' domains, and stores what
 * follows from them (see domain.h). In the background it checks a few domains a second: those that
 * wait for a record at growing intervals, and the others daily. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_VERIFIER_H
#define GODWIT_SERVER_QUEUE_TENANT_VERIFIER_H

#include "server/queue/tenant/journal.h"

void verifier_start(const struct queue_context *queue);
void verifier_configure(void);
void verifier_stop(void);

/* `problems` is a borrowed array with a sentence for each record that was not found. */
typedef void verified_fn(void *arg, enum edit_outcome outcome, json_t *problems);

/* done runs once. On false, too many checks are under way for this tenant or in all. */
bool verify_domain(const struct tenant_domain *domain, verified_fn *done, void *arg);

#endif
