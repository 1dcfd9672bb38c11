#include "server/ipc/master_socket.h"

#include <inttypes.h>
#include <libgen.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/hex.h"
#include "base/random.h"

enum { LISTENING_FLAG = 1 << 16 }; /* In /proc/net/unix. */
enum { DIGEST_BYTES = 16 };

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83 /* Since Linux 6.16. */
#endif

int master_socket_listen(const char *prefix, int backlog)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    int length =
        snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s%08" PRIx32 "%08" PRIx32,
                 prefix, random_below(UINT32_MAX), random_below(UINT32_MAX));
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Hanging up closes any descriptor that a client has sent, and closing one can block. */
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &(int){ 0 }, sizeof(int));
    if (fd >= 0 && (bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, backlog) < 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

FILE *master_sockets_list(void)
{
    return fopen("/proc/net/unix", "re");
}

static int connect_to(struct span name, struct ucred *peer)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (!span_copy(address.sun_path + 1, sizeof address.sun_path - 1, name))
        return -1;
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + name.len);
    socklen_t peer_size = sizeof *peer;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && (connect(fd, (struct sockaddr *)&address, size) < 0 ||
                    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &peer_size) < 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Empty unless this line of /proc/net/unix is a listener with an abstract name. */
static struct span listener_name(const char *line)
{
    const char *name = strstr(line, " @");
    struct span rest = span_of(line);
    for (int column = 0; column < 3; column++)
        span_cut(&rest, ' ');
    bool listens = name != NULL && (strtoul(rest.ptr, NULL, 16) & LISTENING_FLAG) != 0;
    return listens ? span_trim(span_of(name + 2)) : SPAN("");
}

int master_sockets_connect_next(FILE *list, const char *prefix, struct ucred *peer)
{
    int fd = -1;
    for (char line[512]; fd < 0 && fgets(line, sizeof line, list) != NULL;) {
        struct span name = listener_name(line);
        if (span_starts(name, prefix))
            fd = connect_to(name, peer);
    }
    return fd;
}

/* Only the folder is resolved. The file may be a link that has been pointed elsewhere since. */
char *directions_socket_prefix(const char *settings_file)
{
    const char *overriding = null_if_empty(getenv("NODE_CONFIG_PATH"));
    if (overriding != NULL)
        settings_file = overriding;
    char *copy = xstrdup(settings_file), *folder = realpath(dirname(copy), NULL);
    const char *slash = strrchr(settings_file, '/');
    char *path = folder != NULL
                     ? xasprintf("%s/%s", folder, slash != NULL ? slash + 1 : settings_file)
                     : xstrdup(settings_file);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    char text[2 * DIGEST_BYTES + 1];
    hex_write(text, SHA256((const unsigned char *)path, strlen(path), digest), DIGEST_BYTES);
    free(path);
    free(folder);
    free(copy);
    return xasprintf("godwit/directions/%s/", text);
}
