/* server/jail/jail.h - confines this process for good: seccomp limits its system calls, and
 * Landlock, where the kernel has it, its files and TCP ports. It can then trace, read or signal no
 * other process. server/master/confine.c says what each role is allowed.
 *
 * A forbidden call fails with ENOSYS, on which libraries try an older one, and is logged as
 * FORBIDDEN_CALL. A forbidden file or port fails with EACCES, and is for the caller to report. */
#ifndef GODWIT_SERVER_JAIL_JAIL_H
#define GODWIT_SERVER_JAIL_JAIL_H

#include <sys/types.h>

#include "base/buf.h"

/* What a process may do, beyond computing and using the descriptors that it has. */
enum jail_right {
    MAY_RUN_LOOP = 1 << 0,
    MAY_OPEN = 1 << 1,         /* Open the allowed paths, and read any file's size and times. */
    MAY_USE_SCRATCH = 1 << 2,  /* Write at an offset in an open file, and shrink it. */
    MAY_KEEP_FILES = 1 << 3,   /* Flush, lock, rename and remove the allowed paths. */
    MAY_CONNECT = 1 << 4,      /* By TCP and UDP. */
    MAY_CONNECT_UNIX = 1 << 5, /* To any socket that the account can reach. */
    MAY_ACCEPT = 1 << 6,
    MAY_FORK = 1 << 7, /* With jail_fork(). */
    MAY_USE_KEYRING = 1 << 8,
    MAY_SIGNAL = 1 << 9,             /* Only for the fault points of tests. */
    MAY_TRY_OPEN = 1 << 10,          /* Opening any file fails with EACCES, and is not logged. */
    MAY_CLOSE_PORTS_LATER = 1 << 11, /* Every TCP port is open until jail_close_ports(). */
};

/* Starts zeroed, which allows nothing. */
struct jail {
    unsigned rights;
    struct buf paths;
    struct buf ports;     /* Of uint16_t: the TCP ports that it may connect to, */
    bool all_other_ports; /* or else those that it may not. */
};

/* A folder includes all below it. The grant follows links now, and stays with the file that it
 * found. A path that is NULL or missing is passed over. */
void jail_allow_reading(struct jail *jail, const char *path);
void jail_allow_writing(struct jail *jail, const char *path);
void jail_allow_libraries(struct jail *jail); /* Modules, character sets, time zones. */
void jail_list_port(struct jail *jail, uint16_t port);

/* Needs the loop, and takes over the jail's memory. False, with errno set, if the kernel has the
 * means and they failed. */
bool jail_enter(struct jail *jail);
/* Call it before the first input that a stranger could have shaped. It takes some 50 ms at most,
 * and nothing from then on. It ends the process if it fails. */
void jail_close_ports(void);
/* An allowed path now names another file, which only a new process could open. */
bool jail_is_outdated(void);
void jail_log_refusals(void); /* The loop does this too. Call it before an exit. */

/* For the master: keeps children of its own account out of its memory, and warns of what the
 * kernel lacks. */
void jail_guard_master(void);

enum { HELPER_FD = 0 };

/* As fork(), for a helper that only computes. It keeps the log, and `fd` as HELPER_FD. It has no
 * loop, and can open nothing but libraries. The caller can neither signal it nor wait for it. It
 * ends by jail_exit(), or with this process. With a life_ms other than 0, it also ends soon
 * after that time, and soon after the other end of `fd` is closed. */
pid_t jail_fork(const char *name, int fd, int64_t life_ms);
_Noreturn void jail_exit(int status);

#ifdef GODWIT_FAULTS
/* t/trespass.c defines these, to try forbidden acts from inside. */
void fault_before_jail(struct jail *jail);
void fault_inside_helper(void);
#else
#define fault_before_jail(jail) ((void)0)
#define fault_inside_helper() ((void)0)
#endif

#endif
