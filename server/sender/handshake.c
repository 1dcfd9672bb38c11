#include "server/sender/handshake.h"

#include "base/clock.h"
#include "server/net/client_tls.h"
#include "server/net/shortage.h"
#include "server/sender/hosts/tls_result.h"
#include "server/sender/refusal.h"
#include "server/sender/tls_sessions.h"

/* Above this, a refusal of EHLO is about us, and not about the command. */
enum { LAST_SYNTAX_ERROR = 504 };

static void fail(struct handshake *handshake, struct result result, enum connection_fate fate)
{
    /* Anybody on the path could have sent that refusal. */
    if (result.verdict == VERDICT_REJECTED && !handshake->meets_policy &&
        tls_policy_needs_tls(handshake->policy))
        result = tls_policy_violation(handshake->policy, result.reply.cause);
    handshake->done(handshake->arg, &(struct handshake_failure){ .result = result, .fate = fate });
}

/* A listing is about the source address, however few connections it has. */
static bool turns_connection_away(const struct result *refusal)
{
    return refusal->reply.from_peer && !span_is(span_of(refusal->category), "blacklist") &&
           (refusal->reply.code < 500 || refusal_limits_connections(refusal));
}

static void fail_on_reply(struct handshake *handshake, const struct reply *reply,
                          enum smtp_stage stage)
{
    struct result refusal = result_of_refusal(reply, stage);
    if (handshake->state <= HANDSHAKE_HELO && turns_connection_away(&refusal))
        refusal.dial = DIAL_REFUSED;
    fail(handshake, refusal, reply->code >= 400 ? CONNECTION_QUIT : CONNECTION_DROP);
}

static bool is_secured(const struct handshake *handshake)
{
    return handshake->connection->hop.tls_version != NULL;
}

static bool stays_on_loopback(const struct handshake *handshake)
{
    const struct proxy *proxy = &handshake->connection->tunnel.proxy;
    return endpoint_is_loopback(&handshake->target->address) &&
           (proxy->protocol == PROXY_NONE || endpoint_is_loopback(&proxy->server));
}

static bool must_verify(const struct handshake *handshake)
{
    return handshake->route->user != NULL && !handshake->zone->allow_insecure_auth &&
           !stays_on_loopback(handshake);
}

static bool must_encrypt(const struct handshake *handshake)
{
    return handshake->route->secure || handshake->zone->require_tls || must_verify(handshake) ||
           tls_policy_needs_tls(handshake->policy);
}

static struct session_key session_key(const struct handshake *handshake)
{
    return (struct session_key){ &handshake->connection->hop,
                                 handshake->route->port,
                                 { (const char *)handshake->checks, sizeof handshake->checks } };
}

static void digest_checks(struct handshake *handshake)
{
    struct buf checks = { 0 };
    wire_put_int(&checks, must_encrypt(handshake));
    tls_policy_describe(handshake->policy, must_verify(handshake), &checks);
    SHA256((const unsigned char *)buf_peek(&checks).ptr, buf_len(&checks), handshake->checks);
    buf_free(&checks);
}

static void await_reply(struct handshake *handshake, enum handshake_state state)
{
    handshake->state = state;
    handshake->asked_ms = elapsed_ms();
    connection_wait(handshake->connection, state == HANDSHAKE_GREETING
                                               ? handshake->zone->greeting_timeout_ms
                                               : handshake->zone->command_timeout_ms);
}

static void say_hello(struct handshake *handshake, enum handshake_state state)
{
    struct connection *connection = handshake->connection;
    connection->offers = (struct capabilities){ 0 };
    const char *extended = handshake->route->lmtp ? "LHLO" : "EHLO";
    buf_printf(connection_begin_command(connection), "%s %s",
               state == HANDSHAKE_EHLO ? extended : "HELO", connection->hop.local_name);
    connection_end_command(connection);
    await_reply(handshake, state);
}

static void start_tls(struct handshake *handshake)
{
    handshake->state = HANDSHAKE_TLS;
    connection_wait(handshake->connection, handshake->zone->greeting_timeout_ms);
    SSL_CTX *context =
        must_encrypt(handshake) ? handshake->tls : tls_optional_context(handshake->tls);
    SSL *tls = tls_policy_client_new(handshake->policy, context, must_verify(handshake));
    digest_checks(handshake);
    tls_sessions_offer(handshake->tls_sessions, session_key(handshake), tls);
    stream_start_tls(handshake->connection->stream, tls);
}

