#include "server/sender/dialer.h"

#include "base/clock.h"
#include "server/event/failed_login.h"
#include "server/sender/handshake.h"
#include "server/sender/hosts/tls_result.h"

/* How many hosts are offered one message, if each puts it off. */
enum { TRANSACTION_LIMIT = 3 };

struct dialer {
    struct dial_request request;
    struct targets *targets;
    const struct target *target;
    struct tls_policy policy; /* The target's. */
    bool plaintext, ipv4_only;
    int transactions; /* That have failed. */
    struct connection *connection;
    struct handshake handshake;
    struct token_waiter token_waiter;
    char *token; /* For the connection in hand, if the login needs one. */
    bool has_replaced_token, token_was_refused;

    int64_t deadline_ms;
    struct timer deadline;

    /* The most telling failure so far. */
    int weight;
    struct result failure;
    struct hop failed_hop;
};

/* A shortage outweighs all else, as the host that it kept us from might have taken the mail. Any
 * hope outweighs a refusal; then a host that was reached says more than one that was not. */
static void remember(struct dialer *dialer, const struct result *result, const struct hop *hop)
{
    bool reached = hop != NULL && hop->local_address[0] != '\0';
    int weight = 1 + result->shortage * 8 + (result->verdict == VERDICT_DEFERRED) * 4 +
                 (hop != NULL) + reached + result->reply.from_peer;
    if (weight <= dialer->weight)
        return;
    dialer->weight = weight;
    dialer->failure = *result;
    dialer->failed_hop = reached ? *hop : (struct hop){ 0 };
}

static void start_clock(struct dialer *dialer)
{
    int64_t left_ms = dialer->deadline_ms - elapsed_ms();
    timer_start(&dialer->deadline, left_ms > 0 ? left_ms : 0);
}

static void give_up(struct dialer *dialer)
{
    timer_stop(&dialer->deadline);
    struct result failure = dialer->failure;
    struct hop hop = dialer->failed_hop;
    if (dialer->transactions > 0 && failure.dial == DIAL_UNREACHABLE)
        failure.dial = DIAL_NO_FAILURE;
    dialer->request.events->failed(dialer->request.arg, &failure, &hop);
}

static void leave_host(struct dialer *dialer)
{
    if (!route_has_next_host(dialer->request.route)) {
        give_up(dialer);
        return;
    }
    timer_stop(&dialer->deadline);
    if (dialer->connection != NULL)
        pool_return(&dialer->connection, CONNECTION_DROP);
    dane_clear(&dialer->policy.dane);
    targets_free(&dialer->targets);
    dialer->plaintext = false;
    dialer->request.events->next_host(dialer->request.arg);
}

static void on_deadline(void *arg)
{
    struct dialer *dialer = arg;
    struct result late = result_local(
        FAILED_HOST, "network", STATUS(4, 4, 1),
        "Network error: timed out, as no host was ready for mail within connectTimeout, "
        "greetingTimeout and commandTimeout together");
    const struct connection *connection = dialer->connection;
    if (connection != NULL && dialer->handshake.state <= HANDSHAKE_GREETING &&
        !tunnel_is_at_fault(&connection->tunnel, connection->hop.name, true, "timed out", &late))
        late.dial = DIAL_UNREACHABLE;
    remember(dialer, &late, dialer->connection != NULL ? &dialer->connection->hop : NULL);
    if (dialer->connection != NULL)
        leave_host(dialer);
    else
        give_up(dialer); /* A hook may still be running. */
}

static void open_connection(struct dialer *dialer);

/* True if a hook has ended the dial. */
static bool is_stopped(struct dialer *dialer, const struct result *objection)
{
    if (objection == NULL)
        return false;
    dialer->failure = *objection;
    give_up(dialer);
    return true;
}

static void on_token(void *arg, const char *token, const struct result *failure)
{
    struct dialer *dialer = arg;
    bool was_refused = dialer->token_was_refused;
    dialer->token_was_refused = false;
    if (failure != NULL && !failure->shortage)
        failed_login_count(LOGIN_TO_RELAY);
    if (failure != NULL && was_refused) {
        remember(dialer, failure, NULL);
        targets_next(dialer->targets); /* Another host may take the old one. */
    } else if (!is_stopped(dialer, failure)) {
        free(dialer->token);
        dialer->token = xstrdup(token);
        open_connection(dialer);
    }
}

