/* t/fuzz/proxies.c - who a client is said to be: PROXY, XCLIENT, XFORWARD and AUTH.
 * Also the replies of a SOCKS5 proxy. */
#include <arpa/inet.h>
#include <string.h>

#include "proto/client_attributes.h"
#include "proto/proxy_header.h"
#include "proto/sasl_server.h"
#include "proto/socks.h"
#include "t/fuzz/fuzz.h"

static bool is_address(const char *text)
{
    struct in6_addr bytes;
    return inet_pton(AF_INET, text, &bytes) == 1 || inet_pton(AF_INET6, text, &bytes) == 1;
}

static bool is_plain_text(const char *text)
{
    for (const char *at = text; *at != '\0'; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            return false;
    return span_is_utf8(span_of(text));
}

static void read_proxy_header(struct span input)
{
    struct proxy_header whole, joined;
    struct span after = input;
    enum proxy_result expected = proxy_header_read(&after, &whole), result = PROXY_NEED_MORE;
    for (struct span unsent = input; unsent.len > 0 && result == PROXY_NEED_MORE;) {
        fuzz_piece(&unsent);
        struct span arrived = span_head(input, input.len - unsent.len);
        result = proxy_header_read(&arrived, &joined);
        assert(arrived.ptr == (result == PROXY_COMPLETE ? after.ptr : input.ptr));
    }
    assert(result == expected);
    if (result != PROXY_COMPLETE)
        return;
    assert(after.len < input.len && strcmp(whole.address, joined.address) == 0);
    assert(whole.address[0] == '\0' || (is_address(whole.address) && whole.port == joined.port));
}

static void read_attributes(struct span lines, const char *names)
{
    struct client_attributes set = { 0 };
    while (lines.len > 0) {
        struct client_attributes before = set;
        if (!client_attributes_add(&set, span_cut(&lines, '\n'), names))
            assert(memcmp(&before, &set, sizeof set) == 0);
        for (enum attribute which = 0; which < ATTRIBUTES; which++)
            assert(set.values[which] == NULL || is_plain_text(set.values[which]));
        const char *address = client_attribute(&set, ATTRIBUTE_ADDR);
        assert(address == NULL || is_address(address));
    }
    assert(strstr(names, "LOGIN") != NULL || set.values[ATTRIBUTE_LOGIN] == NULL);
    client_attributes_free(&set);
}

static bool is_credential(const char *text)
{
    return text[0] != '\0' && strlen(text) <= CREDENTIAL_LIMIT && span_is_utf8(span_of(text));
}

static void log_in(struct span lines, enum sasl_mechanism mechanism)
{
    struct sasl_server server = { .mechanism = mechanism };
    enum sasl_progress progress = SASL_CONTINUES;
    for (int turn = 0; progress == SASL_CONTINUES; turn++) {
        assert(turn < 2 && sasl_server_challenge(&server) != NULL);
        progress = sasl_server_take(&server, span_cut(&lines, '\n'));
    }
    if (progress == SASL_COMPLETE)
        assert(is_credential(server.user) && is_plain_text(server.user) &&
               is_credential(server.password));
    sasl_server_free(&server);
}

static void read_socks(struct span input, const char *login)
{
    struct socks_client whole = { .target.v4.sin_family = AF_INET, .user = login, .pass = login };
    struct socks_client joined = whole;
    struct buf said = { 0 }, said_in_pieces = { 0 };
    struct span after = input, arrived = span_head(input, 0);
    enum socks_result expected = socks_read(&whole, &after, &said), result = SOCKS_NEED_MORE;
    while (input.len > 0 && result == SOCKS_NEED_MORE) {
        arrived.len += fuzz_piece(&input).len;
        result = socks_read(&joined, &arrived, &said_in_pieces);
    }
    assert(result == expected && arrived.ptr == after.ptr);
    assert(span_equal(buf_peek(&said), buf_peek(&said_in_pieces)));
    assert((whole.cause != NULL) == (result == SOCKS_HOST_FAILED || result == SOCKS_PROXY_FAILED));
    buf_free(&said);
    buf_free(&said_in_pieces);
}

void fuzz(struct span input)
{
    read_socks(input, NULL);
    read_socks(input, "login");
    read_proxy_header(input);
    read_attributes(input, XCLIENT_ATTRIBUTES);
    read_attributes(input, XFORWARD_ATTRIBUTES);
    log_in(input, SASL_PLAIN);
    log_in(input, SASL_LOGIN);
}
