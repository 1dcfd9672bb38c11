/* server/ipc/event_frame.h - the frame that takes an event from a child to the queue process; see
 * server/event/event.h. */
#ifndef GODWIT_SERVER_IPC_EVENT_FRAME_H
#define GODWIT_SERVER_IPC_EVENT_FRAME_H

#include "base/log.h"
#include "server/ipc/frame.h"

enum { EVENT_FRAME_FIELDS = 64 };

struct event_frame {
    enum log_level level;
    const char *name;
    struct log_field fields[EVENT_FRAME_FIELDS + 1]; /* They end with a NULL key. */
};

void link_send_event(struct channel *channel, const struct event_frame *event);
bool link_read_event(struct wire *in, struct event_frame *event);

#endif
