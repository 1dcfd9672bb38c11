#include <string.h>
#include <unistd.h>

#include "base/loop.h"
#include "server/net/stream.h"
#include "t/unit/unit.h"

#define run_until(condition)                                                                       \
    while (!(condition))                                                                           \
    ev_run(process_loop, EVRUN_ONCE)

static struct side {
    struct stream *stream;
    struct buf got;
    char cause[200];
    int reads, closes;
    bool connected, secured;
    bool hoards, frees_on_input;
} client, server;

static void on_connected(void *arg)
{
    ((struct side *)arg)->connected = true;
}

static void on_secured(void *arg)
{
    ((struct side *)arg)->secured = true;
}

static void on_readable(void *arg)
{
    struct side *side = arg;
    side->reads++;
    if (side->hoards)
        return;
    buf_append(&side->got, stream_input(side->stream));
    stream_consume(side->stream, stream_input(side->stream).len);
    if (side->frees_on_input)
        stream_free(&side->stream);
}

static void on_closed(void *arg, const char *cause)
{
    struct side *side = arg;
    side->closes++;
    span_copy(side->cause, sizeof side->cause, span_of(cause));
}

static const struct stream_events events = {
    .connected = on_connected, .secured = on_secured, .readable = on_readable, .closed = on_closed
};

static int bind_loopback(struct endpoint *address)
{
    ck_assert(endpoint_parse(SPAN("127.0.0.1"), 0, address));
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(fd, &address->any, endpoint_size(address)), 0);
    ck_assert_int_eq(getsockname(fd, &address->any, &(socklen_t){ sizeof *address }), 0);
    return fd;
}

static int server_fd;

static void connect_sides(void)
{
    loop_open();
    struct endpoint address;
    int listener = bind_loopback(&address);
    ck_assert_int_eq(listen(listener, 1), 0);
    client.stream = stream_connect(&address, NULL, &events, &client);
    run_until(client.connected);
    server_fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    server.stream = stream_new(server_fd, &events, &server);
    close(listener);
}

static SSL *new_tls(bool accepting)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    SSL *tls = SSL_new(context);
    SSL_CTX_free(context);
    if (!accepting) {
        SSL_set_connect_state(tls);
        return tls;
    }
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    X509_sign(certificate, key, EVP_sha256());
    ck_assert_int_eq(SSL_use_cert_and_key(tls, certificate, key, NULL, 1), 1);
    X509_free(certificate);
    EVP_PKEY_free(key);
    SSL_set_accept_state(tls);
    return tls;
}

/* Tests that take a mode run in each. */
static const int modes[] = { 0, TLS1_2_VERSION, TLS1_3_VERSION };

static void connect_in_mode(int tls_version)
{
    connect_sides();
    if (tls_version == 0)
        return;
    SSL *tls = new_tls(false);
    SSL_set_max_proto_version(tls, tls_version);
    stream_start_tls(server.stream, new_tls(true));
    stream_start_tls(client.stream, tls);
    ck_assert_ptr_null(stream_tls(client.stream));
    run_until(client.secured && server.secured);
    ck_assert_int_eq(SSL_version(stream_tls(client.stream)), tls_version);
}

static void say(struct side *side, const char *text)
{
    buf_append_text(stream_output(side->stream), text);
}

static void spin(void)
{
    for (int i = 0; i < 20; i++)
        ev_run(process_loop, EVRUN_NOWAIT);
}

START_TEST(joins_the_writes_of_a_turn)
{
    connect_in_mode(modes[_i]);
    say(&client, "one ");
    say(&client, "two");
    run_until(server.reads > 0);
    assert_span(buf_peek(&server.got), "one two");
    ck_assert_uint_eq(stream_unsent(client.stream), 0);
}
END_TEST

START_TEST(holds_back_a_flood_and_loses_none_of_it)
{
    static struct buf sent;
    connect_in_mode(modes[_i]);
    server.hoards = true;
    uint64_t seed = 1;
    for (uint32_t piece = 0; buf_len(&sent) < 12 << 20; piece++) {
        size_t size = 1 + seeded_below(&seed, 70000);
        memset(buf_reserve(&sent, size), (int)piece, size);
        buf_commit(&sent, size);
        buf_append(stream_output(client.stream), span_skip(buf_peek(&sent), buf_len(&sent) - size));
        ev_run(process_loop, EVRUN_NOWAIT);
    }
    run_until(stream_input(server.stream).len >= STREAM_INPUT_LIMIT);
    spin();
    ck_assert_uint_le(stream_input(server.stream).len, STREAM_INPUT_LIMIT + (16 << 10));
    ck_assert_uint_gt(stream_unsent(client.stream), 0);

    server.hoards = false;
    on_readable(&server);
    run_until(buf_len(&server.got) >= buf_len(&sent));
    ck_assert(span_equal(buf_peek(&server.got), buf_peek(&sent)));
}
END_TEST

