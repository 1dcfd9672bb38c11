#include "server/jail/filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/jail/jail.h"
#include "server/jail/refusals.h"

/* The calls that are allowed with any arguments, under their names on every architecture. A name
 * that this one or its libseccomp lacks is passed over. */
static const struct {
    unsigned right; /* 0 for all processes. */
    const char *names;
} plain_calls[] = {
    { 0, "read readv pread64 write writev recv recvfrom recvmsg close lseek _llseek "
         "fstat fstat64 newfstatat fstatat64 statx poll ppoll ppoll_time64 "
         "brk mmap mmap2 munmap mremap mprotect madvise cacheflush riscv_flush_icache "
         "riscv_hwprobe futex futex_time64 sched_yield sched_getaffinity getrandom sysinfo uname "
         "clock_gettime clock_gettime64 clock_getres clock_getres_time64 gettimeofday time times "
         "nanosleep clock_nanosleep clock_nanosleep_time64 getrusage getrlimit ugetrlimit "
         "getpid getppid gettid getuid getuid32 geteuid geteuid32 getgid getgid32 getegid "
         "getegid32 rt_sigaction rt_sigprocmask rt_sigreturn sigreturn sigaltstack "
         "restart_syscall exit exit_group" },
    { MAY_RUN_LOOP, "epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd2 pipe "
                    "pipe2 timerfd_create timerfd_settime timerfd_settime64 dup dup2 dup3 shutdown "
                    "getsockopt setsockopt getsockname getpeername rseq set_robust_list" },
    { MAY_OPEN, "open openat stat stat64 lstat lstat64 access faccessat faccessat2 readlink "
                "readlinkat getdents getdents64 getcwd statfs statfs64 fstatfs fstatfs64" },
    { MAY_USE_SCRATCH, "pwrite64 ftruncate ftruncate64 fallocate" },
    { MAY_KEEP_FILES, "pwrite64 pwritev preadv ftruncate ftruncate64 fallocate fsync fdatasync "
                      "sync_file_range sync_file_range2 arm_sync_file_range fadvise64 fadvise64_64 "
                      "arm_fadvise64_64 flock mkdir mkdirat rmdir unlink unlinkat rename renameat "
                      "renameat2 fchmod fchown fchown32" },
    /* c-ares reads its settings from a file in memory. Nothing may listen, so bind is harmless. */
    { MAY_CONNECT,
      "connect bind recvmmsg select _newselect pselect6 pselect6_time64 memfd_create" },
    { MAY_ACCEPT, "accept accept4" },
    { MAY_FORK, "close_range timer_create timer_settime timer_settime64 seccomp" },
    { MAY_FORK | MAY_CLOSE_PORTS_LATER,
      "landlock_create_ruleset landlock_add_rule landlock_restrict_self" },
    { MAY_USE_KEYRING, "add_key keyctl request_key" },
    { MAY_SIGNAL, "kill" },
};

struct filter {
    scmp_filter_ctx context;
    int error; /* The first. */
};

static void add_rule(struct filter *filter, uint32_t action, struct span name, unsigned count,
                     const struct scmp_arg_cmp *conditions)
{
    char text[32];
    span_copy(text, sizeof text, name);
    int call = seccomp_syscall_resolve_name(text);
    if (call != __NR_SCMP_ERROR && filter->error == 0)
        filter->error = -seccomp_rule_add_array(filter->context, action, call, count, conditions);
}

static void allow_all(struct filter *filter, const char *names)
{
    for (struct span rest = span_of(names); rest.len > 0;)
        add_rule(filter, SCMP_ACT_ALLOW, span_cut(&rest, ' '), 0, NULL);
}

#define BITS(position, mask, value)                                                                \
    ((struct scmp_arg_cmp){ (position), SCMP_CMP_MASKED_EQ, (uint32_t)(mask), (uint32_t)(value) })
#define INT_IS(position, value) BITS(position, UINT32_MAX, value)
#define ALLOW_IF(filter, name, ...)                                                                \
    add_rule(filter, SCMP_ACT_ALLOW, SPAN(name),                                                   \
             COUNT_OF(((struct scmp_arg_cmp[]){ __VA_ARGS__ })),                                   \
             (struct scmp_arg_cmp[]){ __VA_ARGS__ })

