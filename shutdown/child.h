/* shutdown/child.h - a child's side of the drain. A child ignores SIGTERM and SIGINT, and takes the
 * master's orders here. struct child_events in server/ipc/control.h describes the two callbacks. */
#ifndef GODWIT_SHUTDOWN_CHILD_H
#define GODWIT_SHUTDOWN_CHILD_H

#include "base/channel.h"

void child_obey_closing(void (*closing)(void *arg), void *arg); /* closing may be NULL. */
void child_obey_finish(struct channel *control, void (*finish)(void *arg), void *arg);
bool child_closing(void); /* True from either order on: a lost channel is then no error. */

#endif
