#include "server/net/dns_client.h"

/* What replaces the deprecated calls is missing from the versions that distributions ship. */
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/random.h"
#include "base/text_file.h"
#include "server/ipc/system_files.h"
#include "server/net/hosts_file.h"
#include "server/net/shortage.h"

enum { CLASS_IN = 1, TRIES = 3, ALIAS_LIMIT = 8 };
/* In units of dns.timeout. The tries wait 1, 2 and 4, and c-ares may halve the later ones. */
enum { LONGEST_TRY = 4, SHORTEST_WAIT = 4 };
enum { HELPER_LIMIT = 128 };                       /* Each holds a socket. */
enum { AUTHENTIC_BYTE = 3, AUTHENTIC_BIT = 0x20 }; /* Where the header has its AD flag. */

struct dns_socket {
    ev_io watcher;
    LIST_ENTRY(dns_socket) link;
};

struct dns_client {
    ares_channel channel;
    struct buf servers; /* As c-ares takes them; empty for the system's. */
    int timeout_ms;
    unsigned system_version; /* Of resolv.conf, when the channel was made. */
    bool wants_proof;
    struct timer timer;
    LIST_HEAD(, dns_socket) sockets;
    /* Each helper asks one question again; see ask_patiently(). */
    LIST_HEAD(, dns_client) helpers;
    size_t helper_count;
    LIST_ENTRY(dns_client) link;
    bool finished; /* A helper that has its answer, and has left the list. */
};

struct question {
    struct dns_client *client, *helper;
    enum dns_type type;
    char *name; /* As last asked. */
    bool local;
    int64_t asked_ms;
    unsigned aliases;
    /* Of the aliases followed so far: the last, the shortest life, and whether all are proven. */
    char *alias;
    int64_t ttl_ms;
    bool secure;
    dns_client_fn *done;
    void *arg;
};

/* Follows every call that may have ended or begun a query. It frees a finished helper. */
static void settle(struct dns_client *client)
{
    if (client->finished) {
        dns_client_free(client);
        return;
    }
    struct timeval space;
    const struct timeval *wait = ares_timeout(client->channel, NULL, &space);
    if (wait != NULL)
        timer_start(&client->timer, wait->tv_sec * SECOND_MS + wait->tv_usec / 1000 + 1);
    else
        timer_stop(&client->timer);
}

static void on_timer(void *arg)
{
    struct dns_client *client = arg;
    ares_process_fd(client->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    settle(client);
}

static void on_socket_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct dns_client *client = watcher->data;
    ares_process_fd(client->channel, events & EV_READ ? watcher->fd : ARES_SOCKET_BAD,
                    events & EV_WRITE ? watcher->fd : ARES_SOCKET_BAD);
    settle(client);
}

static void on_socket_state(void *arg, ares_socket_t fd, int readable, int writable)
{
    struct dns_client *client = arg;
    struct dns_socket *socket = LIST_FIRST(&client->sockets);
    while (socket != NULL && socket->watcher.fd != fd)
        socket = LIST_NEXT(socket, link);
    if (socket != NULL) {
        ev_io_stop(process_loop, &socket->watcher);
        LIST_REMOVE(socket, link);
        free(socket);
    }
    if (!readable && !writable)
        return;
    socket = xmalloc(sizeof *socket);
    ev_io_init(&socket->watcher, on_socket_ready, fd,
               (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));
    socket->watcher.data = client;
    ev_io_start(process_loop, &socket->watcher);
    LIST_INSERT_HEAD(&client->sockets, socket, link);
}

static void list_servers(struct buf *list, const struct text_list *servers)
{
    for (size_t i = 0; i < servers->count; i++) {
        struct endpoint bare;
        bool needs_brackets = endpoint_parse(span_of(servers->items[i]), 0, &bare) &&
                              bare.any.sa_family == AF_INET6 && servers->items[i][0] != '[';
        buf_printf(list, "%s%s%s%s", i > 0 ? "," : "", needs_brackets ? "[" : "", servers->items[i],
                   needs_brackets ? "]:53" : "");
    }
}

/* c-ares takes its settings only from a file. Returns that, or -1. */
static int copy_system_settings(char path[32])
{
    int fd = memfd_create("resolv.conf", MFD_CLOEXEC);
    snprintf(path, 32, "/proc/self/fd/%d", fd);
    if (fd >= 0 && !write_all(fd, system_file(SYSTEM_RESOLV_CONF))) {
        close(fd);
        return -1;
    }
    return fd;
}

static void free_helpers(struct dns_client *client)
{
    for (struct dns_client *helper = LIST_FIRST(&client->helpers), *next; helper; helper = next) {
        next = LIST_NEXT(helper, link);
        dns_client_free(helper);
    }
    LIST_INIT(&client->helpers);
    client->helper_count = 0;
}

