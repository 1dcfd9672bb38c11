#include "server/receiver/receiver.h"

#include <unistd.h>

#include "base/clock.h"
#include "server/auth/password_checker.h"
#include "server/auth/receiver_secrets.h"
#include "server/ipc/control.h"
#include "server/net/acceptor.h"
#include "server/plugin/plugins.h"
#include "server/receiver/session.h"
#include "server/system/file_limit.h"

bool receiver_admits(const struct receiver *receiver, const struct endpoint *client)
{
    return access_may_connect(&receiver->access, client) ||
           networks_contain(&receiver->access.xclient, client);
}

bool receiver_expects_tls(const struct receiver *receiver)
{
    return receiver->interface->secure && !receiver->interface->secured;
}

void receiver_log_turned_away(const struct receiver *receiver, const char *address,
                              const char *reply)
{
    log_event(LEVEL_INFO, "TURNED_AWAY", FIELD_TEXT("src", address),
              FIELD_TEXT("interface", receiver->interface->key), FIELD_TEXT("reply", reply));
}

/* Costs no session, and no handshake: a client that expects TLS is only disconnected. */
static void turn_away(const struct receiver *receiver, int fd, const struct endpoint *peer,
                      const char *reply)
{
    char address[INET6_ADDRSTRLEN];
    char *line = xasprintf("%s\r\n", reply);
    receiver_log_turned_away(receiver, endpoint_address(peer, address), reply);
    if (!receiver_expects_tls(receiver))
        send(fd, line, span_of(line).len, MSG_NOSIGNAL);
    free(line);
    close(fd);
}

static void on_accepted(void *arg, int fd, const struct endpoint *peer)
{
    struct receiver *receiver = arg;
    bool proxy = networks_contain(&receiver->access.proxies, peer);
    if (!proxy && !receiver_admits(receiver, peer))
        turn_away(receiver, fd, peer, NOT_ALLOWED_REPLY);
    else if (!room_for_newcomer(receiver))
        turn_away(receiver, fd, peer, "421 4.3.2 Too many connections, try again later");
    else
        session_start(receiver, fd, peer, proxy);
}

static void stop_if_drained(const struct receiver *receiver)
{
    if (!receiver->draining || receiver->session_count > 0)
        return;
    if (hooks_announcing() > 0)
        hooks_when_quiet(loop_stop);
    else
        loop_stop();
}

void receiver_session_ended(struct receiver *receiver)
{
    receiver->session_count--;
    stop_if_drained(receiver);
}

static void drain(struct receiver *receiver, void (*tell)(struct session *session))
{
    hook_cancel(&receiver->init);
    acceptor_free(&receiver->acceptor);
    receiver->draining = true;
    receiver->draining_since_ms = elapsed_ms();
    for (struct session *next = TAILQ_FIRST(&receiver->sessions); next != NULL;) {
        struct session *session = next;
        next = TAILQ_NEXT(session, link);
        tell(session);
    }
    stop_if_drained(receiver);
}

static void tell_finish(struct session *session)
{
    if (login_is_held_back(session))
        session_hang_up(session, SHUTDOWN_REPLY);
    session_proceed(session);
}

static void on_finish(void *arg)
{
    struct receiver *receiver = arg;
    if (receiver->acceptor != NULL)
        acceptor_take_waiting(receiver->acceptor);
    drain(receiver, tell_finish);
}

static void tell_queue_lost(struct session *session)
{
    session_hang_up(session, "421 4.3.0 The queue is unavailable, try again later");
    session_proceed(session);
}

static void on_queue_lost(void *arg)
{
    struct receiver *receiver = arg;
    if (!child_closing()) {
        log_event(LEVEL_ERROR, "QUEUE_CONNECTION_CLOSED",
                  FIELD_TEXT("interface", receiver->interface->key));
        receiver->exit_status = EXIT_FAILURE;
    }
    drain(receiver, tell_queue_lost);
}

static void serve(void *arg, const struct hook_result *ignored)
{
    struct receiver *receiver = arg;
    const struct role_setup *setup = receiver->setup;
    receiver->acceptor =
        acceptor_new(setup->listener_fds, setup->listener_count, on_accepted, receiver);
    child_ready();
}

static void serve_after_init(struct receiver *receiver)
{
    if (login_enabled(receiver->interface) && !has_passwords(receiver->interface) &&
        !hook_wanted(HOOK_SMTP_AUTH))
        log_info("interface %s takes only tenants' logins: it has no passwordFile, and no plugin "
                 "handles smtp:auth",
                 receiver->interface->key);
    if (!hook_wanted(HOOK_SMTP_INIT)) {
        serve(receiver, NULL);
        return;
    }
    struct hook_arguments arguments = { .values = { json_of_text(receiver->interface->key) } };
    hook_run(&receiver->init, HOOK_SMTP_INIT, &arguments, serve, receiver);
    json_decref(arguments.values[0]);
}

int receiver_main(const struct role_setup *setup)
{
    static const struct child_events events = { .finish = on_finish };
    struct receiver receiver = {
        .config = setup->config,
        .interface = setup->interface,
        .tls = setup->tls,
        .setup = setup,
        .session_limit = file_limit_fit(setup->interface->max_clients, "interface",
                                        setup->interface->key, "clients"),
    };
    TAILQ_INIT(&receiver.sessions);
    access_init(&receiver.access, setup->interface);
    receiver.uploader = uploader_new(setup->queue_fd, on_queue_lost, &receiver);
    child_listen(setup->control_fd, &events, &receiver);
    if (setup->interface->takes_reports) {
        parser_client_start();
    } else {
        uploader_make_id(receiver.uploader, (char[QUEUE_ID_SIZE]){ 0 });
        identities_start();
    }
    if (setup->interface->authentication)
        receiver.passwords = password_checker_new(has_passwords(setup->interface));
    if (plugins_start(setup->config, CONTEXT_RECEIVER)) {
        serve_after_init(&receiver);
        loop_run();
    } else {
        receiver.exit_status = EXIT_FAILURE;
    }

    hook_cancel(&receiver.init);
    acceptor_free(&receiver.acceptor);
    while (!TAILQ_EMPTY(&receiver.sessions))
        session_free(TAILQ_FIRST(&receiver.sessions));
    resolver_free(&receiver.resolver);
    if (setup->interface->takes_reports)
        parser_client_stop();
    else
        identities_stop();
    uploader_free(&receiver.uploader);
    password_checker_free(&receiver.passwords);
    access_free(&receiver.access);
    return receiver.exit_status;
}
