#include "server/auth/password_worker.h"

#include <string.h>
#include <sys/socket.h>

#include "proto/sasl_server.h"
#include "server/auth/password_file.h"
#include "server/auth/sealed_hash.h"
#include "server/jail/jail.h"

enum { REQUEST_LIMIT = 3 * (CREDENTIAL_LIMIT + 1) };

static bool matches_sealed(const char *password, const char *sealed)
{
    struct buf hash = { 0 };
    bool right = password_matches(password, hash_unseal(sealed, &hash) ? buf_text(&hash) : NULL);
    buf_free(&hash);
    return right;
}

int password_worker_main(const struct role_setup *setup)
{
    /* The NULs at the end are never received over, and end whatever text a request has. */
    char request[REQUEST_LIMIT + 3] = "";
    while (recv(setup->queue_fd, request, REQUEST_LIMIT, 0) > 0) {
        const char *password = request + strlen(request) + 1;
        const char *hash = password + strlen(password) + 1;
        bool right = hash[0] != '\0' || setup->passwords == NULL
                         ? matches_sealed(password, hash)
                         : password_file_matches(setup->passwords, request, password);
        explicit_bzero(request, sizeof request);
        jail_log_refusals();
        log_flush();
        send(setup->queue_fd, &right, sizeof right, MSG_NOSIGNAL);
    }
    jail_exit(EXIT_SUCCESS);
}
