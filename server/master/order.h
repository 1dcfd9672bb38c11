/* server/master/order.h - all that a child is told at its start. A child is executed afresh, so it
 * knows nothing that is not in its order. */
#ifndef GODWIT_SERVER_MASTER_ORDER_H
#define GODWIT_SERVER_MASTER_ORDER_H

#include "base/endpoint.h"
#include "base/wire.h"
#include "server/ipc/role.h"
#include "server/system/account.h"

/* Marks a process as a child, and holds the number of the descriptor that its order is in. */
#define ORDER_VARIABLE "GODWIT_CHILD"

/* A child inherits these descriptors, its listeners, and standard output and error. */
enum order_fd {
    FD_LOG,
    FD_CONTROL,
    FD_QUEUE,
    FD_QUEUE_LOCK,
    FD_FENCE,
    FD_PENALTIES,
    ORDER_FDS,
};

struct order {
    enum role role;
    const char *name;  /* For the log. */
    const char *title; /* For ps. */
    const char *entry; /* The name of its interface or zone, or NULL. */
    pid_t master;
    uint32_t queue_id_salt;
    struct account account;

    enum log_level log_level;
    enum log_format log_format;
    bool log_json;
    struct endpoint gelf_address, remote_log_address;

    int fds[ORDER_FDS]; /* -1 for one that the role does not get. */
    int *listener_fds;
    size_t listener_count;

    struct span settings;     /* From config_pack(). */
    struct span files;        /* A snapshot; see base/text_file.h. */
    struct span secrets;      /* What the master has derived, in a form of the role's own. */
    struct span closed_ports; /* From confine_list_closed_ports(). */
};

void order_pack(const struct order *order, struct buf *out);
/* Text points into the input. The caller frees listener_fds and the account, whatever the result.
 */
bool order_read(struct wire *in, struct order *order);

#endif
