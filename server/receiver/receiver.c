#include "server/receiver/receiver.h"

#include <unistd.h>

#include "base/clock.h"
#include "server/plugin/plugins.h"
#include "server/receiver/acceptor.h"
#include "server/receiver/session.h"
#include "shutdown/child.h"

static bool is_allowed(const struct receiver *receiver, const struct endpoint *peer)
{
    for (size_t i = 0; i < receiver->allowed_count; i++)
        if (network_contains(&receiver->allowed[i], peer))
            return true;
    return receiver->interface->allowed_networks.count == 0 && endpoint_is_loopback(peer);
}

/* Costs no session, and no handshake: a client that expects TLS is only disconnected. */
static void turn_away(const struct receiver *receiver, int fd, const struct endpoint *peer,
                      const char *reply)
{
    char address[INET6_ADDRSTRLEN];
    log_event(LEVEL_INFO, "TURNED_AWAY", FIELD_TEXT("src", endpoint_address(peer, address)),
              FIELD_TEXT("interface", receiver->interface->key),
              FIELD_SPAN("reply", span_trim(span_of(reply))));
    if (!receiver->interface->secure || receiver->interface->secured)
        send(fd, reply, span_of(reply).len, MSG_NOSIGNAL);
    close(fd);
}

static void on_accepted(void *arg, int fd, const struct endpoint *peer)
{
    struct receiver *receiver = arg;
    if (!is_allowed(receiver, peer))
        turn_away(receiver, fd, peer, "554 5.7.1 Your address is not in an allowed network\r\n");
    else if (receiver->session_count >= receiver->interface->max_clients)
        turn_away(receiver, fd, peer, "421 4.3.2 Too many connections, try again later\r\n");
    else
        session_start(receiver, fd, peer);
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
    for (struct session *next = LIST_FIRST(&receiver->sessions); next != NULL;) {
        struct session *session = next;
        next = LIST_NEXT(session, link);
        tell(session);
    }
    stop_if_drained(receiver);
}

static void on_finish(void *arg)
{
    struct receiver *receiver = arg;
    if (receiver->acceptor != NULL)
        acceptor_take_waiting(receiver->acceptor);
    drain(receiver, session_proceed);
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

static void load_allowed_networks(struct receiver *receiver)
{
    const struct text_list *list = &receiver->interface->allowed_networks;
    struct buf names = { 0 };
    receiver->allowed = xcalloc(list->count + 1, sizeof *receiver->allowed);
    for (size_t i = 0; i < list->count; i++) {
        if (network_parse(span_of(list->items[i]), &receiver->allowed[receiver->allowed_count])) {
            buf_printf(&names, "%s%s", buf_len(&names) > 0 ? ", " : "", list->items[i]);
            receiver->allowed_count++;
        }
    }
    log_info("interface %s relays only for %s", receiver->interface->key,
             list->count > 0 ? buf_text(&names) : "loopback clients");
    buf_free(&names);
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
    };
    load_allowed_networks(&receiver);
    receiver.uploader = uploader_new(setup->queue_fd, on_queue_lost, &receiver);
    child_listen(setup->control_fd, &events, &receiver);
    if (plugins_start(setup->config, CONTEXT_RECEIVER)) {
        serve_after_init(&receiver);
        loop_run();
    } else {
        receiver.exit_status = EXIT_FAILURE;
    }

    hook_cancel(&receiver.init);
    acceptor_free(&receiver.acceptor);
    while (!LIST_EMPTY(&receiver.sessions))
        session_free(LIST_FIRST(&receiver.sessions));
    resolver_free(&receiver.resolver);
    uploader_free(&receiver.uploader);
    free(receiver.allowed);
    return receiver.exit_status;
}