#ifdef __s390__
enum { CLONE_FLAGS_AT = 1 };
#else
enum { CLONE_FLAGS_AT = 0 };
#endif

enum { SOCKET_KIND = 0xf }; /* The type without SOCK_NONBLOCK and SOCK_CLOEXEC. */

static void allow_basics(struct filter *filter)
{
    /* With MSG_FASTOPEN these would connect without Landlock's leave. */
    ALLOW_IF(filter, "send", BITS(3, MSG_FASTOPEN, 0));
    ALLOW_IF(filter, "sendto", BITS(3, MSG_FASTOPEN, 0));
    ALLOW_IF(filter, "sendmsg", BITS(2, MSG_FASTOPEN, 0));
    ALLOW_IF(filter, "sendmmsg", BITS(3, MSG_FASTOPEN, 0));
    ALLOW_IF(filter, "tgkill", INT_IS(0, getpid()));
    ALLOW_IF(filter, "prlimit64", INT_IS(0, 0), { 2, SCMP_CMP_EQ, 0, 0 });
    /* F_SETOWN and FIOSETOWN would aim signals at another process, and TIOCSTI would type at the
     * operator's terminal. */
    static const int commands[] = { F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD, F_DUPFD_CLOEXEC };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        ALLOW_IF(filter, "fcntl", INT_IS(1, commands[i]));
        ALLOW_IF(filter, "fcntl64", INT_IS(1, commands[i]));
    }
    ALLOW_IF(filter, "ioctl", INT_IS(1, FIONREAD));
    ALLOW_IF(filter, "ioctl", INT_IS(1, FIONBIO));
    ALLOW_IF(filter, "ioctl", INT_IS(1, TCGETS));
    /* A filter cannot see the flags of clone3. libc tries it first, and then clone. */
    add_rule(filter, SCMP_ACT_ERRNO(ENOSYS), SPAN("clone3"), 0, NULL);
}

static void allow_loop(struct filter *filter)
{
    /* libc blocks signals to start a library's thread, so a refusal there would be fatal. */
    ALLOW_IF(filter, "clone", BITS(CLONE_FLAGS_AT, CLONE_THREAD, CLONE_THREAD));
    /* One of a pair of datagram sockets could send to any path. */
    ALLOW_IF(filter, "socketpair", INT_IS(0, AF_UNIX), BITS(1, SOCKET_KIND, SOCK_STREAM));
    ALLOW_IF(filter, "socketpair", INT_IS(0, AF_UNIX), BITS(1, SOCKET_KIND, SOCK_SEQPACKET));
    ALLOW_IF(filter, "kill", INT_IS(1, 0)); /* It only asks whether a process lives. */
    ALLOW_IF(filter, "prctl", INT_IS(0, PR_SET_NAME));
    ALLOW_IF(filter, "prctl", INT_IS(0, PR_GET_NAME));
}

static void allow_locks(struct filter *filter)
{
    /* 12 to 14 are the first three again, as a 32-bit kernel numbers them for large files. */
    static const int commands[] = { F_GETLK, F_SETLK,     F_SETLKW,    12,          13,
                                    14,      F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        ALLOW_IF(filter, "fcntl", INT_IS(1, commands[i]));
        ALLOW_IF(filter, "fcntl64", INT_IS(1, commands[i]));
    }
}

/* Landlock's ports do not cover other stream protocols, such as MPTCP. */
static void allow_sockets(struct filter *filter)
{
    static const int families[] = { AF_INET, AF_INET6 };
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        struct scmp_arg_cmp family = INT_IS(0, families[i]);
        ALLOW_IF(filter, "socket", family, BITS(1, SOCKET_KIND, SOCK_STREAM), INT_IS(2, 0));
        ALLOW_IF(filter, "socket", family, BITS(1, SOCKET_KIND, SOCK_STREAM),
                 INT_IS(2, IPPROTO_TCP));
        ALLOW_IF(filter, "socket", family, BITS(1, SOCKET_KIND, SOCK_DGRAM));
    }
    /* These tell this machine's addresses, and the account of a local client. */
    ALLOW_IF(filter, "socket", INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_ROUTE));
    ALLOW_IF(filter, "socket", INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_SOCK_DIAG));
    ALLOW_IF(filter, "ioctl", INT_IS(1, SIOCGIFINDEX));
    ALLOW_IF(filter, "ioctl", INT_IS(1, SIOCGIFNAME));
}

