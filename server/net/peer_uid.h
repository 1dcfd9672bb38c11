/* server/net/peer_uid.h - asks the kernel which account holds the other end of a TCP connection
 * within this machine. It never waits. */
#ifndef GODWIT_SERVER_NET_PEER_UID_H
#define GODWIT_SERVER_NET_PEER_UID_H

#include <stdbool.h>
#include <sys/types.h>

/* On failure, errno is ENOENT if no process in this network namespace holds the other end. */
bool peer_uid(int fd, uid_t *uid);

#endif
