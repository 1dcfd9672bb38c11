/* proto/url.h - a URL as it may be shown or logged, and its port. */
#ifndef GODWIT_PROTO_URL_H
#define GODWIT_PROTO_URL_H

#include "base/buf.h"

/* Appends the URL without its user, password, query and fragment, where secrets go. The scheme may
 * be missing. True if it had a query or a fragment. */
bool url_append_public(struct span url, struct buf *out);
/* For settings: appends all of the URL but its password and secret options, which become ***. */
void url_append_masked(struct span url, struct buf *out);

/* The port of an HTTP or HTTPS URL. The master asks, and does not load libcurl. */
uint16_t url_port(struct span url);
uint16_t url_server_port(struct span server, uint16_t usual); /* Of HOST:PORT or [ADDRESS]:PORT. */

#endif