/* Replaces the channel if it succeeds, and drops the questions that were open. */
static int open_channel(struct dns_client *client)
{
    char path[32];
    int settings = copy_system_settings(path);
    /* With no descriptor, c-ares takes the file for empty, so it is to be read again. */
    bool readable = settings >= 0 && shortage_now() == NULL;
    client->system_version = readable ? system_file_version(SYSTEM_RESOLV_CONF) : 0;
    struct ares_options options = { .flags = ARES_FLAG_NOALIASES,
                                    .timeout = client->timeout_ms,
                                    .tries = TRIES,
                                    .resolvconf_path = path,
                                    .sock_state_cb = on_socket_state,
                                    .sock_state_cb_data = client };
    int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB |
                ARES_OPT_RESOLVCONF;
#ifdef ARES_OPT_QUERY_CACHE
    given |= ARES_OPT_QUERY_CACHE; /* Off: its own cache would ignore dns.caching. */
#endif
#ifdef ARES_OPT_MAXTIMEOUTMS
    given |= ARES_OPT_MAXTIMEOUTMS;
    options.maxtimeout = LONGEST_TRY * client->timeout_ms;
#endif
    ares_channel channel = NULL;
    int status = ares_init_options(&channel, &options, given);
    if (settings >= 0)
        close(settings);
    if (status == ARES_SUCCESS && buf_len(&client->servers) > 0)
        status = ares_set_servers_ports_csv(channel, buf_text(&client->servers));
    ares_channel unused = status == ARES_SUCCESS ? client->channel : channel;
    if (status == ARES_SUCCESS) {
        client->channel = channel;
        free_helpers(client);
    }
    if (unused != NULL)
        ares_destroy(unused);
    return status;
}

struct dns_client *dns_client_new(const struct config *config, struct buf *error)
{
    struct dns_client *client = xcalloc(1, sizeof *client);
    client->wants_proof = config->dane;
    client->timeout_ms = (int)config->dns_timeout_ms;
    list_servers(&client->servers, &config->nameservers);
    timer_init(&client->timer, on_timer, client);
    int status = open_channel(client);
    if (status == ARES_SUCCESS)
        return client;
    buf_printf(error, "cannot set up DNS from %s: %s",
               config->nameservers.count > 0 ? "dns.nameservers" : "the system's settings",
               ares_strerror(status));
    dns_client_free(client);
    return NULL;
}

bool dns_client_follow_system(struct dns_client *client)
{
    bool same = client->system_version == system_file_version(SYSTEM_RESOLV_CONF);
    return !same && shortage_now() == NULL && open_channel(client) == ARES_SUCCESS;
}

void dns_client_free(struct dns_client *client)
{
    free_helpers(client);
    if (client->channel != NULL)
        ares_destroy(client->channel);
    timer_stop(&client->timer);
    buf_free(&client->servers);
    free(client);
}

static struct dns_answer failed(const char *error)
{
    return (struct dns_answer){ .status = DNS_FAILED, .error = error };
}

static struct dns_answer lacking(const char *shortage)
{
    return (struct dns_answer){ .status = DNS_FAILED, .error = shortage, .shortage = true };
}

/* c-ares reports a socket that it could not open as a server that refused. */
static struct dns_answer refused(void)
{
    const char *shortage = shortage_now();
    return shortage != NULL ? lacking(shortage)
                            : failed("the name servers failed, refused or could not be reached");
}

static struct dns_answer answer_without_records(int status)
{
    switch (status) {
    case ARES_ENODATA:
        return (struct dns_answer){ .status = DNS_NO_DATA, .ttl_ms = INT64_MAX };
    case ARES_ENOTFOUND:
    case ARES_EBADNAME:
        return (struct dns_answer){ .status = DNS_NO_DOMAIN, .ttl_ms = INT64_MAX };
    case ARES_ETIMEOUT:
        return failed("timed out");
    case ARES_ESERVFAIL:
    case ARES_EREFUSED:
    case ARES_ECONNREFUSED: /* Older versions of c-ares report all three as this one. */
        return refused();
    case ARES_ENOMEM:
        return lacking(ares_strerror(status));
    default:
        return failed(ares_strerror(status));
    }
}

static void on_response(void *arg, int status, int timeouts, unsigned char *response, int size);

