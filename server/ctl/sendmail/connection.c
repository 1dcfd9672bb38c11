#include "server/ctl/sendmail/connection.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <string.h>
#include <unistd.h>

#include "base/text_file.h"
#include "proto/address.h"
#include "proto/sasl_client.h"
#include "server/net/client_tls.h"
#include "server/net/trust.h"

enum { CONNECT_SECONDS = 5, GREETING_SECONDS = 15, REPLY_SECONDS = 300 };

static void set_timeout(int fd, int direction, int seconds)
{
    const struct timeval limit = { .tv_sec = seconds };
    setsockopt(fd, SOL_SOCKET, direction, &limit, sizeof limit);
}

static const char *socket_problem(void)
{
    if (errno == 0)
        return "it closed the connection";
    return strerror(errno == EAGAIN || errno == EINPROGRESS ? ETIMEDOUT : errno);
}

static struct failure outage(const char *cause)
{
    return failure_local(FAILED_HOST, 421, STATUS(4, 4, 1), "%s", cause);
}

static int connect_to(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    if (fd < 0)
        return -1;
    set_timeout(fd, SO_SNDTIMEO, CONNECT_SECONDS);
    if (connect(fd, address->ai_addr, address->ai_addrlen) != 0) {
        int cause = errno;
        close(fd);
        errno = cause;
        return -1;
    }
    set_timeout(fd, SO_SNDTIMEO, REPLY_SECONDS);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

int relay_dial(const struct sendmail_settings *settings, struct failure *failure)
{
    struct addrinfo *addresses;
    int error = getaddrinfo(settings->host, settings->port,
                            &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &addresses);
    if (error != 0) {
        *failure = outage(gai_strerror(error));
        return -1;
    }
    int fd = -1;
    for (const struct addrinfo *each = addresses; each != NULL && fd < 0; each = each->ai_next)
        fd = connect_to(each);
    if (fd < 0)
        *failure = outage(socket_problem());
    freeaddrinfo(addresses);
    return fd;
}

bool relay_connection_break(struct relay_connection *connection, const char *cause)
{
    if (!connection->is_broken)
        connection->failure = outage(cause);
    connection->is_broken = true;
    return false;
}

static bool break_because(struct relay_connection *connection, const char *what, const char *why)
{
    char *cause = xasprintf("%s: %s", what, why);
    relay_connection_break(connection, cause);
    free(cause);
    return false;
}

bool relay_connection_flush(struct relay_connection *connection)
{
    struct span bytes = buf_peek(&connection->output);
    errno = 0;
    bool written = !connection->is_broken &&
                   (connection->tls != NULL && bytes.len > 0
                        ? SSL_write_ex(connection->tls, bytes.ptr, bytes.len, &(size_t){ 0 }) == 1
                        : write_all(connection->socket, bytes));
    buf_clear(&connection->output);
    return written || relay_connection_break(connection, socket_problem());
}

/* Nothing is pipelined, so what follows a reply is dropped. Text that was slipped in after the
 * reply to STARTTLS thus never passes for encrypted. */
static bool read_reply(struct relay_connection *connection)
{
    enum reply_result result = REPLY_NEED_MORE;
    while (result == REPLY_NEED_MORE) {
        char chunk[REPLY_KEPT];
        errno = 0;
        ssize_t size = connection->tls != NULL ? SSL_read(connection->tls, chunk, sizeof chunk)
                                               : read(connection->socket, chunk, sizeof chunk);
        if (size < 0 && errno == EINTR)
            continue;
        if (size <= 0)
            return relay_connection_break(connection, socket_problem());
        result = reply_parse(&connection->parser, &(struct span){ chunk, (size_t)size },
                             &connection->reply);
    }
    return result == REPLY_COMPLETE || relay_connection_break(connection, "it does not speak SMTP");
}

bool relay_connection_exchange(struct relay_connection *connection, int expected_class)
{
    if (!relay_connection_flush(connection) || !read_reply(connection))
        return false;
    if (connection->reply.code / 100 == expected_class)
        return true;
    connection->failure = reply_to_failure(&connection->reply, FAILED_MESSAGE);
    return false;
}

static bool shake_hands(struct relay_connection *connection)
{
    const struct sendmail_settings *settings = connection->settings;
    bool verifies = settings->tls != TLS_IF_OFFERED;
    const char *why = NULL;
    X509_STORE *trusted = settings->tls_ca != NULL ? trust_read(settings->tls_ca, &why) : NULL;
    if (settings->tls_ca != NULL && trusted == NULL)
        return break_because(connection, "cannot read tlsCa", why);
    SSL_CTX *context = must_allocate(SSL_CTX_new(TLS_client_method()));
    SSL *tls = connection->tls = tls_client_new(context, settings->host, false);
    if (verifies) {
        tls_check_name(tls, settings->host, trusted);
        tls_require_strength(tls);
    }
    X509_STORE_free(trusted);
    SSL_CTX_free(context);
    ERR_clear_error();
    errno = 0;
    if (SSL_set_fd(tls, connection->socket) != 1 || SSL_connect(tls) != 1) {
        why = ERR_reason_error_string(ERR_peek_error());
        return break_because(connection, "TLS failed", why != NULL ? why : socket_problem());
    }
    why = verifies ? tls_distrust(tls) : NULL;
    return why == NULL || break_because(connection, "its certificate is not trusted", why);
}

/* Remote servers often turn away a client that calls itself localhost. */
static bool say_hello(struct relay_connection *connection)
{
    char name[256] = "";
    if (!connection->settings->is_local)
        gethostname(name, sizeof name - 1);
    buf_append_text(&connection->output, "EHLO ");
    if (!address_store_domain(span_of(name), &connection->output))
        buf_append_text(&connection->output, "localhost");
    buf_append_text(&connection->output, "\r\n");
    if (!relay_connection_exchange(connection, 2))
        return false;
    connection->offers = capabilities_read(&connection->reply);
    struct span lines = connection->reply.lines, first = reply_next_text(&lines);
    const char *domain = connection->settings->domain;
    buf_clear(&connection->domain);
    if (!address_store_domain(domain != NULL ? span_of(domain) : span_cut(&first, ' '),
                              &connection->domain))
        buf_append_text(&connection->domain, "localhost");
    return true;
}

static bool start_tls(struct relay_connection *connection)
{
    bool is_required = connection->settings->tls == TLS_STARTTLS;
    if (!is_required && connection->settings->tls != TLS_IF_OFFERED)
        return true;
    if (!connection->offers.starttls)
        return !is_required || relay_connection_break(connection, "it does not offer STARTTLS");
    buf_append_text(&connection->output, "STARTTLS\r\n");
    if (relay_connection_exchange(connection, 2))
        return shake_hands(connection) && say_hello(connection);
    if (!is_required)
        return !connection->is_broken;
    return break_because(connection, "it refused STARTTLS", connection->failure.cause);
}

/* A wrong password is the operator's to mend, so it counts as temporary whatever the reply. */
static bool log_in(struct relay_connection *connection)
{
    struct buf *output = &connection->output, first = { 0 };
    struct sasl_client client = {
        .mechanism = sasl_mechanism_choose(connection->offers.mechanisms &
                                           (SASL_PLAIN | SASL_LOGIN | SASL_CRAM_MD5)),
        .user = connection->settings->user,
        .pass = connection->settings->password,
    };
    if (client.mechanism == SASL_NONE)
        return relay_connection_break(connection, "it offers no login by password");
    sasl_client_start(&client, &first);
    buf_printf(output, "AUTH %s%s%s\r\n", sasl_mechanism_name(client.mechanism),
               buf_len(&first) > 0 ? " " : "", buf_text(&first));
    buf_free(&first);
    while (!relay_connection_exchange(connection, 2)) {
        struct span lines = connection->reply.lines;
        if (connection->is_broken || connection->reply.code != 334 ||
            !sasl_client_answer(&client, reply_next_text(&lines), output))
            return break_because(connection, "the login failed", connection->failure.cause);
        buf_append_text(output, "\r\n");
    }
    return true;
}

bool relay_connection_open(struct relay_connection *connection)
{
    const struct sendmail_settings *settings = connection->settings;
    connection->socket = relay_dial(settings, &connection->failure);
    connection->is_broken = connection->socket < 0;
    if (connection->is_broken)
        return false;
    set_timeout(connection->socket, SO_RCVTIMEO, GREETING_SECONDS);
    if ((settings->tls == TLS_IMPLICIT && !shake_hands(connection)) ||
        !relay_connection_exchange(connection, 2))
        return false;
    set_timeout(connection->socket, SO_RCVTIMEO, REPLY_SECONDS);
    return say_hello(connection) && start_tls(connection) &&
           (settings->user == NULL || log_in(connection));
}

void relay_connection_close(struct relay_connection *connection)
{
    buf_clear(&connection->output);
    buf_append_text(&connection->output, "QUIT\r\n");
    relay_connection_flush(connection);
    SSL_free(connection->tls);
    if (connection->socket >= 0)
        close(connection->socket);
    buf_free(&connection->output);
    buf_free(&connection->domain);
}
