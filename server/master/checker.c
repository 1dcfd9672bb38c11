#include "server/master/checker.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"

pid_t checker_start(enum role receiver, const char *interface_name,
                    const struct generation *generation, int fd)
{
    const struct config *config = generation->config;
    const struct interface_config *interface = config_interface(config, interface_name);
    pid_t pid = 0;
    if (interface != NULL) {
        struct post post = { receiver == ROLE_REPORTS ? ROLE_PARSER : ROLE_PASSWORDS,
                             (size_t)(interface - config->interfaces) };
        pid = post_spawn(post, generation, (struct post_fds){ -1, fd, -1 });
        if (pid < 0)
            log_error("cannot start the process that %s: %s",
                      post.role == ROLE_PARSER ? "reads reports" : "checks passwords",
                      strerror(errno));
    }
    close(fd);
    return pid > 0 ? pid : 0;
}

void checker_end(pid_t *pid)
{
    if (*pid != 0 && kill(*pid, SIGKILL) == 0)
        waitpid(*pid, NULL, 0);
    *pid = 0;
}
