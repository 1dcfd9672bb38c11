/* shutdown/control.h - the frames on the channel between the master and a child. */
#ifndef GODWIT_SHUTDOWN_CONTROL_H
#define GODWIT_SHUTDOWN_CONTROL_H

enum control_frame {
    /* Master to child. */
    CONTROL_CLOSING,
    CONTROL_FINISH,  /* Answered by CONTROL_FINISHING. */
    CONTROL_LINK,    /* A link_kind, with a descriptor. */
    CONTROL_RELOAD,  /* Packed settings. */
    CONTROL_LOG,     /* A log_format, a log_level and whether it is JSON, with a descriptor. */
    CONTROL_RETIRED, /* To the queue: how long a child that was replaced took to finish. */
    CONTROL_PING,    /* A number, which CONTROL_PONG brings back. */

    /* Child to master. */
    CONTROL_READY,
    CONTROL_FINISHING, /* It takes no new work. */
    CONTROL_FAILURE,   /* Text. */
    CONTROL_PONG,
};

#endif