static void allow_fork(struct filter *filter)
{
    uint32_t of_fork = CSIGNAL | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
    ALLOW_IF(filter, "clone", BITS(CLONE_FLAGS_AT, ~of_fork, 0));
    ALLOW_IF(filter, "prctl", INT_IS(0, PR_SET_PDEATHSIG));
    ALLOW_IF(filter, "prctl", INT_IS(0, PR_SET_NO_NEW_PRIVS));
}

static void allow_sanitizers(struct filter *filter)
{
    allow_all(filter, "wait4 waitpid");
    ALLOW_IF(filter, "clone",
             INT_IS(CLONE_FLAGS_AT, CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED));
    ALLOW_IF(filter, "ptrace", { 1, SCMP_CMP_EQ, (scmp_datum_t)getpid(), 0 });
    /* It also tries any thread of its own, with SIGSYS blocked, and can do without. */
    add_rule(filter, SCMP_ACT_ERRNO(ENOSYS), SPAN("ptrace"), 1,
             &(struct scmp_arg_cmp){ 1, SCMP_CMP_NE, (scmp_datum_t)getpid(), 0 });
    ALLOW_IF(filter, "prctl", INT_IS(0, PR_GET_DUMPABLE));
    ALLOW_IF(filter, "prctl", INT_IS(0, PR_SET_DUMPABLE));
    ALLOW_IF(filter, "prctl", INT_IS(0, PR_SET_PDEATHSIG));
    ALLOW_IF(filter, "prctl", INT_IS(0, PR_SET_PTRACER));
}

static void allow_rights(struct filter *filter, unsigned rights)
{
    for (size_t i = 0; i < COUNT_OF(plain_calls); i++)
        if (plain_calls[i].right == 0 || (rights & plain_calls[i].right))
            allow_all(filter, plain_calls[i].names);
    allow_basics(filter);
    if (rights & MAY_RUN_LOOP)
        allow_loop(filter);
    if (rights & MAY_KEEP_FILES)
        allow_locks(filter);
    if (rights & MAY_CONNECT)
        allow_sockets(filter);
    /* Not SOCK_SEQPACKET, on which the master may tell a token to its own account. */
    if (rights & MAY_CONNECT_UNIX) {
        ALLOW_IF(filter, "socket", INT_IS(0, AF_UNIX), BITS(1, SOCKET_KIND, SOCK_STREAM));
        ALLOW_IF(filter, "socket", INT_IS(0, AF_UNIX), BITS(1, SOCKET_KIND, SOCK_DGRAM));
    }
    if ((rights & MAY_TRY_OPEN) && !(rights & MAY_OPEN)) {
        add_rule(filter, SCMP_ACT_ERRNO(EACCES), SPAN("open"), 0, NULL);
        add_rule(filter, SCMP_ACT_ERRNO(EACCES), SPAN("openat"), 0, NULL);
    }
    if (rights & MAY_FORK)
        allow_fork(filter);
}

/* A kernel that has filters tries to read this one. An emulator, such as QEMU, has none. */
bool filter_is_available(void)
{
    return prctl(PR_SET_SECCOMP, 2L, NULL, 0L, 0L) != 0 && errno == EFAULT;
}

bool filter_load(unsigned rights, bool for_sanitizers)
{
    uint32_t refusal = refusals_can_be_caught() ? SCMP_ACT_TRAP : SCMP_ACT_ERRNO(ENOSYS);
    struct filter filter = { .context = must_allocate(seccomp_init(refusal)) };
    seccomp_attr_set(filter.context, SCMP_FLTATR_API_SYSRAWRC, 1);
    /* Kernels before 5.16 would otherwise slow the processor down for any filtered process. */
    seccomp_attr_set(filter.context, SCMP_FLTATR_CTL_SSB, 1);
    allow_rights(&filter, rights | (for_sanitizers ? MAY_OPEN : 0));
    if (for_sanitizers)
        allow_sanitizers(&filter);
    if (filter.error == 0)
        filter.error = -seccomp_load(filter.context);
    seccomp_release(filter.context);
    errno = filter.error;
    return filter.error == 0;
}
