/* server/net/redis_link.h - one connection to a Redis server or a sentinel: looks the host up,
 * tries its addresses, and carries commands and replies. Callbacks come from the loop and may free
 * it.
 *
 * The socket is one of our streams and not hiredis's own, behind its libev adapter. hiredis 0.14,
 * which Debian 12 ships, has no TLS, and dbs.redis.tls must work there. Every version also looks
 * names up with a call that blocks the loop and ignores dns.nameservers. */
#ifndef GODWIT_SERVER_NET_REDIS_LINK_H
#define GODWIT_SERVER_NET_REDIS_LINK_H

#include <hiredis/hiredis.h>

#include "server/net/resolver.h"

struct redis_link;

struct redis_link_events {
    void (*opened)(void *arg);
    void (*replied)(void *arg, const redisReply *reply);
    void (*failed)(void *arg, const char *cause); /* Final. */
};

/* For a child that is about to lose the right to read the file. Connections report any failure. */
void redis_link_read_authorities(const struct redis_config *settings);

/* Copies the address. tls is NULL for a plain connection; like the rest, it is borrowed. */
struct redis_link *redis_link_open(struct redis_address address, const struct redis_config *tls,
                                   struct resolver *resolver,
                                   const struct redis_link_events *events, void *arg);
void redis_link_free(struct redis_link **handle);       /* Clears *handle, which may be NULL. */
struct buf *redis_link_output(struct redis_link *link); /* Once it is open. */

void redis_format(struct buf *out, const struct span *words, size_t count);

#endif
