/* server/event/gelf.h - Graylog's format over UDP. Each process sends its own errors, so that those
 * about the queue arrive too; the queue process sends all other events. */
#ifndef GODWIT_SERVER_EVENT_GELF_H
#define GODWIT_SERVER_EVENT_GELF_H

#include "base/endpoint.h"
#include "server/config/config.h"
#include "server/event/event.h"

/* These copy what they need, and may be called again. */
void gelf_open(const struct config *config); /* In the master, which may wait for a look-up. */
struct endpoint gelf_address(void);          /* What that found. */
void gelf_inherit(const struct config *config, const struct endpoint *address); /* In a child. */
void gelf_follow(const struct config *config); /* In the queue process. */
void gelf_unfollow(void);

void gelf_consume(const struct event *event);

#endif
