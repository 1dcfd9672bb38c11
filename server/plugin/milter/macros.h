/* server/plugin/milter/macros.h - what milters are told of a client and its message, under
 * Sendmail's names, as proto/milter/client.h takes them. */
#ifndef GODWIT_SERVER_PLUGIN_MILTER_MACROS_H
#define GODWIT_SERVER_PLUGIN_MILTER_MACROS_H

#include "base/json.h"

/* The client's name, or else "[address]". It has a blank so that no milter can ask for it. */
#define MILTER_CLIENT_HOST "client host"

/* A new object, from the hooks' values. envelope is NULL at MAIL FROM, and session may be later. */
json_t *milter_macros_new(const json_t *session, const json_t *envelope);
void milter_macros_set_sender(json_t *macros, const char *address);
void milter_macros_set_recipient(json_t *macros, const char *address);

#endif
