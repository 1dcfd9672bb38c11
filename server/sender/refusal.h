/* server/sender/refusal.h - what a host's refusal says beyond the verdict of the reply rules:
 * whether another transaction, connection or host might do better at once. */
#ifndef GODWIT_SERVER_SENDER_REFUSAL_H
#define GODWIT_SERVER_SENDER_REFUSAL_H

#include "server/sender/connection.h"

/* As result_of_refusal(), but a refusal that the connection itself may have caused only defers. */
struct result refusal_of_command(const struct connection *connection, const struct reply *reply,
                                 enum smtp_stage stage);
struct result refusal_of_message(const struct connection *connection, const struct reply *reply);

bool refusal_limits_recipients(const struct result *refusal);
bool refusal_limits_connections(const struct result *refusal);
bool refusal_names_ipv6(const struct result *refusal);
/* Whether it may be the trouble of this one host (RFC 5321 5.1). The others would repeat
 * greylisting, a rate limit, or what it says of a mailbox. */
bool refusal_is_trouble_of_host(const struct result *refusal);
/* Whether it is about the order or the kind of the commands, and not about the mail. */
bool refusal_blames_pipelining(const struct result *refusal);

#endif