/* The token comes first, so that an endpoint which is down costs the relay no connection. */
static void connect_with_login(struct dialer *dialer)
{
    const struct route *route = dialer->request.route;
    if (route->user == NULL || route->pass != NULL)
        open_connection(dialer);
    else
        tokens_get(dialer->request.sender->tokens, &dialer->token_waiter, route->relay,
                   dialer->token_was_refused ? dialer->token : NULL, on_token, dialer);
}

static void connect_unless_stopped(void *arg, const struct result *objection)
{
    struct dialer *dialer = arg;
    if (!is_stopped(dialer, objection))
        connect_with_login(dialer);
}

static void try_again(void *arg, const struct result *objection)
{
    struct dialer *dialer = arg;
    if (dialer->plaintext)
        connect_unless_stopped(dialer, objection);
    else if (!is_stopped(dialer, objection))
        targets_next(dialer->targets);
}

static void on_failure(struct dialer *dialer, const struct handshake_failure *failure)
{
    if (failure->advice == TRY_NOTHING) {
        dialer->weight = 0; /* The hosts that are left might have taken the mail. */
        remember(dialer, &failure->result, NULL);
        give_up(dialer);
        return;
    }
    if (failure->advice != TRY_PLAINTEXT)
        remember(dialer, &failure->result, &dialer->connection->hop);
    pool_return(&dialer->connection, failure->fate);
    if (failure->advice == TRY_FRESH_TOKEN && !dialer->has_replaced_token &&
        tokens_can_replace(dialer->request.sender->tokens, dialer->request.route->relay,
                           dialer->token)) {
        dialer->has_replaced_token = dialer->token_was_refused = true;
        connect_with_login(dialer);
        return;
    }
    if (dialer->request.route->user != NULL && span_is(span_of(failure->result.category), "auth"))
        failed_login_count(LOGIN_TO_RELAY);
    dialer->plaintext = failure->advice == TRY_PLAINTEXT;
    if (failure->in_tls && dialer->request.hooks != NULL)
        attempt_hooks_tls_error(dialer->request.hooks, &failure->result, try_again, dialer);
    else
        try_again(dialer, NULL);
}

static void on_handshake(void *arg, const struct handshake_failure *failure)
{
    struct dialer *dialer = arg;
    struct connection *connection = dialer->connection;
    if (failure != NULL) {
        on_failure(dialer, failure);
    } else if (dialer->request.needs_smtputf8 && !connection->offers.smtputf8) {
        struct result lacking = result_local(
            FAILED_HOST, "envelope", STATUS(5, 6, 7),
            "An address is not ASCII, and %s does not offer SMTPUTF8", connection->hop.name);
        lacking.reply.code = 553; /* RFC 6531. */
        on_failure(dialer,
                   &(struct handshake_failure){ .result = lacking, .fate = CONNECTION_QUIT });
    } else {
        dialer->connection = NULL;
        targets_list_better(dialer->targets, dialer->target, &connection->better_hosts);
        connection->is_fallback = dialer->transactions > 0;
        connection->has_next_relay = route_has_next_host(dialer->request.route);
        connection->has_fallback = dialer->transactions + 1 < TRANSACTION_LIMIT &&
                                   (targets_remain(dialer->targets) || connection->has_next_relay);
        timer_stop(&dialer->deadline);
        dialer->request.events->ready(dialer->request.arg, connection);
    }
}

static void open_connection(struct dialer *dialer)
{
    struct sender_process *sender = dialer->request.sender;
    dialer->connection = pool_open(&sender->pool, dialer->request.route, dialer->target);
    dialer->handshake = (struct handshake){ .zone = sender->zone,
                                            .tls = sender->tls,
                                            .tls_sessions = &sender->tls_sessions,
                                            .route = dialer->request.route,
                                            .target = dialer->target,
                                            .policy = &dialer->policy,
                                            .connection = dialer->connection,
                                            .plaintext = dialer->plaintext,
                                            .token = dialer->token,
                                            .done = on_handshake,
                                            .arg = dialer };
    handshake_start(&dialer->handshake, dialer->request.trace);
}

