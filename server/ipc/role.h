/* server/ipc/role.h - the kinds of process. The master tells the queue process which is at the
 * other end of each channel, so no child can claim another's. */
#ifndef GODWIT_SERVER_IPC_ROLE_H
#define GODWIT_SERVER_IPC_ROLE_H

enum role {
    ROLE_QUEUE,
    ROLE_STORE_WRITER,
    ROLE_STORE_READER,
    ROLE_RECEIVER,
    ROLE_API,
    ROLE_SENDER,
    ROLE_SIGNER,
    ROLE_PASSWORDS, /* Serves one receiver, and has no channel. */
    ROLE_REPORTS,   /* The receiver of an interface for reports. It cannot submit mail. */
    ROLE_PARSER,    /* Serves one of those, and has no channel. */
    ROLE_UNSUBSCRIBE,
    ROLE_MASTER,
};

/* Sets of roles. The queue process submits mail too: its notices, over a channel to itself. */
enum {
    FROM_MASTER = 1 << ROLE_MASTER,
    FROM_QUEUE = 1 << ROLE_QUEUE,
    FROM_STORES = 1 << ROLE_STORE_WRITER | 1 << ROLE_STORE_READER,
    FROM_RECEIVER = 1 << ROLE_RECEIVER,
    FROM_API = 1 << ROLE_API,
    FROM_SENDER = 1 << ROLE_SENDER,
    FROM_SIGNER = 1 << ROLE_SIGNER,
    FROM_REPORTS = 1 << ROLE_REPORTS,
    FROM_UNSUBSCRIBE = 1 << ROLE_UNSUBSCRIBE,
    FROM_SUBMITTERS = FROM_RECEIVER | FROM_API | FROM_QUEUE,
    FROM_CHILDREN =
        FROM_STORES | FROM_SENDER | FROM_SIGNER | FROM_REPORTS | FROM_UNSUBSCRIBE | FROM_SUBMITTERS,
};

#endif