static void log_in(struct handshake *handshake)
{
    const struct route *route = handshake->route;
    bool by_token = handshake->token != NULL;
    unsigned usable = by_token ? SASL_BY_TOKEN : SASL_BY_PASSWORD;
    enum sasl_mechanism mechanism = sasl_mechanism_named(span_of(route->relay->login.method));
    if (((unsigned)mechanism & usable) == 0)
        mechanism = sasl_mechanism_choose(handshake->connection->offers.mechanisms & usable);
    if (mechanism == SASL_NONE) {
        fail(handshake,
             result_local(FAILED_HOST, "auth", STATUS(4, 7, 0),
                          "Policy error: %s does not offer AUTH %s", handshake->target->name,
                          by_token ? "XOAUTH2 or OAUTHBEARER" : "PLAIN, LOGIN or CRAM-MD5"),
             CONNECTION_QUIT);
        return;
    }
    handshake->sasl = (struct sasl_client){ .mechanism = mechanism,
                                            .user = route->user,
                                            .pass = by_token ? handshake->token : route->pass,
                                            .host = handshake->target->name,
                                            .port = route->port };
    connection_conceal(handshake->connection, span_of(handshake->token));
    struct buf secret = { 0 };
    sasl_client_start(&handshake->sasl, &secret);
    char *command =
        xasprintf("AUTH %s%s", sasl_mechanism_name(mechanism), buf_len(&secret) > 0 ? " " : "");
    connection_send_secret(handshake->connection, command, buf_peek(&secret));
    free(command);
    buf_free(&secret);
    await_reply(handshake, HANDSHAKE_AUTH);
}

static void on_auth_reply(struct handshake *handshake, const struct reply *reply)
{
    struct span lines = reply->lines;
    struct buf secret = { 0 };
    if (reply->code / 100 == 2) {
        connection_forget_secrets(handshake->connection);
        handshake->done(handshake->arg, NULL);
    } else if (reply->code >= 500 && handshake->token != NULL) {
        handshake->done(handshake->arg,
                        &(struct handshake_failure){ .result = result_of_refusal(reply, STAGE_AUTH),
                                                     .fate = CONNECTION_QUIT,
                                                     .advice = TRY_FRESH_TOKEN });
    } else if (reply->code == 334 &&
               sasl_client_answer(&handshake->sasl, reply_next_text(&lines), &secret)) {
        connection_send_secret(handshake->connection, "", buf_peek(&secret));
        await_reply(handshake, HANDSHAKE_AUTH);
    } else {
        fail_on_reply(handshake, reply, STAGE_AUTH);
    }
    buf_free(&secret);
}

static struct tls_ends ends_of(const struct handshake *handshake)
{
    const struct hop *hop = &handshake->connection->hop;
    return (struct tls_ends){ hop->local_address, hop->remote_address };
}

/* For a connection whose TLS is settled. no_tls says why there is none, if there is none, and
 * for_now that the host has only put it off. */
static void finish(struct handshake *handshake, const char *no_tls, bool for_now)
{
    const char *host = handshake->target->name;
    const char *zone = handshake->zone->name;
    if (!is_secured(handshake) && handshake->zone->require_tls &&
        handshake->route->tls_demand != TLS_REQUIRED) {
        fail(handshake,
             result_local(FAILED_HOST, "policy", STATUS(4, 7, 10),
                          "Policy error: zones.%s.requireTLS is set, and there is no TLS to %s: %s",
                          zone, host, no_tls),
             CONNECTION_QUIT);
        return;
    }
    const SSL *tls = is_secured(handshake) ? stream_tls(handshake->connection->stream) : NULL;
    /* The authorities are read from files when they are first needed. */
    bool distrusted = tls != NULL &&
                      (must_verify(handshake) || tls_policy_needs_tls(handshake->policy)) &&
                      tls_distrust(tls) != NULL;
    const char *shortage = distrusted ? shortage_now() : NULL;
    if (shortage != NULL) {
        fail(handshake, result_of_shortage(shortage), CONNECTION_QUIT);
        return;
    }
    if (tls != NULL)
        tls_result_settled(handshake->policy, ends_of(handshake), tls, NULL);
    struct result violation;
    handshake->meets_policy =
        tls_policy_accepts(handshake->policy, tls, no_tls, for_now, &violation);
    if (!handshake->meets_policy ||
        !tls_policy_accepts_offers(handshake->policy, &handshake->connection->offers, &violation)) {
        handshake->done(handshake->arg, &(struct handshake_failure){ .result = violation,
                                                                     .fate = CONNECTION_QUIT });
        return;
    }
    tls_policy_prove(handshake->policy, tls, &handshake->connection->tls_proof);
    const char *distrust = NULL;
    if (must_verify(handshake))
        distrust = tls != NULL ? tls_distrust(tls) : no_tls;
    if (distrust == NULL && is_secured(handshake))
        tls_sessions_keep(handshake->tls_sessions, session_key(handshake), tls);
    if (distrust != NULL)
        fail(handshake,
             result_local(FAILED_HOST, "policy", STATUS(4, 7, 10),
                          "Policy error: credentials go only over verified TLS unless "
                          "zones.%s.allowInsecureAuth is set, and %s is not verified: %s",
                          zone, host, distrust),
             CONNECTION_QUIT);
    else if (handshake->route->user != NULL)
        log_in(handshake);
    else
        handshake->done(handshake->arg, NULL);
}

