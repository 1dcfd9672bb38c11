/* server/jail/landlock.h - builds and enforces one Landlock ruleset, as far as the kernel's
 * version goes. What no rule allows is refused: files, TCP ports, and reaching other processes. */
#ifndef GODWIT_SERVER_JAIL_LANDLOCK_H
#define GODWIT_SERVER_JAIL_LANDLOCK_H

#include <stdbool.h>
#include <stdint.h>

struct landlock {
    int fd, error;
    uint64_t file_rights;
    bool limits_ports; /* False if none were asked for, or the kernel is too old. */
};

int landlock_version(void); /* 0 if the kernel has none. Then the others do nothing. */

struct landlock landlock_begin(bool limit_ports, bool limit_signals);
/* A further ruleset, which leaves files and processes as they are. */
struct landlock landlock_begin_ports(void);
void landlock_allow_file(struct landlock *rules, int fd, bool is_folder, bool writing);
void landlock_allow_port(struct landlock *rules, uint16_t port);
bool landlock_enforce(struct landlock *rules); /* False, with errno set, if any step failed. */

#endif
