/* shutdown/child.h - a child's side of its control channel, and so of the drain.
 * A child ignores SIGTERM and SIGINT and takes its orders here. If the master goes, it exits. */
#ifndef GODWIT_SHUTDOWN_CHILD_H
#define GODWIT_SHUTDOWN_CHILD_H

#include "base/alloc.h"
#include "base/span.h"

/* Who is at the other end of a channel to the queue process. */
enum link_kind { LINK_RECEIVER, LINK_API, LINK_SENDER, LINK_STORE_WRITER, LINK_STORE_READER };

/* Only `finish` is required. */
struct child_events {
    /* The relay is stopping: told to every child at once, before anything is torn down. */
    void (*closing)(void *arg);
    /* This child's turn, in a stop or because a reload replaces it: complete the work in flight,
     * then loop_stop(). Comes once. */
    void (*finish)(void *arg);
    /* The queue process only. It owns fd; the settings are for config_unpack(). */
    void (*link)(void *arg, enum link_kind kind, int fd);
    void (*reload)(void *arg, struct span settings);
    void (*retired)(int64_t took_ms); /* Another child, which a reload replaced, has exited. */
};

/* Takes over the control channel; once in each child. events must outlive the loop. */
void child_listen(int control_fd, const struct child_events *events, void *arg);
void child_ready(void);   /* Tells the master that this child serves. */
bool child_closing(void); /* True from `closing` or `finish` on: a lost channel is no error. */

/* Tells the master why this child cannot run. During start-up that stops godwit, with this reason;
 * later it is logged and the child is tried again. The child then returns a failure status. */
void child_report_failure(const char *format, ...) PRINTF_LIKE(1);

#endif
