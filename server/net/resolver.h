/* server/net/resolver.h - DNS look-ups that never block and always end. Those for one name share
 * a query, and answers are cached within the process as dns.caching and dns.cacheTTL say.
 * A change of /etc/resolv.conf takes effect within a second, and empties the cache.
 *
 * `done` runs once, from the loop and never from inside a resolver_ call, unless the look-up is
 * cancelled. *handle must be NULL at the start and stay where it is; it is cleared before `done`.
 * The answer is valid during that call. */
#ifndef GODWIT_SERVER_NET_RESOLVER_H
#define GODWIT_SERVER_NET_RESOLVER_H

#include "server/config/config.h"
#include "server/net/dns_answer.h"

struct resolver;
struct lookup;

typedef void lookup_fn(void *arg, const struct dns_answer *answer);

/* Borrows nothing. On failure returns NULL and appends the reason to error. */
struct resolver *resolver_new(const struct config *config, struct buf *error);
/* Empties the cache, and asks open questions again under the new settings. On failure, as above,
 * nothing changes. Not from inside `done`. */
bool resolver_configure(struct resolver *resolver, const struct config *config, struct buf *error);
/* Cancels every look-up and clears *resolver, which may be NULL. Not from inside `done`. */
void resolver_free(struct resolver **resolver);

/* Asks for exactly this name, following aliases. Only these answers can be `secure`, and only
 * with dane.enabled. */
void resolver_find(struct resolver *resolver, struct lookup **handle, enum dns_type type,
                   const char *name, lookup_fn *done, void *arg);
/* What that would answer from the cache, or NULL. It is valid until the loop or the resolver runs.
 */
const struct dns_answer *resolver_cached(struct resolver *resolver, enum dns_type type,
                                         const char *name);
/* For a host that the operator named: the hosts file and search domains apply. A or AAAA. */
void resolver_find_host(struct resolver *resolver, struct lookup **handle, enum dns_type type,
                        const char *name, lookup_fn *done, void *arg);
/* Whether the hosts file has this name. It is read each time. */
bool resolver_lists_host(struct resolver *resolver, const char *name);
/* PTR records. */
void resolver_find_name(struct resolver *resolver, struct lookup **handle,
                        const struct endpoint *address, lookup_fn *done, void *arg);
void lookup_cancel(struct lookup **handle); /* Harmless when nothing is pending. */

#endif