static void go_without_starttls(struct handshake *handshake, const char *cause, bool for_now)
{
    tls_result_settled(handshake->policy, ends_of(handshake), NULL, cause);
    finish(handshake, cause, for_now);
}

static void after_hello(struct handshake *handshake)
{
    if (is_secured(handshake) || handshake->plaintext) {
        handshake->connection->downgraded = handshake->plaintext;
        finish(handshake, "the TLS handshake failed", false);
    } else if (handshake->zone->ignore_tls && !handshake->zone->require_tls &&
               !tls_policy_needs_tls(handshake->policy)) {
        finish(handshake, "ignoreTLS is set", false);
    } else if (!handshake->connection->offers.starttls) {
        go_without_starttls(handshake, "STARTTLS is not offered", false);
    } else {
        connection_send(handshake->connection, "STARTTLS");
        await_reply(handshake, HANDSHAKE_STARTTLS);
    }
}

static void on_greeting(struct handshake *handshake, const struct reply *reply)
{
    if (reply->code / 100 != 2)
        fail_on_reply(handshake, reply, STAGE_HANDSHAKE);
    else
        say_hello(handshake, HANDSHAKE_EHLO);
}

static void on_ehlo_reply(struct handshake *handshake, const struct reply *reply)
{
    if (reply->code / 100 == 2) {
        handshake->connection->offers = capabilities_read(reply);
        after_hello(handshake);
    } else if (handshake->route->lmtp && reply->code >= 500 && reply->code <= LAST_SYNTAX_ERROR) {
        fail(handshake,
             result_local(FAILED_HOST, "config", STATUS(4, 3, 5),
                          "useLMTP is set, and %s does not speak LMTP: %s", handshake->target->name,
                          reply_to_failure(reply, FAILED_HOST).cause),
             CONNECTION_QUIT);
    } else if (!handshake->route->lmtp && reply->code >= 500) {
        handshake->ehlo_refusal = result_of_refusal(reply, STAGE_HANDSHAKE);
        if (turns_connection_away(&handshake->ehlo_refusal))
            handshake->ehlo_refusal.dial = DIAL_REFUSED;
        say_hello(handshake, HANDSHAKE_HELO);
    } else {
        fail_on_reply(handshake, reply, STAGE_HANDSHAKE);
    }
}

static void on_helo_reply(struct handshake *handshake, const struct reply *reply)
{
    if (reply->code / 100 == 2)
        after_hello(handshake);
    else if (reply->code >= 500 && handshake->ehlo_refusal.reply.code > LAST_SYNTAX_ERROR)
        fail(handshake, handshake->ehlo_refusal, CONNECTION_QUIT);
    else
        fail_on_reply(handshake, reply, STAGE_HANDSHAKE);
}

static void on_lost(void *arg, const char *cause);

static void on_starttls_reply(struct handshake *handshake, const struct reply *reply)
{
    if (reply->code / 100 == 2) {
        start_tls(handshake);
    } else if (reply->code == 421) {
        fail_on_reply(handshake, reply, STAGE_HANDSHAKE);
    } else if (reply->code < 400) {
        on_lost(handshake, reply_to_failure(reply, FAILED_HOST).cause);
    } else {
        handshake->connection->downgraded = true;
        go_without_starttls(handshake, reply_to_failure(reply, FAILED_HOST).cause,
                            reply->code < 500);
    }
}

static void on_reply(void *arg, const struct reply *reply)
{
    struct handshake *handshake = arg;
    if (handshake->state > HANDSHAKE_GREETING) {
        int64_t *quickest_ms = &handshake->connection->round_trip_ms;
        int64_t took_ms = elapsed_ms() - handshake->asked_ms;
        if (!handshake->was_answered || took_ms < *quickest_ms)
            *quickest_ms = took_ms;
        handshake->was_answered = true;
    }
    switch (handshake->state) {
    case HANDSHAKE_GREETING:
        on_greeting(handshake, reply);
        break;
    case HANDSHAKE_EHLO:
        on_ehlo_reply(handshake, reply);
        break;
    case HANDSHAKE_HELO:
        on_helo_reply(handshake, reply);
        break;
    case HANDSHAKE_STARTTLS:
        on_starttls_reply(handshake, reply);
        break;
    case HANDSHAKE_AUTH:
        on_auth_reply(handshake, reply);
        break;
    default:
        fail_on_reply(handshake, reply, STAGE_HANDSHAKE);
    }
}

