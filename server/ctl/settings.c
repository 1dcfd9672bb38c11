#include "server/ctl/settings.h"

#include <poll.h>
#include <unistd.h>

#include "server/auth/directions.h"
#include "server/ctl/output.h"
#include "server/ipc/master_socket.h"

enum { MASTER_WAIT_MS = 5000, DIRECTIONS_LIMIT = 16 << 10 };

const char *from_environment(const char *name)
{
    return null_if_empty(getenv(name));
}

const char *settings_file(const char *given)
{
    const char *named = given != NULL ? given : from_environment("GODWIT_CONFIG");
    if (named != NULL)
        return named;
    return access(GODWIT_CONFIG_FILE, R_OK) == 0 ? GODWIT_CONFIG_FILE : NULL;
}

struct config *settings_load(const char *given)
{
    struct buf errors = { 0 };
    bool warned = log_enabled(LEVEL_WARN);
    if (warned)
        log_set_level(LEVEL_ERROR);
    struct config *config =
        config_load(&(struct config_source){ .file = settings_file(given) }, &errors);
    if (warned)
        log_set_level(LEVEL_INFO);
    complain_lines(buf_peek(&errors));
    buf_free(&errors);
    return config;
}

/* -1 unless there is exactly one. Another user's listener might lure a token to a false address. */
static int connect_to_master(const char *file)
{
    FILE *sockets = master_sockets_list();
    if (sockets == NULL)
        return -1;
    char *prefix = directions_socket_prefix(file);
    struct ucred peer;
    int found = -1, count = 0;
    for (int fd; (fd = master_sockets_connect_next(sockets, prefix, &peer)) >= 0;) {
        if ((peer.uid == 0 || peer.uid == geteuid()) && count++ == 0)
            found = fd;
        else
            close(fd);
    }
    fclose(sockets);
    free(prefix);
    if (count > 1)
        close(found);
    return count == 1 ? found : -1;
}

static json_t *ask_master(const char *file)
{
    struct pollfd answer = { .fd = connect_to_master(file), .events = POLLIN };
    if (answer.fd < 0)
        return NULL;
    char packet[DIRECTIONS_LIMIT];
    ssize_t size =
        poll(&answer, 1, MASTER_WAIT_MS) > 0 ? recv(answer.fd, packet, sizeof packet, 0) : 0;
    close(answer.fd);
    return size > 0 ? json_read((struct span){ packet, (size_t)size }, NULL) : NULL;
}

json_t *settings_directions(const char *given)
{
    const char *file = settings_file(given);
    json_t *directions = ask_master(file != NULL ? file : GODWIT_CONFIG_FILE);
    if (directions != NULL) {
        json_object_set_new(directions, "running", json_true());
        return directions;
    }
    struct config *config = settings_load(given);
    directions = config != NULL ? directions_new(config) : NULL;
    config_free(&config);
    return directions;
}
