#include "proto/socks.h"

#include <string.h>

enum { SOCKS_VERSION = 5, LOGIN_VERSION = 1, COMMAND_CONNECT = 1, REPLY_HEAD = 4, PORT_SIZE = 2 };
enum { METHOD_NONE = 0, METHOD_LOGIN = 2 };
enum { TYPE_IPV4 = 1, TYPE_NAME = 3, TYPE_IPV6 = 4 };
enum { HOST_UNREACHABLE = 4, CONNECTION_REFUSED = 5, TTL_EXPIRED = 6 };

static const char not_socks[] = "its reply is not SOCKS5";

void socks_start(const struct socks_client *client, struct buf *out)
{
    buf_append_byte(out, SOCKS_VERSION);
    buf_append_byte(out, client->user != NULL ? 2 : 1);
    buf_append_byte(out, METHOD_NONE);
    if (client->user != NULL)
        buf_append_byte(out, METHOD_LOGIN);
}

static void append_counted(struct buf *out, const char *text)
{
    buf_append_byte(out, (char)strlen(text));
    buf_append_text(out, text);
}

static void log_in(struct socks_client *client, struct buf *out)
{
    client->step = SOCKS_AT_LOGIN;
    buf_append_byte(out, LOGIN_VERSION);
    append_counted(out, client->user);
    append_counted(out, client->pass);
}

static void ask_to_connect(struct socks_client *client, struct buf *out)
{
    const struct endpoint *target = &client->target;
    const char head[] = { SOCKS_VERSION, COMMAND_CONNECT, 0,
                          target->any.sa_family == AF_INET ? TYPE_IPV4 : TYPE_IPV6 };
    client->step = SOCKS_AT_CONNECT;
    buf_append(out, (struct span){ head, sizeof head });
    buf_append(out, endpoint_bytes(target));
    buf_append_byte(out, (char)(endpoint_port(target) >> 8));
    buf_append_byte(out, (char)endpoint_port(target));
}

/* The replies before CONNECT have two bytes. Returns NULL, or the cause of a failure. */
static const char *take_short_reply(struct socks_client *client, const unsigned char *reply,
                                    struct buf *out)
{
    bool at_login = client->step == SOCKS_AT_LOGIN;
    /* Some proxies answer a login with the version of SOCKS itself. */
    if (reply[0] != SOCKS_VERSION && !(at_login && reply[0] == LOGIN_VERSION))
        return not_socks;
    if (reply[1] == 0)
        ask_to_connect(client, out);
    else if (at_login)
        return "it refused the login";
    else if (client->user == NULL)
        return "it wants a login, or does not serve this client";
    else if (reply[1] != METHOD_LOGIN)
        return "it takes no login by password, or does not serve this client";
    else
        log_in(client, out);
    return NULL;
}

static enum socks_result refusal(struct socks_client *client, unsigned code)
{
    static const char *const causes[] = {
        [1] = "it reports a failure of its own",
        [2] = "its rules forbid the connection",
        [3] = "it has no route to that network",
        [HOST_UNREACHABLE] = "the host is unreachable",
        [CONNECTION_REFUSED] = "the host refused the connection",
        [TTL_EXPIRED] = "timed out",
        [7] = "it does not offer CONNECT",
        [8] = "it does not offer that address family",
    };
    client->cause = code < COUNT_OF(causes) ? causes[code] : "it reports an unknown failure";
    return code >= HOST_UNREACHABLE && code <= TTL_EXPIRED ? SOCKS_HOST_FAILED : SOCKS_PROXY_FAILED;
}

static void take_bound_address(struct socks_client *client, const unsigned char *reply)
{
    struct endpoint given = { 0 };
    if (reply[3] == TYPE_IPV4) {
        given.v4.sin_family = AF_INET;
        memcpy(&given.v4.sin_addr, reply + REPLY_HEAD, sizeof given.v4.sin_addr);
    } else if (reply[3] == TYPE_IPV6) {
        given.v6.sin6_family = AF_INET6;
        memcpy(&given.v6.sin6_addr, reply + REPLY_HEAD, sizeof given.v6.sin6_addr);
    }
    if (!endpoint_from_sockaddr(&given.any, &client->bound) ||
        endpoint_is_unspecified(&client->bound))
        client->bound = (struct endpoint){ 0 };
}

/* A refusal counts from its second byte, as a proxy may close without sending the rest. */
static enum socks_result take_connect_reply(struct socks_client *client, struct span *input)
{
    const unsigned char *reply = (const unsigned char *)input->ptr;
    if (reply[0] == SOCKS_VERSION && reply[1] != 0)
        return refusal(client, reply[1]);
    if (input->len <= REPLY_HEAD)
        return SOCKS_NEED_MORE;
    size_t address_size = reply[3] == TYPE_IPV4   ? sizeof(struct in_addr)
                          : reply[3] == TYPE_IPV6 ? sizeof(struct in6_addr)
                          : reply[3] == TYPE_NAME ? 1U + reply[REPLY_HEAD]
                                                  : 0;
    if (reply[0] != SOCKS_VERSION || address_size == 0) {
        client->cause = not_socks;
        return SOCKS_PROXY_FAILED;
    }
    if (input->len < REPLY_HEAD + address_size + PORT_SIZE)
        return SOCKS_NEED_MORE;
    take_bound_address(client, reply);
    *input = span_skip(*input, REPLY_HEAD + address_size + PORT_SIZE);
    return SOCKS_CONNECTED;
}

enum socks_result socks_read(struct socks_client *client, struct span *input, struct buf *out)
{
    for (; input->len >= 2; *input = span_skip(*input, 2)) {
        if (client->step == SOCKS_AT_CONNECT)
            return take_connect_reply(client, input);
        client->cause = take_short_reply(client, (const unsigned char *)input->ptr, out);
        if (client->cause != NULL)
            return SOCKS_PROXY_FAILED;
    }
    return SOCKS_NEED_MORE;
}
