/* server/config/unsubscribe.h - where unsubscription links lead, and where their listener is.
 * RFC 8058 demands HTTPS, so there are links only with a certificate or a proxy's URL. */
#ifndef GODWIT_SERVER_CONFIG_UNSUBSCRIBE_H
#define GODWIT_SERVER_CONFIG_UNSUBSCRIBE_H

#include "base/buf.h"
#include "server/config/config.h"

bool unsubscribe_is_on(const struct config *config);

/* The rest is for when it is on. */
void unsubscribe_append_url(const struct config *config,
                            struct buf *out);              /* With no final slash. */
const char *unsubscribe_host(const struct config *config); /* NULL for all. */
int64_t unsubscribe_port(const struct config *config);

const char *check_unsubscribe_url(const char *text); /* A text_check_fn. */

#endif
