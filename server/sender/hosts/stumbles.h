/* server/sender/hosts/stumbles.h - remembers who has stumbled over a faster form of transaction,
 * and so gets the careful one. That is the host, and every host of a domain with just the same MX
 * hosts.
 */
#ifndef GODWIT_SERVER_SENDER_HOSTS_STUMBLES_H
#define GODWIT_SERVER_SENDER_HOSTS_STUMBLES_H

#include "base/memo.h"
#include "server/sender/hosts/route.h"

void stumbles_init(struct memo *stumbles);
void stumbles_note(struct memo *stumbles, const struct route *route, const char *host);
bool stumbles_include(struct memo *stumbles, const struct route *route, const char *host);

#endif