START_TEST(output_flows_after_the_peer_finished)
{
    connect_in_mode(modes[_i]);
    shutdown(server_fd, SHUT_WR);
    run_until(client.closes > 0);
    ck_assert_str_eq(client.cause, "");
    say(&client, "still here");
    run_until(server.reads > 0);
    assert_span(buf_peek(&server.got), "still here");
    ck_assert_int_eq(client.closes, 1);
}
END_TEST

START_TEST(a_failed_write_keeps_what_the_peer_said)
{
    connect_in_mode(modes[_i]);
    client.hoards = true; /* So that it has stopped reading when the words come. */
    memset(buf_reserve(stream_output(server.stream), STREAM_INPUT_LIMIT), 'x', STREAM_INPUT_LIMIT);
    buf_commit(stream_output(server.stream), STREAM_INPUT_LIMIT);
    run_until(stream_input(client.stream).len == STREAM_INPUT_LIMIT);
    say(&server, "552 enough");
    stream_free(&server.stream);
    while (client.closes == 0) {
        say(&client, "more");
        spin();
    }
    ck_assert_str_ne(client.cause, "");
    assert_span(span_skip(stream_input(client.stream), STREAM_INPUT_LIMIT), "552 enough");
}
END_TEST

START_TEST(may_be_freed_by_its_callback)
{
    connect_in_mode(modes[_i]);
    server.frees_on_input = true;
    say(&client, "QUIT");
    run_until(client.closes > 0);
    ck_assert_str_eq(client.cause, "");
    ck_assert_int_eq(server.closes, 0);
}
END_TEST

START_TEST(starttls_drops_input_and_sends_output_in_the_clear)
{
    connect_sides();
    server.hoards = true;
    say(&client, "STARTTLS and more");
    run_until(server.reads > 0);
    server.hoards = false;
    say(&server, "220 go");
    stream_start_tls(server.stream, new_tls(true));
    run_until(client.reads > 0);
    assert_span(buf_peek(&client.got), "220 go");
    stream_start_tls(client.stream, new_tls(false));
    run_until(client.secured);
    say(&client, "EHLO");
    run_until(buf_len(&server.got) > 0);
    ck_assert(server.secured);
    assert_span(buf_peek(&server.got), "EHLO");
}
END_TEST

START_TEST(names_a_peer_without_tls)
{
    connect_sides();
    stream_start_tls(client.stream, new_tls(false));
    say(&server, "220 mx.example ESMTP\r\n");
    run_until(client.closes > 0);
    ck_assert_ptr_nonnull(strstr(client.cause, "does not speak TLS"));
}
END_TEST

START_TEST(names_an_untrusted_certificate)
{
    connect_sides();
    SSL *tls = new_tls(false);
    SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
    stream_start_tls(server.stream, new_tls(true));
    stream_start_tls(client.stream, tls);
    run_until(client.closes > 0);
    ck_assert_ptr_nonnull(strstr(client.cause, "certificate not accepted: self"));
    stream_free(&client.stream);
    run_until(server.closes > 0);
    ck_assert_msg(strstr(server.cause, "alert") != NULL, "%s", server.cause);
}
END_TEST

START_TEST(an_end_during_the_handshake_is_a_failure)
{
    connect_sides();
    stream_start_tls(server.stream, new_tls(true));
    stream_free(&client.stream);
    run_until(server.closes > 0);
    ck_assert_str_eq(server.cause, "TLS handshake failed: the peer closed the connection");
}
END_TEST

START_TEST(reports_failures_to_connect_from_the_loop)
{
    loop_open();
    struct endpoint address;
    int not_listening = bind_loopback(&address);
    client.stream = stream_connect(&address, NULL, &events, &client);
    server.stream = stream_connect(&address, &address, &events, &server);
    ck_assert_int_eq(client.closes + server.closes, 0);
    run_until(client.closes > 0 && server.closes > 0);
    ck_assert(!client.connected);
    ck_assert_str_eq(client.cause, "Connection refused");
    ck_assert_str_eq(server.cause, "cannot send from 127.0.0.1: Address already in use");
    close(not_listening);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, joins_the_writes_of_a_turn, modes);
    add_table_test(tests, holds_back_a_flood_and_loses_none_of_it, modes);
    add_table_test(tests, output_flows_after_the_peer_finished, modes);
    add_table_test(tests, a_failed_write_keeps_what_the_peer_said, modes);
    add_table_test(tests, may_be_freed_by_its_callback, modes);
    tcase_add_test(tests, starttls_drops_input_and_sends_output_in_the_clear);
    tcase_add_test(tests, names_a_peer_without_tls);
    tcase_add_test(tests, names_an_untrusted_certificate);
    tcase_add_test(tests, an_end_during_the_handshake_is_a_failure);
    tcase_add_test(tests, reports_failures_to_connect_from_the_loop);
}
