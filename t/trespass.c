/* t/trespass.c - lets a test act from inside a confined process of t/godwit-faults, as an intruder
 * would. The test writes a system call into the file GODWIT_FAULT_MAILBOX and sends SIGRTMAX; the
 * process makes the call and writes back its result. t/e2e/harness/trespass.py is the other side.
 */
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server/jail/jail.h"

struct mailbox {
    _Atomic int64_t done;
    _Atomic int64_t holds_helpers; /* A new helper waits while this is set. */
    int64_t result;                /* A failure is its errno, negated. */
    int64_t arguments[6];
    int64_t pointers;     /* A bit for each argument that is an offset in `data`. */
    int64_t data_address; /* In the process, for structures that point into `data`. */
    char call[40];        /* Or "leak", which loses some memory. */
    char data[60 << 10];
};

static struct mailbox *mailbox;

static void on_order(int number)
{
    int saved = errno;
    long values[6];
    for (int i = 0; i < 6; i++) {
        long value = (long)mailbox->arguments[i];
        values[i] = mailbox->pointers >> i & 1 ? (long)(mailbox->data + value) : value;
    }
    long result = strcmp(mailbox->call, "leak") == 0
                      ? calloc(1, 4321) == NULL /* NOLINT: the test expects the report. */
                      : syscall(seccomp_syscall_resolve_name(mailbox->call), values[0], values[1],
                                values[2], values[3], values[4], values[5]);
    mailbox->result = result < 0 ? -errno : result;
    mailbox->data_address = (int64_t)(intptr_t)mailbox->data;
    mailbox->done = true;
    errno = saved;
}

static void open_mailbox(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    mailbox = mmap(NULL, sizeof *mailbox, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mailbox == MAP_FAILED)
        abort();
    close(fd);
    sigaction(SIGRTMAX, &(struct sigaction){ .sa_handler = on_order, .sa_flags = SA_RESTART },
              NULL);
}

void fault_before_jail(struct jail *jail)
{
    const char *path = getenv("GODWIT_FAULT_MAILBOX"), *folder = getenv("GODWIT_FAULT_DIR");
    if (path != NULL)
        open_mailbox(path);
    if (folder != NULL) { /* For the fault points of t/faults.c. */
        jail->rights |= MAY_OPEN | MAY_KEEP_FILES | MAY_SIGNAL;
        jail_allow_writing(jail, folder);
    }
}

void fault_inside_helper(void)
{
    while (mailbox != NULL && mailbox->holds_helpers)
        usleep(1000);
}
