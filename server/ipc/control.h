/* server/ipc/control.h - the channel between the master and each child. If the master goes, the
 * child exits. */
#ifndef GODWIT_SERVER_IPC_CONTROL_H
#define GODWIT_SERVER_IPC_CONTROL_H

#include "base/log.h"
#include "server/ipc/frame.h"
#include "server/ipc/system_files.h"
#include "shutdown/child.h"

/* The child's side */

/* Only `finish` is required. */
struct child_events {
    /* The relay is stopping: told to every child at once, before anything is torn down. */
    void (*closing)(void *arg);
    /* This child's turn, in a stop or because a reload replaces it: complete the work in flight,
     * then loop_stop(). Comes once. */
    void (*finish)(void *arg);
    /* The queue process only. It owns fd; the settings are for config_unpack(). */
    void (*link)(void *arg, enum role peer, int fd);
    void (*reload)(void *arg, struct span settings);
    void (*retired)(int64_t took_ms); /* Another child, which a reload replaced, has exited. */
    /* Signers only: CONTROL_KEYS. False if it is malformed. */
    bool (*keys)(struct wire *payload);
};

/* Takes over the control channel; once in each child. events must outlive the loop. */
void child_listen(int control_fd, const struct child_events *events, void *arg);
struct channel *child_control(void); /* For the frames of sign_frames.h. */
void child_ready(void);              /* Tells the master that this child serves. */
/* Tells the master why this child cannot run. During start-up that stops godwit, with this reason;
 * later it is logged and the child is tried again. The child then returns a failure status. */
void child_report_failure(const char *format, ...) PRINTF_LIKE(1);

/* The master's side. Each takes over the descriptor that it is given. */

struct config;

void control_send_link(struct channel *queue, enum role peer, int fd);
void control_send_reload(struct channel *queue, const struct config *config);
void control_send_log(struct channel *control, int fd, enum log_format format,
                      enum log_level level);
void control_send_system_file(struct channel *control, enum system_file file);
bool control_read_failure(struct wire *in, const char **reason);

#endif
