#include "server/jail/landlock.h"

#include <errno.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel that godwit runs on is often newer than the headers that it was built with, so what
 * came after version 1 is spelled out here. */
enum { SINCE_REFER = 2, SINCE_TRUNCATE = 3, SINCE_PORTS = 4, SINCE_SCOPES = 6 };
enum { FIRST_FILE_RIGHTS = (1 << 13) - 1, FILE_REFER = 1 << 13, FILE_TRUNCATE = 1 << 14 };
enum { RULE_PORT = 2, PORT_CONNECT = 1 << 1 };
enum { SCOPE_ABSTRACT_SOCKETS = 1 << 0, SCOPE_SIGNALS = 1 << 1 };

struct ruleset {
    uint64_t file_rights, port_rights, scopes;
};

struct port_rule {
    uint64_t rights, port;
};

int landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0L, LANDLOCK_CREATE_RULESET_VERSION);
    return version > 0 ? (int)version : 0;
}

static void note(struct landlock *rules, long result)
{
    if (result < 0 && rules->error == 0)
        rules->error = errno;
}

struct landlock landlock_begin(bool limit_ports, bool limit_signals)
{
    int version = landlock_version();
    struct landlock rules = { .fd = -1 };
    if (version == 0)
        return rules;
    rules.file_rights = FIRST_FILE_RIGHTS | (version >= SINCE_REFER ? FILE_REFER : 0) |
                        (version >= SINCE_TRUNCATE ? FILE_TRUNCATE : 0);
    rules.limits_ports = limit_ports && version >= SINCE_PORTS;
    struct ruleset ruleset = { rules.file_rights, rules.limits_ports ? PORT_CONNECT : 0, 0 };
    if (version >= SINCE_SCOPES)
        ruleset.scopes = SCOPE_ABSTRACT_SOCKETS | (limit_signals ? SCOPE_SIGNALS : 0);
    rules.fd = (int)syscall(SYS_landlock_create_ruleset, &ruleset, sizeof ruleset, 0);
    note(&rules, rules.fd);
    return rules;
}

struct landlock landlock_begin_ports(void)
{
    struct landlock rules = { .fd = -1, .limits_ports = landlock_version() >= SINCE_PORTS };
    struct ruleset ruleset = { .port_rights = PORT_CONNECT };
    if (rules.limits_ports) {
        rules.fd = (int)syscall(SYS_landlock_create_ruleset, &ruleset, sizeof ruleset, 0);
        note(&rules, rules.fd);
    }
    return rules;
}

void landlock_allow_file(struct landlock *rules, int fd, bool is_folder, bool writing)
{
    uint64_t rights = LANDLOCK_ACCESS_FS_READ_FILE;
    if (writing)
        rights |= LANDLOCK_ACCESS_FS_WRITE_FILE | FILE_TRUNCATE;
    if (is_folder)
        rights |= LANDLOCK_ACCESS_FS_READ_DIR;
    if (is_folder && writing)
        rights |= LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_REMOVE_FILE |
                  LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_DIR | FILE_REFER;
    struct landlock_path_beneath_attr rule = { rights & rules->file_rights, fd };
    if (rules->fd < 0)
        return;
    long result = syscall(SYS_landlock_add_rule, rules->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    if (result != 0 && errno != EBADFD) /* That is a pipe or the like, which needs no rule. */
        note(rules, result);
}

void landlock_allow_port(struct landlock *rules, uint16_t port)
{
    struct port_rule rule = { PORT_CONNECT, port };
    if (rules->limits_ports)
        note(rules, syscall(SYS_landlock_add_rule, rules->fd, RULE_PORT, &rule, 0));
}

bool landlock_enforce(struct landlock *rules)
{
    if (rules->fd >= 0) {
        note(rules, syscall(SYS_landlock_restrict_self, rules->fd, 0));
        close(rules->fd);
    }
    errno = rules->error;
    return rules->error == 0;
}
