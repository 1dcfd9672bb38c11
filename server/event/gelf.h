/* server/event/gelf.h - Graylog's format over UDP. Each process sends its own errors, so that those
 * about the queue arrive too; the queue process sends all other events. */
#ifndef GODWIT_SERVER_EVENT_GELF_H
#define GODWIT_SERVER_EVENT_GELF_H

#include "server/config/config.h"
#include "server/event/event.h"

/* Both copy what they need, and may be called again. */
void gelf_open(const struct config *config);   /* In the master, for it and its children. */
void gelf_follow(const struct config *config); /* In the queue process. */
void gelf_unfollow(void);

void gelf_consume(const struct event *event);

#endif
