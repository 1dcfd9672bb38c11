#include "server/net/shortage.h"

#include <errno.h>
#include <stddef.h>
#include <unistd.h>

static const char no_port[] = "No local port is free";

const char *shortage_of_error(int error)
{
    switch (error) {
    case EMFILE:
    case ENFILE:
        return "Too many open files";
    case ENOMEM:
    case ENOBUFS:
        return "The kernel is out of memory";
    case EADDRINUSE:
        return no_port;
    default:
        return NULL;
    }
}

/* Connecting a datagram socket sends nothing. */
static bool has_source_address(const struct endpoint *remote)
{
    int fd = socket(remote->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return true;
    bool has = connect(fd, &remote->any, endpoint_size(remote)) == 0 || errno != EADDRNOTAVAIL;
    close(fd);
    return has;
}

/* EADDRNOTAVAIL also means that the machine has no address in that family, which will not pass. */
const char *shortage_of_connect(int error, const struct endpoint *remote,
                                const struct endpoint *local)
{
    if (error == EAGAIN ||
        (error == EADDRNOTAVAIL && (local != NULL || has_source_address(remote))))
        return no_port;
    return shortage_of_error(error);
}

const char *shortage_now(void)
{
    struct endpoint any_port = { .v4.sin_family = AF_INET };
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return shortage_of_error(errno);
    int error = bind(fd, &any_port.any, endpoint_size(&any_port)) == 0 ? 0 : errno;
    close(fd);
    return shortage_of_error(error);
}
