/* server/ipc/reload_socket.h - how godwitctl learns what became of a reload. The master has a
 * socket (server/ipc/master_socket.h) named by this prefix, its pid and "/". A client connects, and
 * then sends SIGHUP. The answer is one packet: a verdict, then any reasons, one on each line. */
#ifndef GODWIT_SERVER_IPC_RELOAD_SOCKET_H
#define GODWIT_SERVER_IPC_RELOAD_SOCKET_H

#define RELOAD_SOCKET_PREFIX "godwit/reload/"

enum { RELOAD_ANSWER_LIMIT = 16 << 10 };

/* godwitctl may be newer than the master, so these values must stay. */
enum reload_verdict {
    RELOAD_DONE = 'D',
    RELOAD_REFUSED = 'R', /* Nothing has changed. */
    RELOAD_FAILED = 'F',  /* The settings were taken, but a child cannot run with them. */
};

#endif
