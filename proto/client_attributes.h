/* proto/client_attributes.h - what Postfix's XCLIENT and XFORWARD commands say about a client.
 * A zeroed set is empty and ready. */
#ifndef GODWIT_PROTO_CLIENT_ATTRIBUTES_H
#define GODWIT_PROTO_CLIENT_ATTRIBUTES_H

#include "base/span.h"

/* The names that each command takes, as they are listed in the reply to EHLO. */
#define XCLIENT_ATTRIBUTES "NAME ADDR PORT PROTO HELO LOGIN"
#define XFORWARD_ATTRIBUTES "NAME ADDR PORT PROTO HELO IDENT SOURCE"

enum attribute {
    ATTRIBUTE_NAME,
    ATTRIBUTE_ADDR, /* An IP address, without "IPV6:". */
    ATTRIBUTE_PORT, /* A port number. */
    ATTRIBUTE_HELO,
    ATTRIBUTE_LOGIN,
    ATTRIBUTES
};

/* Owned UTF-8 without control characters. NULL if not given, and "" if said to be unavailable. */
struct client_attributes {
    char *values[ATTRIBUTES];
};

/* Lays a command's NAME=VALUE words over the set. Those that `names` lists and the set has no place
 * for are dropped. On false, one was unknown or malformed, and nothing has changed. */
bool client_attributes_add(struct client_attributes *set, struct span words, const char *names);
/* NULL if it was not given, or is unavailable. */
const char *client_attribute(const struct client_attributes *set, enum attribute which);
void client_attributes_free(struct client_attributes *set); /* Leaves it empty and usable. */

#endif
