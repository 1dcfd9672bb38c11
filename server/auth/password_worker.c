#include "server/auth/password_worker.h"

#include <string.h>
#include <sys/socket.h>

#include "proto/sasl_server.h"
#include "server/auth/password_file.h"
#include "server/jail/jail.h"

enum { REQUEST_LIMIT = 3 * (CREDENTIAL_LIMIT + 1) };

int password_worker_main(const struct role_setup *setup)
{
    /* The NULs at the end are never received over, and end whatever text a request has. */
    char request[REQUEST_LIMIT + 3] = "";
    while (recv(setup->queue_fd, request, REQUEST_LIMIT, 0) > 0) {
        const char *password = request + strlen(request) + 1;
        const char *hash = password + strlen(password) + 1;
        bool right = hash[0] != '\0' || setup->passwords == NULL
                         ? password_matches(password, null_if_empty(hash))
                         : password_file_matches(setup->passwords, request, password);
        explicit_bzero(request, sizeof request);
        jail_log_refusals();
        log_flush();
        send(setup->queue_fd, &right, sizeof right, MSG_NOSIGNAL);
    }
    jail_exit(EXIT_SUCCESS);
}
