/* server/sender/acquiring.c - gets a delivery its connection: its slot's, when its turn comes and
 * if it may use that one, or else a new one. It also passes the connection on afterwards. */
#include "base/clock.h"
#include "base/log.h"
#include "server/sender/attempt.h"
#include "server/sender/hosts/stumbles.h"

/* How long a slot's next job waits for the current one, while another slot might take it. Once its
 * commands have gone ahead, giving it back costs the connection. */
#define TURN_TIMEOUT_MS (2 * SECOND_MS)
#define AHEAD_TIMEOUT_MS (10 * SECOND_MS)
/* Some name servers never answer for _mta-sts, and their domains must get mail too. */
#define LOOKUP_GRACE_MS (10 * MINUTE_MS)

static void on_dialed(void *arg, struct connection *connection)
{
    struct sender_delivery *delivery = arg;
    delivery->slot->connection = connection;
    delivery->slot->relay_host = delivery->route.relay_host;
    bool takes_next =
        connection->offers.pipelining && !connection->downgraded && !delivery->signs_late &&
        !delivery->route.lmtp &&
        !stumbles_include(&delivery->sender->stumbles, &delivery->route, connection->hop.name);
    link_send_slot_opened(
        delivery->sender->queue,
        &(struct slot_opened){ delivery->slot->id, connection->round_trip_ms, takes_next });
    delivery_send(delivery, connection, false);
}

static void find_policy(struct sender_delivery *delivery);

static void go_to_next_host(void *arg)
{
    struct sender_delivery *delivery = arg;
    route_use_host(&delivery->route, delivery->route.relay_host + 1);
    find_policy(delivery);
}

static void on_dial_failed(void *arg, const struct result *result, const struct hop *hop)
{
    struct sender_delivery *delivery = arg;
    struct result failure = *result;
    if (delivery->skipped_host && failure.verdict == VERDICT_REJECTED)
        failure.verdict = VERDICT_DEFERRED;
    delivery_end_at(delivery, &failure, hop);
}

/* In an open slot, a new connection is the queue's to allow. */
static void dial(struct sender_delivery *delivery)
{
    if (delivery->job.slot_is_open || delivery->sender->finishing) {
        delivery_give_back(delivery, RETURN_NO_CAUSE);
        return;
    }
    static const struct dialer_events events = { .ready = on_dialed,
                                                 .next_host = go_to_next_host,
                                                 .failed = on_dial_failed };
    delivery->phase = DELIVERY_SETTING_OUT;
    if (delivery->dialer != NULL) {
        dialer_resume(delivery->dialer);
        return;
    }
    dialer_start(&delivery->dialer,
                 &(struct dial_request){ .sender = delivery->sender,
                                         .route = &delivery->route,
                                         .needs_smtputf8 = delivery_needs_smtputf8(delivery),
                                         .trace = &delivery->trace,
                                         .hooks = delivery->hooks,
                                         .events = &events,
                                         .arg = delivery });
}

static void send_ahead_if_possible(struct sender_delivery *delivery, struct connection *connection)
{
    const struct sender_delivery *current = delivery->slot->current;
    if (!delivery->signs_late && current->phase == DELIVERY_SENDING &&
        current->connection == connection && !connection->has_envelope_ahead &&
        pool_would_keep(connection) &&
        transaction_can_be_followed(&current->transaction, &delivery->body)) {
        timer_start(&delivery->turn_timeout, AHEAD_TIMEOUT_MS);
        delivery_send_ahead(delivery, connection);
    }
}

/* It runs when the look-ups are over, and again whenever the slot's current job has moved on. */
static void take_turn(void *arg)
{
    struct sender_delivery *delivery = arg;
    struct sender_slot *slot = delivery->slot;
    struct connection *connection = slot->connection;
    bool is_current = slot->current == delivery;
    if (connection == NULL) {
        dial(delivery);
    } else if (!reuse_allows(&delivery->reuse, connection) ||
               (!connection->offers.smtputf8 && delivery_needs_smtputf8(delivery)) ||
               (is_current && !connection_is_quiet(connection))) {
        pool_close_slot(slot);
        delivery_give_back(delivery, RETURN_UNFIT);
    } else if (is_current) {
        pool_take(connection);
        delivery->phase = DELIVERY_SETTING_OUT;
        delivery_send(delivery, connection, true);
    } else {
        delivery->phase = DELIVERY_WAITING;
        send_ahead_if_possible(delivery, connection);
    }
}

