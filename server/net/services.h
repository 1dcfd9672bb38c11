/* server/net/services.h - the clients that the parts of one process share. Each is made when it
 * is first asked for, so a process that needs none pays for none. */
#ifndef GODWIT_SERVER_NET_SERVICES_H
#define GODWIT_SERVER_NET_SERVICES_H

#include "server/net/http_client.h"
#include "server/net/redis.h"

/* Borrows the first config for good, and later ones until the next call. Redis follows the first,
 * and the resolver the last. */
void services_configure(const struct config *config);
void services_close(void); /* No request may be open. */

const struct config *services_config(void); /* Keep no pointer into it across turns. */
struct resolver *services_resolver(void);   /* Ends the process if none can be made. */
struct http_client *services_http(void);
struct redis *services_redis(void); /* NULL unless dbs.redis is set. */

#endif