/* ares_query() cannot set AD, which asks whether the answer was validated (RFC 6840 5.7). */
static void send_query(struct question *question, ares_channel channel)
{
    unsigned char *query = NULL;
    int size = 0;
    int status =
        ares_create_query(question->name, CLASS_IN, (int)question->type,
                          (unsigned short)random_below(UINT16_MAX + 1), 1, &query, &size, 0);
    if (status != ARES_SUCCESS) {
        on_response(question, status, 0, NULL, 0);
        return;
    }
    if (question->client->wants_proof)
        query[AUTHENTIC_BYTE] |= AUTHENTIC_BIT;
    ares_send(channel, query, size, on_response, question);
    ares_free_string(query);
}

static void send_question(struct question *question)
{
    struct dns_client *client = question->helper != NULL ? question->helper : question->client;
    question->asked_ms = elapsed_ms();
    if (question->local)
        ares_search(client->channel, question->name, CLASS_IN, (int)question->type, on_response,
                    question);
    else
        send_query(question, client->channel);
    settle(client);
}

/* From 1.32, c-ares times a query by how fast the server has answered before, and so gives a name
 * that the server has not cached under two seconds. No option turns that off, but a new channel
 * has no such memory. False if the question has had its time, or no channel can be made. */
static bool ask_patiently(struct question *question)
{
    struct dns_client *client = question->client;
    if (elapsed_ms() - question->asked_ms >= (int64_t)SHORTEST_WAIT * client->timeout_ms ||
        client->helper_count == HELPER_LIMIT || shortage_now() != NULL)
        return false;
    struct dns_client *helper = xcalloc(1, sizeof *helper);
    helper->timeout_ms = client->timeout_ms;
    buf_append(&helper->servers, buf_peek(&client->servers));
    timer_init(&helper->timer, on_timer, helper);
    if (open_channel(helper) != ARES_SUCCESS) {
        dns_client_free(helper);
        return false;
    }
    LIST_INSERT_HEAD(&client->helpers, helper, link);
    client->helper_count++;
    question->helper = helper;
    send_question(question);
    return true;
}

static void question_free(struct question *question)
{
    free(question->name);
    free(question->alias);
    free(question);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): c-ares fixes the signature. */
static void on_response(void *arg, int status, int timeouts, unsigned char *response, int size)
{
    struct question *question = arg;
    if (status == ARES_EDESTRUCTION) {
        question_free(question);
        return;
    }
    if (question->helper != NULL) {
        LIST_REMOVE(question->helper, link);
        question->client->helper_count--;
        question->helper->finished = true;
        question->helper = NULL;
    } else if (status == ARES_ETIMEOUT && ask_patiently(question)) {
        return;
    }
    struct dns_answer answer =
        status == ARES_SUCCESS
            ? dns_answer_read((struct span){ (char *)response, (size_t)size }, question->type)
            : answer_without_records(status);
    if (answer.ttl_ms < question->ttl_ms)
        question->ttl_ms = answer.ttl_ms;
    answer.ttl_ms = question->ttl_ms;
    question->secure &= answer.secure;
    answer.secure = question->secure;

    /* Not every server follows an alias to its end. */
    if (answer.status == DNS_NO_DATA && answer.alias != NULL) {
        free(question->alias);
        question->alias = xstrdup(answer.alias);
        dns_answer_free(&answer);
        if (question->aliases++ < ALIAS_LIMIT) {
            free(question->name);
            question->name = xstrdup(question->alias);
            question->local = false;
            send_question(question);
            return;
        }
        answer = failed("too many CNAME records in a row");
    } else if (answer.alias == NULL && question->alias != NULL) {
        answer.alias = xstrdup(question->alias);
    }
    question->done(question->arg, answer);
    question_free(question);
}

/* A name that the file lists in either family is not asked of the DNS in the other. */
static bool read_hosts_file(enum dns_type type, const char *name, struct dns_answer *answer)
{
    *answer = answer_without_records(ARES_ENODATA);
    return hosts_file_find(system_file(SYSTEM_HOSTS), name, type, answer);
}

bool dns_client_lists(struct dns_client *client, const char *name)
{
    struct dns_answer answer;
    bool listed = read_hosts_file(DNS_A, name, &answer);
    dns_answer_free(&answer);
    return listed;
}

void dns_client_ask(struct dns_client *client, enum dns_type type, const char *name, bool local,
                    dns_client_fn *done, void *arg)
{
    struct dns_answer listed;
    if (local && read_hosts_file(type, name, &listed)) {
        done(arg, listed);
        return;
    }
    struct question *question = xmalloc(sizeof *question);
    *question = (struct question){ .client = client,
                                   .type = type,
                                   .name = xstrdup(name),
                                   .local = local,
                                   .ttl_ms = INT64_MAX,
                                   .secure = client->wants_proof && !local,
                                   .done = done,
                                   .arg = arg };
    send_question(question);
}