static void go_on_if_route_is_known(struct sender_delivery *delivery)
{
    const struct connection *connection = delivery->slot->connection;
    if (delivery->mx_lookup != NULL || !delivery->has_policy)
        return;
    if (connection == NULL || delivery->dialer != NULL)
        dial(delivery);
    else
        reuse_check(&delivery->reuse, delivery->sender, &delivery->route, connection, take_turn,
                    delivery);
}

static bool can_wait_for_dns(const struct sender_delivery *delivery, const struct sts_doubt *doubt)
{
    const struct job_past *past = &delivery->job.past;
    return elapsed_ms() - doubt->since_ms < LOOKUP_GRACE_MS &&
           past->defer_count < (int64_t)delivery->sender->config->queue.defer_times_ms.count &&
           (past->defer_count == 0 || wall_ms() - past->first_deferred_ms < LOOKUP_GRACE_MS);
}

/* Where it is not known whether there is an MTA-STS policy, this decides whether the mail waits. */
static void on_policy(void *arg, const struct sts_policy *policy, const struct sts_doubt *doubt)
{
    struct sender_delivery *delivery = arg;
    const char *domain = delivery->route.name;
    bool must_wait = doubt->cause != NULL && can_wait_for_dns(delivery, doubt);
    delivery->has_policy = true;
    if (doubt->shortage) {
        delivery_end(delivery, result_of_shortage(doubt->cause));
    } else if (must_wait && !delivery->job.slot_is_open && route_has_next_host(&delivery->route)) {
        delivery->skipped_host = true;
        go_to_next_host(delivery);
    } else if (must_wait) {
        delivery_end(delivery,
                     result_local(FAILED_HOST, "dns", STATUS(4, 4, 3),
                                  "DNS Error: TXT look-up for the MTA-STS policy of %s: %s", domain,
                                  doubt->cause));
    } else {
        if (doubt->cause != NULL)
            log_event(LEVEL_WARN, "STS_SKIPPED", FIELD_TEXT("id", delivery->job.id),
                      FIELD_TEXT("domain", domain), FIELD_TEXT("cause", doubt->cause));
        route_set_sts(&delivery->route, policy);
        delivery->route.sts_unknown = doubt->cause != NULL;
        delivery->route.sts_fault = doubt->fault;
        go_on_if_route_is_known(delivery);
    }
}

static void on_mx(void *arg, const struct dns_answer *answer)
{
    struct sender_delivery *delivery = arg;
    route_set_mx(&delivery->route, answer);
    go_on_if_route_is_known(delivery);
}

/* A report is itself marked "TLS-Required: No", and so never gives rise to another. */
static bool sessions_are_reported(const struct sender_process *sender, const struct route *route)
{
    return sender->config->tls_reports.from != NULL && !route->skip_sts &&
           route->tls_demand != TLS_OPTIONAL && sender_can_have_policy(sender, route);
}

static void find_policy(struct sender_delivery *delivery)
{
    struct sender_process *sender = delivery->sender;
    delivery->has_policy = false;
    delivery->route.relay_is_in_dns =
        delivery->route.kind == ROUTE_RELAY && sender_finds_in_dns(sender, delivery->route.name);
    delivery->route.tls_results =
        sessions_are_reported(sender, &delivery->route) ? sender->queue : NULL;
    if (sender->config->mta_sts && !delivery->route.skip_sts &&
        sender_can_have_policy(sender, &delivery->route)) {
        sts_find(sender->sts, &delivery->sts_waiter, &delivery->route, on_policy, delivery);
    } else {
        delivery->has_policy = true;
        go_on_if_route_is_known(delivery);
    }
}

/* The two look-ups run side by side, as an open connection may be waiting for them. */
void delivery_find_connection(struct sender_delivery *delivery)
{
    struct sender_process *sender = delivery->sender;
    const struct sender_slot *slot = delivery->slot;
    /* A connection to one of the relay's later hosts serves for as long as it lasts. */
    if (slot->relay_host > 0 && slot->connection != NULL &&
        span_equal(buf_peek(&slot->connection->route_key), buf_peek(&delivery->route.key)))
        route_use_host(&delivery->route, slot->relay_host);
    if (route_goes_by_mx(&delivery->route) &&
        (delivery->rerouted || !route_take_mx(&delivery->route, &delivery->job)))
        resolver_find(sender->resolver, &delivery->mx_lookup, DNS_MX, delivery->route.name, on_mx,
                      delivery);
    find_policy(delivery);
}

