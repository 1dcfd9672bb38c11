#include "server/master/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/config/unsubscribe.h"

enum {
    BACKLOG = 4096,
    PORT_WAIT_MS = 1000, /* The receivers of a master that was just killed take a moment to die. */
    RETRY_MS = 10,
};

/* How far to go with each address. */
enum reach { TRY_ADDRESS, TRY_PORT, LISTEN };

struct opening {
    enum reach reach;
    const struct listeners *old;
    struct buf *error;
};

static void add(struct listeners *listeners, struct listener listener)
{
    listeners->items = xreallocarray(listeners->items, listeners->count + 1, sizeof listener);
    listeners->items[listeners->count++] = listener;
}

static bool overlap(const struct endpoint *a, const struct endpoint *b)
{
    return a->any.sa_family == b->any.sa_family && endpoint_port(a) == endpoint_port(b) &&
           (endpoint_same_address(a, b) || endpoint_is_unspecified(a) ||
            endpoint_is_unspecified(b));
}

static const struct listener *find_overlap(const struct listeners *listeners,
                                           const struct endpoint *address)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (overlap(&listeners->items[i].address, address))
            return &listeners->items[i];
    }
    return NULL;
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

/* A reload may move a port between one address and all of them, and the new socket has to listen
 * before the old one closes. Only those two ask to share it: a second godwit finds it in use. */
static void share_port(int fd, const struct endpoint *address, const struct listeners *old,
                       bool shared)
{
    for (size_t i = 0; i < old->count; i++) {
        if (overlap(&old->items[i].address, address)) {
            set_option(old->items[i].fd, SOL_SOCKET, SO_REUSEPORT, shared);
            set_option(fd, SOL_SOCKET, SO_REUSEPORT, shared);
        }
    }
}

static bool bind_patiently(int fd, const struct endpoint *address, int64_t wait_ms)
{
    int64_t deadline = elapsed_ms() + wait_ms;
    while (bind(fd, &address->any, endpoint_size(address)) != 0) {
        if (errno != EADDRINUSE || elapsed_ms() >= deadline)
            return false;
        poll(NULL, 0, RETRY_MS);
    }
    return true;
}

/* Sets errno on failure. */
static int open_socket(const struct endpoint *address, const struct opening *opening)
{
    const struct listeners *old = opening->old;
    for (size_t i = 0; i < old->count; i++) {
        const struct endpoint *held = &old->items[i].address;
        if (endpoint_same_address(held, address) && endpoint_port(held) == endpoint_port(address))
            return fcntl(old->items[i].fd, F_DUPFD_CLOEXEC, 0);
    }

    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    if (address->any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, true);
    struct endpoint bound = *address;
    if (opening->reach == TRY_ADDRESS)
        endpoint_set_port(&bound, 0);
    share_port(fd, address, old, true);
    bool good = bind_patiently(fd, &bound, old->count == 0 ? PORT_WAIT_MS : 0) &&
                (opening->reach != LISTEN || listen(fd, BACKLOG) == 0);
    int failure = errno;
    share_port(fd, address, old, false);
    if (good)
        return fd;
    close(fd);
    errno = failure;
    return -1;
}

static void append_setting(const struct listener *listener, struct buf *error)
{
    if (listener->interface != NULL)
        buf_printf(error, "smtpInterfaces.%s", listener->interface->key);
    else
        buf_append_text(error, listener->unsubscribes ? "unsubscribe" : "api");
}

static void explain(const struct listener *listener, const char *cause, struct buf *error)
{
    char text[INET6_ADDRSTRLEN];
    bool v6 = listener->address.any.sa_family == AF_INET6;
    append_setting(listener, error);
    buf_printf(error, ": cannot listen on %s%s%s:%u: %s\n", v6 ? "[" : "",
               endpoint_address(&listener->address, text), v6 ? "]" : "",
               endpoint_port(&listener->address), cause);
}

/* An optional address is skipped on a host without IPv6. */
static bool listen_on(struct listeners *listeners, struct listener wanted, bool optional,
                      const struct opening *opening)
{
    const struct listener *rival = find_overlap(listeners, &wanted.address);
    if (rival != NULL && rival->interface == wanted.interface &&
        rival->unsubscribes == wanted.unsubscribes)
        return true;
    if (rival != NULL) {
        struct buf cause = { 0 };
        append_setting(rival, &cause);
        buf_append_text(&cause, " has the same port");
        explain(&wanted, buf_text(&cause), opening->error);
        buf_free(&cause);
        return false;
    }
    wanted.fd = open_socket(&wanted.address, opening);
    if (wanted.fd >= 0)
        add(listeners, wanted);
    else if (optional && (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL))
        return true;
    else
        explain(&wanted, strerror(errno), opening->error);
    return wanted.fd >= 0;
}