static void on_skipped(void *arg, const struct result *why)
{
    struct dialer *dialer = arg;
    struct result result = *why;
    /* A policy is there to keep a forged DNS answer from deciding the mail's fate. */
    const char *culprit = why->reply.scope == FAILED_HOST ? "a mail host" : "the DNS answer";
    if (why->verdict == VERDICT_REJECTED && dialer->request.route->sts.mode == STS_ENFORCE)
        result = tls_policy_sts_violation(dialer->request.route, culprit, why->reply.cause);
    remember(dialer, &result, NULL);
}

static void on_policy(void *arg)
{
    struct dialer *dialer = arg;
    struct result why;
    if (!tls_policy_admits(&dialer->policy, &why)) {
        tls_result_refused(&dialer->policy, &dialer->target->address);
        on_skipped(dialer, &why);
        targets_next(dialer->targets);
    } else if (dialer->request.hooks != NULL) {
        attempt_hooks_connect(dialer->request.hooks, dialer->request.route, dialer->target,
                              connect_unless_stopped, dialer);
    } else {
        connect_unless_stopped(dialer, NULL);
    }
}

static void on_found(void *arg, const struct target *target)
{
    struct dialer *dialer = arg;
    const struct sender_process *sender = dialer->request.sender;
    const struct route *route = dialer->request.route;
    dialer->target = target;
    if (target == NULL) {
        leave_host(dialer);
        return;
    }
    if (dialer->ipv4_only && target->address.any.sa_family == AF_INET6) {
        targets_next(dialer->targets);
        return;
    }
    struct result why;
    if (!tunnel_admits(sender->config, route, target, &why)) {
        remember(dialer, &why, NULL);
        targets_next(dialer->targets);
        return;
    }
    dane_clear(&dialer->policy.dane);
    dialer->policy =
        (struct tls_policy){ .route = route,
                             .host = target->name,
                             .sts_trusted =
                                 sender->zone->tls_ca == NULL ? sender->sts_trusted : NULL };
    struct endpoint literal;
    if (target->name_is_proven && sender_can_have_policy(sender, route) &&
        !endpoint_parse_literal(target->name, &literal))
        dane_find(&dialer->policy.dane, sender->resolver, target->name, route->port, on_policy,
                  dialer);
    else
        on_policy(dialer);
}

static void begin(void *arg, const struct result *objection)
{
    static const struct target_events events = { .skipped = on_skipped, .found = on_found };
    struct dialer *dialer = arg;
    const struct dial_request *request = &dialer->request;
    if (is_stopped(dialer, objection))
        return;
    const struct zone_config *zone = request->sender->zone;
    dialer->deadline_ms = elapsed_ms() + zone->connect_timeout_ms + zone->greeting_timeout_ms +
                          zone->command_timeout_ms;
    start_clock(dialer);
    dialer->targets = targets_new(request->sender->config, request->sender->resolver,
                                  request->route, &events, dialer);
    targets_next(dialer->targets);
}

void dialer_start(struct dialer **handle, const struct dial_request *request)
{
    struct dialer *dialer = *handle = xcalloc(1, sizeof *dialer);
    dialer->request = *request;
    timer_init(&dialer->deadline, on_deadline, dialer);
    if (request->hooks != NULL)
        attempt_hooks_connecting(request->hooks, begin, dialer);
    else
        begin(dialer, NULL);
}

void dialer_resume(struct dialer *dialer)
{
    begin(dialer, NULL);
}

void dialer_go_on(struct dialer *dialer, const struct result *failure, const struct hop *hop,
                  bool ipv4_only)
{
    dialer->transactions++;
    dialer->ipv4_only |= ipv4_only;
    dialer->plaintext = false;
    remember(dialer, failure, hop);
    start_clock(dialer);
    targets_next(dialer->targets);
}

void dialer_free(struct dialer **handle)
{
    struct dialer *dialer = *handle;
    if (dialer == NULL)
        return;
    *handle = NULL;
    timer_stop(&dialer->deadline);
    if (dialer->connection != NULL)
        pool_return(&dialer->connection,
                    handshake_can_quit(&dialer->handshake) ? CONNECTION_QUIT : CONNECTION_DROP);
    dane_clear(&dialer->policy.dane);
    targets_free(&dialer->targets);
    tokens_cancel(&dialer->token_waiter);
    free(dialer->token);
    free(dialer);
}