void delivery_on_sent(void *arg)
{
    struct sender_delivery *delivery = arg;
    struct sender_delivery *next = delivery->slot->next;
    if (!pool_would_keep(delivery->connection)) {
        if (delivery->connection->copes)
            connection_send_quit(delivery->connection);
    } else if (next != NULL && next->phase == DELIVERY_WAITING) {
        take_turn(next);
    }
}

/* The replies to commands that went ahead may be here already, so their job takes over at once. */
static void pass_connection_on(struct sender_delivery *delivery, enum connection_fate fate)
{
    struct sender_delivery *next = delivery->slot->next;
    bool went_ahead = next != NULL && next->phase == DELIVERY_AHEAD;
    if (went_ahead && fate == CONNECTION_REUSE) {
        next->connection = delivery->connection;
        delivery->connection = NULL;
        next->phase = DELIVERY_SENDING;
        next->sending_since_ms = elapsed_ms();
        transaction_start(&next->transaction, &next->trace);
        return;
    }
    pool_return(&delivery->connection, fate);
    if (went_ahead)
        delivery_give_back(next, RETURN_NO_CAUSE);
}

static void note_stumble(const struct sender_delivery *delivery, const char *host,
                         const char *cause)
{
    struct sender_process *sender = delivery->sender;
    if (!stumbles_include(&sender->stumbles, &delivery->route, host))
        log_event(LEVEL_INFO, "PIPELINING_REDUCED", FIELD_TEXT("zone", sender->zone->name),
                  FIELD_TEXT("mx", host), FIELD_TEXT("cause", cause));
    stumbles_note(&sender->stumbles, &delivery->route, host);
}

void delivery_on_transaction_end(void *arg, const struct transaction_end *end)
{
    struct sender_delivery *delivery = arg;
    struct hop hop = delivery->connection->hop;
    if (end->stumbled)
        note_stumble(delivery, hop.name, end->result.reply.cause);
    pass_connection_on(delivery, end->fate);
    delivery->phase = DELIVERY_SETTING_OUT;
    if (end->sequel != SEQUEL_NONE)
        body_rewind(&delivery->body);
    if (end->sequel == SEQUEL_REDIAL) {
        transaction_forget_refusals(&delivery->transaction);
        delivery_give_back(delivery, RETURN_UNFIT);
    } else if (end->sequel != SEQUEL_NONE && !delivery->sender->finishing) {
        dialer_go_on(delivery->dialer, &end->result, &hop, end->sequel == SEQUEL_IPV4);
    } else {
        delivery_end_at(delivery, &end->result, &hop);
    }
}

static void on_turn_timeout(void *arg)
{
    struct sender_delivery *delivery = arg;
    if (delivery->phase == DELIVERY_AHEAD)
        pool_close_slot(delivery->slot);
    delivery_give_back(delivery, RETURN_SLOT_BUSY);
}

bool delivery_join_slot(struct sender_delivery *delivery)
{
    struct sender_slot *slot = slots_hold(&delivery->sender->slots, delivery->job.slot);
    delivery->slot = slot;
    task_init(&delivery->turn, take_turn, delivery);
    timer_init(&delivery->turn_timeout, on_turn_timeout, delivery);
    if (slot->next != NULL)
        return false;
    if (slot->current == NULL) {
        slot->current = delivery;
    } else {
        slot->next = delivery;
        timer_start(&delivery->turn_timeout, TURN_TIMEOUT_MS);
    }
    return true;
}

void delivery_leave_slot(struct sender_delivery *delivery)
{
    struct sender_slot *slot = delivery->slot;
    if (slot == NULL)
        return; /* Its frame was malformed. */
    struct sender_delivery *next = slot->next;
    if (next == delivery) {
        slot->next = NULL;
    } else if (slot->current == delivery) {
        slot->current = next;
        slot->next = NULL;
        if (next != NULL)
            timer_stop(&next->turn_timeout);
        if (next != NULL && (next->phase == DELIVERY_WAITING || next->phase == DELIVERY_AHEAD))
            task_schedule(&next->turn);
    }
    if (slot->closing)
        pool_close_slot(slot);
    sender_slot_release(slot);
}
