/* server/ipc/master_socket.h - the sockets on which a master answers godwitctl. Each has an
 * abstract name: a prefix and a random ending. So finding it needs no settings, and nobody can take
 * the name first. But any user can listen on a like name, so look at the peer. Clients send no
 * bytes. The sockets are SOCK_SEQPACKET, which no child may open. */
#ifndef GODWIT_SERVER_IPC_MASTER_SOCKET_H
#define GODWIT_SERVER_IPC_MASTER_SOCKET_H

#include <stdio.h>
#include <sys/socket.h>

/* All descriptors here are non-blocking. On failure these two set errno, and give -1 or NULL. */
int master_socket_listen(const char *prefix, int backlog);
FILE *master_sockets_list(void); /* The caller closes it. */
/* Connects to the next listener in the list whose name has the prefix. -1 after the last. */
int master_sockets_connect_next(FILE *list, const char *prefix, struct ucred *peer);

/* Of the socket on which the master that was started with this settings file answers with one
 * packet: its server/auth/directions.h. The file need not exist any more. The caller frees it. */
char *directions_socket_prefix(const char *settings_file);

#endif