static bool fail_if_proxy_did(struct handshake *handshake, const char *cause)
{
    const struct connection *connection = handshake->connection;
    struct handshake_failure failure = { .fate = CONNECTION_DROP,
                                         .advice = tunnel_is_down(&connection->tunnel)
                                                       ? TRY_NOTHING
                                                       : TRY_NEXT_HOST };
    if (!tunnel_is_at_fault(&connection->tunnel, handshake->target->name, connection->timed_out,
                            cause, &failure.result))
        return false;
    handshake->done(handshake->arg, &failure);
    return true;
}

static void on_lost(void *arg, const char *cause)
{
    static const char *const steps[] = {
        [HANDSHAKE_CONNECTING] = "connecting", [HANDSHAKE_GREETING] = "awaiting the greeting",
        [HANDSHAKE_EHLO] = "at EHLO",          [HANDSHAKE_HELO] = "at HELO",
        [HANDSHAKE_STARTTLS] = "at STARTTLS",  [HANDSHAKE_TLS] = "starting TLS",
        [HANDSHAKE_AUTH] = "at AUTH",
    };
    struct handshake *handshake = arg;
    enum handshake_state state = handshake->state;
    const char *shortage = stream_shortage(handshake->connection->stream);
    if (shortage != NULL) {
        fail(handshake, result_of_shortage(shortage), CONNECTION_DROP);
        return;
    }
    if (fail_if_proxy_did(handshake, cause))
        return;
    if (state == HANDSHAKE_HELO && handshake->ehlo_refusal.reply.code > LAST_SYNTAX_ERROR) {
        fail(handshake, handshake->ehlo_refusal, CONNECTION_DROP);
        return;
    }
    /* In TLS 1.3 a server's objection arrives after the client thinks the handshake over. */
    bool in_tls = state == HANDSHAKE_STARTTLS || state == HANDSHAKE_TLS ||
                  (state == HANDSHAKE_EHLO && is_secured(handshake));
    if (in_tls) {
        tls_sessions_forget(handshake->tls_sessions, session_key(handshake));
        tls_result_broken(handshake->policy, ends_of(handshake), cause);
    }
    bool greeted =
        state > HANDSHAKE_GREETING && !(state == HANDSHAKE_TLS && handshake->route->secure);
    struct handshake_failure failure = {
        result_local(FAILED_HOST, "network", STATUS(4, 4, state == HANDSHAKE_CONNECTING ? 1 : 2),
                     "Network error: %s [%s]:%u, %s: %s", handshake->target->name,
                     handshake->connection->hop.remote_address, handshake->route->port,
                     state == HANDSHAKE_EHLO && handshake->route->lmtp ? "at LHLO" : steps[state],
                     cause),
        CONNECTION_DROP, in_tls && !must_encrypt(handshake) ? TRY_PLAINTEXT : TRY_NEXT_HOST, in_tls
    };
    if (state == HANDSHAKE_CONNECTING || (handshake->connection->timed_out && !greeted))
        failure.result.dial = DIAL_UNREACHABLE;
    else if (state == HANDSHAKE_GREETING)
        failure.result.dial = DIAL_REFUSED;
    if (in_tls && tls_policy_needs_tls(handshake->policy))
        failure.result = tls_policy_violation(handshake->policy, failure.result.reply.cause);
    handshake->done(handshake->arg, &failure);
}

static void on_connected(void *arg)
{
    struct handshake *handshake = arg;
    if (handshake->route->secure)
        start_tls(handshake);
    else
        await_reply(handshake, HANDSHAKE_GREETING);
}

static void on_secured(void *arg)
{
    struct handshake *handshake = arg;
    if (handshake->route->secure)
        await_reply(handshake, HANDSHAKE_GREETING);
    else
        say_hello(handshake, HANDSHAKE_EHLO);
}

void handshake_start(struct handshake *handshake, struct trace *trace)
{
    static const struct connection_events events = {
        .reply = on_reply, .lost = on_lost, .connected = on_connected, .secured = on_secured
    };
    struct connection *connection = handshake->connection;
    char *opening = xasprintf("connecting to %s [%s]:%u", connection->hop.name,
                              connection->hop.remote_address, handshake->route->port);
    trace_note(trace, TRACE_NETWORK, span_of(opening));
    free(opening);
    connection_attend(connection, &events, handshake, trace);
    connection_wait(connection, handshake->zone->connect_timeout_ms);
}

bool handshake_can_quit(const struct handshake *handshake)
{
    return handshake->state == HANDSHAKE_EHLO || handshake->state == HANDSHAKE_HELO;
}
