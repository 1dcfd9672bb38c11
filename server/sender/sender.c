#include "server/sender/sender.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/dkim/signing.h"
#include "server/hook/hook.h"
#include "server/ipc/call.h"
#include "server/ipc/control.h"
#include "server/jail/jail.h"
#include "server/net/client_tls.h"
#include "server/net/http_client.h"
#include "server/plugin/plugins.h"
#include "server/sender/attempt_hooks.h"
#include "server/sender/delivery.h"
#include "server/sender/hosts/stumbles.h"
#include "server/sender/tls_sessions.h"
#include "server/system/file_limit.h"

/* The last outcomes must reach even a busy queue; the master ends a drain that takes too long. */
#define LAST_OUTCOMES_TIMEOUT_MS MINUTE_MS

bool sender_can_have_policy(const struct sender_process *sender, const struct route *route)
{
    if (route->kind != ROUTE_MX && (route->kind != ROUTE_RELAY || !route->relay_is_in_dns))
        return false;
    /* A message may set its recipient's policy aside, but not that of the operator's relay. */
    if (route->kind == ROUTE_MX && route->tls_demand == TLS_OPTIONAL)
        return false;
    struct span name = sts_undotted(span_of(route->name));
    struct endpoint literal;
    return sts_is_domain(name) && memchr(name.ptr, '.', name.len) != NULL &&
           !endpoint_parse_literal(route->name, &literal);
}

bool sender_finds_in_dns(struct sender_process *sender, const char *relay)
{
    bool *known = memo_get(&sender->relay_names, span_of(relay));
    if (known != NULL)
        return *known;
    struct endpoint literal;
    bool found =
        !endpoint_parse_literal(relay, &literal) && !resolver_lists_host(sender->resolver, relay);
    known = xmalloc(sizeof *known);
    *known = found;
    memo_put(&sender->relay_names, span_of(relay), known, MINUTE_MS);
    return found;
}

static bool close_slot(struct sender_process *sender, struct wire *payload)
{
    int64_t id;
    if (!frame_read_number(payload, &id))
        return false;
    struct sender_slot *slot = index_find(&sender->slots.by_id, KEY_OF(id));
    if (slot != NULL)
        pool_close_slot(slot);
    return true;
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    struct body_chunk chunk;
    jail_close_ports();
    if (type == LINK_JOB)
        return delivery_start(arg, payload->rest);
    if (type == LINK_SIGNED)
        return signing_client_take_answer(((struct sender_process *)arg)->signing, payload);
    if (type == LINK_ANSWER)
        return calls_take_answer(payload);
    if (type == LINK_SLOT_CLOSE)
        return close_slot(arg, payload);
    if (type == LINK_POLICY)
        return sts_cache_adopt(((struct sender_process *)arg)->sts, payload);
    if (type != LINK_BODY_CHUNK || !link_read_body_chunk(payload, &chunk))
        return false;
    delivery_add_chunk(arg, &chunk);
    return true;
}

/* An outcome could no longer be recorded, so going on would only make duplicates. */
static void on_queue_closed(void *arg)
{
    struct sender_process *sender = arg;
    if (!child_closing()) {
        log_event(LEVEL_ERROR, "QUEUE_CONNECTION_CLOSED", FIELD_TEXT("zone", sender->zone->name));
        sender->queue_lost = true;
    }
    sender->finishing = true;
    calls_detach();
    deliveries_abandon(sender);
    loop_stop();
}

static void stop_if_done(void *arg)
{
    struct sender_process *sender = arg;
    if (sender->finishing && LIST_EMPTY(&sender->deliveries) && sender->pool.open == 0 &&
        hooks_announcing() == 0 && !tokens_are_rotating(sender->tokens))
        loop_stop();
}

static struct task *when_hooks_are_quiet;

static void on_hooks_quiet(void)
{
    task_schedule(when_hooks_are_quiet);
}

static void on_finish(void *arg)
{
    struct sender_process *sender = arg;
    sender->finishing = true;
    link_send_offer(sender->queue, sender->zone->name, 0);
    pool_close(&sender->pool);
    deliveries_wind_down(sender);
    tokens_wind_down(sender->tokens);
    when_hooks_are_quiet = &sender->stop_if_done;
    hooks_when_quiet(on_hooks_quiet);
    task_schedule(&sender->stop_if_done);
}

static void serve(struct sender_process *sender, int queue_fd)
{
    static const struct channel_events events = { .frame = on_frame, .closed = on_queue_closed };
    task_init(&sender->stop_if_done, stop_if_done, sender);
    pool_init(&sender->pool, sender->zone, &sender->stop_if_done);
    tls_sessions_init(&sender->tls_sessions);
    stumbles_init(&sender->stumbles);
    sender->queue = sender->slots.queue = frame_channel_new(queue_fd, ROLE_QUEUE, &events, sender);
    calls_attach(sender->queue);
    sender->signing = signing_client_new(sender->config, sender->queue);
    if (attempt_hooks_are_wanted())
        channel_send(sender->queue, LINK_SENDER_HOOKS);
    sts_cache_share(sender->sts, sender->queue);
    link_send_offer(
        sender->queue, sender->zone->name,
        file_limit_fit(sender->zone->connections, "zone", sender->zone->name, "connections"));
    child_ready();
    loop_run();

    hooks_when_quiet(NULL);
    deliveries_abandon(sender);
    tokens_free(&sender->tokens);
    signing_client_free(&sender->signing);
    pool_free(&sender->pool);
    memo_free(&sender->tls_sessions);
    memo_free(&sender->stumbles);
    task_cancel(&sender->stop_if_done);
    calls_detach();
    channel_finish(sender->queue, LAST_OUTCOMES_TIMEOUT_MS);
    channel_free(&sender->queue);
}

int sender_main(const struct role_setup *setup)
{
    static const struct child_events events = { .finish = on_finish };
    struct sender_process sender = { .config = setup->config,
                                     .zone = setup->zone,
                                     .tls = setup->tls };
    reply_rules_use(setup->reply_rules);
    sender.sts_trusted = setup->sts_trusted;
    child_listen(setup->control_fd, &events, &sender);

    if (!plugins_start(setup->config, CONTEXT_SENDER)) {
        close(setup->queue_fd);
        return EXIT_FAILURE;
    }
    struct buf error = { 0 };
    sender.resolver = resolver_new(setup->config, &error);
    if (sender.resolver == NULL) {
        child_report_failure("%s", buf_text(&error));
        buf_free(&error);
        close(setup->queue_fd);
        return EXIT_FAILURE;
    }
    memo_init(&sender.relay_names, free);
    sender.sts = sts_cache_new(setup->config, setup->zone, sender.resolver, sender.sts_trusted);
    sender.tokens = tokens_new(sender.resolver, tls_authorities(sender.tls),
                               &setup->service_accounts, &sender.stop_if_done);
    serve(&sender, setup->queue_fd);
    http_client_free(&sender.http);
    sts_cache_free(&sender.sts);
    memo_free(&sender.relay_names);
    resolver_free(&sender.resolver);
    return sender.queue_lost ? EXIT_FAILURE : EXIT_SUCCESS;
}
