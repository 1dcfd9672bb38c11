#include "server/master/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text_file.h"

/* This is the running binary, even after its file was replaced or deleted. */
static const char own_binary[] = "/proc/self/exe";

enum { EVERY_ROLE = FROM_CHILDREN | 1 << ROLE_PASSWORDS | 1 << ROLE_PARSER };

/* The environment may hold settings and other programs' secrets, so a child gets only these. */
static const struct {
    const char *pattern;
    unsigned roles;
} passed_variables[] = {
    /* The C library's. */
    { "LD_*", EVERY_ROLE },
    { "GLIBC_TUNABLES", EVERY_ROLE },
    { "MALLOC_*", EVERY_ROLE },
    { "GCONV_PATH", EVERY_ROLE },
    { "LANG", EVERY_ROLE },
    { "LC_*", EVERY_ROLE },
    { "TZ", EVERY_ROLE },
    { "TZDIR", EVERY_ROLE },
    { "TMPDIR", EVERY_ROLE },
    { "LIBEV_FLAGS", EVERY_ROLE },
    /* For DNS. */
    { "LOCALDOMAIN", EVERY_ROLE },
    { "RES_OPTIONS", EVERY_ROLE },
    { "HOSTALIASES", EVERY_ROLE },
    /* For TLS. */
    { "SSL_CERT_*", EVERY_ROLE },
    { "OPENSSL_*", EVERY_ROLE },
    { "GNUTLS_*", FROM_API },
    /* For the databases, and their ways to log in. */
    { "SQLITE_TMPDIR", FROM_STORES },
    { "MONGOC_*", FROM_STORES },
    { "SASL_*", FROM_STORES },
    { "KRB5*", FROM_STORES },
    { "AWS_*", FROM_STORES },
    /* For tests. */
    { "*SAN_OPTIONS", EVERY_ROLE },
    { "FAKETIME*", EVERY_ROLE },
    { "GODWIT_FAULT_*", EVERY_ROLE },
};

sigset_t spawn_master_signals(void)
{
    static const int numbers[] = { SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2 };
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&signals, numbers[i]);
    return signals;
}

static bool is_passed(const char *variable, enum role role)
{
    struct span rest = span_of(variable);
    char name[128];
    if (!span_copy(name, sizeof name, span_cut(&rest, '=')))
        return false;
    for (size_t i = 0; i < COUNT_OF(passed_variables); i++) {
        if ((passed_variables[i].roles & 1U << role) != 0 &&
            fnmatch(passed_variables[i].pattern, name, 0) == 0)
            return true;
    }
    return false;
}

/* The caller frees the array, which borrows the variables. */
static char **environment_for(enum role role, char *own_variable)
{
    size_t count = 0;
    while (environ[count] != NULL)
        count++;
    char **variables = xcalloc(count + 2, sizeof(char *)), **next = variables;
    *next++ = own_variable;
    for (size_t i = 0; i < count; i++) {
        if (is_passed(environ[i], role))
            *next++ = environ[i];
    }
    return variables;
}

/* The lowest descriptor above `after` that the child keeps, or -1. */
static int next_kept(const struct order *order, int order_fd, int after)
{
    int next = order_fd > after ? order_fd : -1;
    for (size_t i = 0; i < ORDER_FDS + order->listener_count; i++) {
        int fd = i < ORDER_FDS ? order->fds[i] : order->listener_fds[i - ORDER_FDS];
        if (fd > after && (next < 0 || fd < next))
            next = fd;
    }
    return next;
}

/* Returns an errno value, or 0. Standard input goes too, as it may be the configuration file. */
static int plan_descriptors(posix_spawn_file_actions_t *actions, const struct order *order,
                            int order_fd)
{
    int failure = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    int last = STDERR_FILENO;
    for (int next; failure == 0 && (next = next_kept(order, order_fd, last)) >= 0; last = next) {
        for (int fd = last + 1; failure == 0 && fd < next; fd++)
            failure = posix_spawn_file_actions_addclose(actions, fd);
        if (failure == 0) /* Onto itself, which clears FD_CLOEXEC. */
            failure = posix_spawn_file_actions_adddup2(actions, next, next);
    }
    return failure != 0 ? failure : posix_spawn_file_actions_addclosefrom_np(actions, last + 1);
}

/* Returns an errno value, or 0. */
static int execute(const struct order *order, int order_fd, pid_t *pid)
{
    char *own_variable = xasprintf(ORDER_VARIABLE "=%d", order_fd);
    char **environment = environment_for(order->role, own_variable);
    char *arguments[] = { (char *)order->title, NULL };
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = plan_descriptors(&actions, order, order_fd);
    if (failure == 0)
        failure = posix_spawn(pid, own_binary, &actions, NULL, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    free(own_variable);
    return failure;
}

pid_t spawn(const struct order *order)
{
    int fd = memfd_create("order", MFD_CLOEXEC);
    if (fd < 0)
        return -1;
    struct buf packed = { 0 };
    order_pack(order, &packed);
    pid_t pid = -1;
    int failure = write_all(fd, buf_peek(&packed)) ? execute(order, fd, &pid) : errno;
    buf_free(&packed);
    close(fd);
    errno = failure;
    return failure == 0 ? pid : -1;
}