static bool has_ipv4(const struct addrinfo *found)
{
    while (found != NULL && found->ai_family != AF_INET)
        found = found->ai_next;
    return found != NULL;
}

static bool open_host(struct listeners *listeners, struct listener wanted, const char *host,
                      int64_t port, const struct opening *opening)
{
    if (host != NULL && strcmp(host, "::") == 0)
        host = NULL;
    struct addrinfo hints = { .ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    int failure = getaddrinfo(host, "0", &hints, &found);
    if (failure != 0) {
        append_setting(&wanted, opening->error);
        buf_printf(opening->error, ".host: cannot resolve \"%s\": %s\n",
                   host != NULL ? host : "::", gai_strerror(failure));
        return false;
    }
    bool good = true;
    for (const struct addrinfo *each = found; good && each != NULL; each = each->ai_next) {
        if (!endpoint_from_sockaddr(each->ai_addr, &wanted.address))
            continue;
        endpoint_set_port(&wanted.address, (uint16_t)port);
        bool optional = each->ai_family == AF_INET6 && has_ipv4(found);
        good = listen_on(listeners, wanted, optional, opening);
    }
    freeaddrinfo(found);
    return good;
}

/* Mail still has to go out where port 25 is another program's, or not ours to take. */
static void open_if_free(struct listeners *listeners, const struct interface_config *interface,
                         struct opening opening)
{
    struct buf error = { 0 };
    opening.error = &error;
    if (!open_host(listeners, (struct listener){ .interface = interface }, interface->host,
                   interface->port, &opening))
        log_warn("%.*s; late bounces and complaints do not reach this node until that interface "
                 "has a host and port that it can use",
                 SPAN_ARG(span_trim(buf_peek(&error))));
    buf_free(&error);
}

static bool open_all(struct listeners *listeners, const struct config *config,
                     const struct opening *opening)
{
    bool good = true;
    for (size_t i = 0; good && i < config->interface_count; i++) {
        const struct interface_config *interface = &config->interfaces[i];
        if (!interface->is_optional)
            good = open_host(listeners, (struct listener){ .interface = interface },
                             interface->host, interface->port, opening);
    }
    if (good && config->api.enabled)
        good = open_host(listeners, (struct listener){ 0 }, config->api.host, config->api.port,
                         opening);
    if (good && unsubscribe_is_on(config))
        good = open_host(listeners, (struct listener){ .unsubscribes = true },
                         unsubscribe_host(config), unsubscribe_port(config), opening);
    for (size_t i = 0; good && opening->reach == LISTEN && i < config->interface_count; i++)
        if (config->interfaces[i].is_optional)
            open_if_free(listeners, &config->interfaces[i], *opening);
    if (!good)
        listeners_close(listeners);
    return good;
}

bool listeners_open(struct listeners *listeners, const struct config *config,
                    const struct listeners *old, struct buf *error)
{
    return open_all(listeners, config, &(struct opening){ LISTEN, old, error });
}

bool listeners_check(const struct config *config, const struct listeners *old, struct buf *error)
{
    static const struct listeners none;
    struct opening opening = { TRY_ADDRESS, &none, error };
    if (old != NULL)
        opening = (struct opening){ TRY_PORT, old, error };
    struct listeners tried = { 0 };
    bool good = open_all(&tried, config, &opening);
    listeners_close(&tried);
    return good;
}

void listeners_adopt(struct listeners *listeners, int fd)
{
    struct listener listener = { .fd = fd };
    if (getsockname(fd, &listener.address.any, &(socklen_t){ sizeof listener.address }) == 0)
        add(listeners, listener);
    else
        close(fd);
}

void listeners_close(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++)
        close(listeners->items[i].fd);
    free(listeners->items);
    *listeners = (struct listeners){ 0 };
}

static void turn_away_backlog(const struct listener *listener)
{
    char *reply = xasprintf("421 4.3.2 %s is shutting down, try again later\r\n",
                            listener->interface->hostname);
    for (int i = 0; i <= BACKLOG; i++) {
        int client = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client < 0)
            break;
        if (!listener->interface->secure || listener->interface->secured)
            send(client, reply, strlen(reply), MSG_NOSIGNAL);
        close(client);
    }
    free(reply);
}

void listeners_turn_away(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++)
        if (listeners->items[i].interface != NULL)
            turn_away_backlog(&listeners->items[i]);
    listeners_close(listeners);
}
