/* AUTH (RFC 4954): the exchange, then a tenant's hash or else the password file and smtp:auth,
 * then any penalty. */
#include "server/receiver/session.h"

#include "proto/sasl_server.h"
#include "server/auth/password_checker.h"
#include "server/auth/penalties.h"
#include "server/auth/receiver_secrets.h"
#include "server/event/failed_login.h"

struct login {
    struct sasl_server sasl;
    enum { LOGIN_TALKING, LOGIN_CHECKING, LOGIN_HELD_BACK } phase;
    struct call *asking;
    json_t *of_tenant;   /* {user, hash}, if the login is a tenant's. */
    bool may_be_tenants; /* The queue process could not say. */
    struct password_check *check;
    struct timer penalty;
    struct failure refusal; /* Its code is 0 for a success. */
};

static struct failure wrong_credentials(void)
{
    return failure_local(FAILED_MESSAGE, 535, STATUS(5, 7, 8), "Authentication failed");
}

static struct failure try_later(const char *why)
{
    return failure_local(FAILED_MESSAGE, 454, STATUS(4, 7, 0), "%s, try again later", why);
}

static struct failure barred(void)
{
    return try_later("Too many failed logins from your address");
}

static struct failure outage(void)
{
    return try_later("The password cannot be checked now");
}

static struct penalties *penalties_of(const struct session *session)
{
    return session->receiver->setup->secrets->penalties;
}

void login_end(struct session *session)
{
    struct login *login = session->login;
    if (login == NULL)
        return;
    /* Or a client could hang up on every answer that is slow to come, and guess for free. */
    if (login->phase == LOGIN_CHECKING)
        penalty_add(penalties_of(session), &session->client);
    call_cancel(&login->asking);
    json_decref(login->of_tenant);
    password_check_cancel(&login->check);
    timer_stop(&login->penalty);
    sasl_server_free(&login->sasl);
    free(login);
    session->login = NULL;
}

bool login_is_held_back(const struct session *session)
{
    return session->login != NULL && session->login->phase == LOGIN_HELD_BACK;
}

static void log_outcome(const struct session *session, const char *method, const char *user,
                        const struct failure *refusal)
{
    bool failed = refusal->code != 0;
    if (failed)
        failed_login_count(LOGIN_BY_SMTP);
    log_event(LEVEL_INFO, failed ? "AUTHFAIL" : "AUTHSUCCESS", FIELD_TEXT("session", session->id),
              FIELD_TEXT("src", session->address),
              FIELD_TEXT("interface", session->receiver->interface->key),
              FIELD_TEXT("method", method), FIELD_TEXT("user", user),
              FIELD_TEXT("cause", failed ? refusal->cause : NULL));
}

static void answer(struct session *session)
{
    struct login *login = session->login;
    struct failure refusal = login->refusal;
    if (refusal.code == 0) {
        session_set_user(session, login->sasl.user);
        session->logged_in = true;
        tenant_set_login(session, json_incref(login->of_tenant));
    }
    login_end(session);
    session->state = SESSION_COMMAND;
    if (refusal.code == 0)
        session_reply(session, "235 2.7.0 Authentication successful");
    else if (refusal.code < 500 || dialogue_tolerates_error(session))
        session_refuse(session, &refusal);
}

static void on_penalty_served(void *arg)
{
    answer(arg);
    session_proceed(arg);
}

/* A success is held back like a failure: otherwise silence would be as good as an answer. */
static void conclude(struct session *session, struct failure refusal)
{
    struct login *login = session->login;
    int64_t wait_ms = penalty_ms(penalties_of(session), &session->client);
    login->phase = LOGIN_HELD_BACK;
    login->refusal = wait_ms == PENALTY_BARRED ? barred() : refusal;
    if (login->refusal.code >= 500)
        penalty_add(penalties_of(session), &session->client);
    if (login->refusal.code >= 500 && login->may_be_tenants)
        login->refusal = outage();
    log_outcome(session, sasl_mechanism_name(login->sasl.mechanism), login->sasl.user,
                &login->refusal);
    session->state = SESSION_CHECKING;
    if (wait_ms <= 0)
        answer(session);
    else if (session->receiver->draining)
        session_hang_up(session, SHUTDOWN_REPLY);
    else
        timer_start(&login->penalty, wait_ms);
}

static json_t *describe(const char *method, const char *user, const char *password)
{
    json_t *auth = json_object();
    json_set_text(auth, "method", method);
    json_set_text(auth, "username", user);
    json_set_text(auth, "password", password);
    return auth;
}

/* A handler may have respelled it. */
static const char *user_after_hooks(const json_t *auth, const char *claimed)
{
    const char *user = json_get_text(auth, "username");
    return user != NULL && user[0] != '\0' ? user : claimed;
}

static struct failure refusal_of(const struct hook_result *result)
{
    if (result->verdict == HOOK_PASSED)
        return (struct failure){ 0 };
    return result->verdict == HOOK_FAILED ? outage()
                                          : session_refusal(result, 535, STATUS(5, 7, 8));
}

static void on_hook_verdict(struct session *session, const struct hook_result *result, json_t *auth)
{
    struct sasl_server *sasl = &session->login->sasl;
    char *user = xstrdup(user_after_hooks(auth, sasl->user));
    free(sasl->user);
    sasl->user = user;
    conclude(session, refusal_of(result));
}

static void ask_hooks(struct session *session)
{
    const struct sasl_server *sasl = &session->login->sasl;
    json_t *auth = describe(sasl_mechanism_name(sasl->mechanism), sasl->user, sasl->password);
    /* A script that is for other interfaces can then leave the matter to the password file. */
    if (has_passwords(session->receiver->interface))
        json_object_set_new(auth, "verified", json_true());
    session_check(session, HOOK_SMTP_AUTH, auth, on_hook_verdict);
}

static void on_password_verdict(void *arg, enum password_verdict verdict)
{
    struct session *session = arg;
    if (verdict != PASSWORD_RIGHT)
        conclude(session, verdict == PASSWORD_WRONG ? wrong_credentials() : outage());
    else if (session->login->of_tenant == NULL && hook_wanted(HOOK_SMTP_AUTH))
        ask_hooks(session);
    else
        conclude(session, (struct failure){ 0 });
    session_proceed(session);
}

/* A tenant's login is the tenant's alone, or an old password in the file would step around it. */
static void check_password(struct session *session)
{
    struct login *login = session->login;
    const char *hash = json_get_text(login->of_tenant, "hash");
    if (hash == NULL && !has_passwords(session->receiver->interface) && hook_wanted(HOOK_SMTP_AUTH))
        ask_hooks(session);
    else if (!password_check_start(session->receiver->passwords, &login->check, login->sasl.user,
                                   login->sasl.password, hash, on_password_verdict, session))
        conclude(session, outage());
}

static void on_tenants_asked(void *arg, const struct call_answer *answer)
{
    struct session *session = arg;
    struct login *login = session->login;
    login->may_be_tenants = answer->status != 200 && answer->status != 404;
    if (answer->status == 200) {
        login->of_tenant = json_read(answer->body, NULL);
        free(login->sasl.user);
        login->sasl.user = xstrdup(text_in(login->of_tenant, "user"));
    }
    check_password(session);
    session_proceed(session);
}

static void check_credentials(struct session *session)
{
    struct login *login = session->login;
    login->phase = LOGIN_CHECKING;
    session->state = SESSION_CHECKING;
    if (penalty_ms(penalties_of(session), &session->client) == PENALTY_BARRED)
        conclude(session, barred());
    else if (tenants_may_exist())
        call_queue(&login->asking, "identity.login",
                   json_pack("{so}", "user", json_of_text(login->sasl.user)), on_tenants_asked,
                   session);
    else
        check_password(session);
}

static void give_up(struct session *session, const char *reply)
{
    login_end(session);
    dialogue_bad_command(session, reply);
}

static void challenge(struct session *session)
{
    session_reply_format(session, "334 %s", sasl_server_challenge(&session->login->sasl));
}

static void take_response(struct session *session, struct span response)
{
    switch (sasl_server_take(&session->login->sasl, response)) {
    case SASL_CONTINUES:
        challenge(session);
        break;
    case SASL_COMPLETE:
        check_credentials(session);
        break;
    case SASL_CANCELLED:
        give_up(session, "501 5.7.0 Authentication cancelled");
        break;
    case SASL_UNDECODABLE:
        give_up(session, "501 5.5.2 The response is not Base64");
        break;
    case SASL_UNUSABLE:
        conclude(session, wrong_credentials());
        break;
    }
}

void login_response(struct session *session, const struct command *line)
{
    if (line->verb == VERB_TOO_LONG)
        give_up(session, "500 5.5.6 The response is longer than 4096 bytes");
    else if (line->verb == VERB_MALFORMED || line->argument.len > 0)
        give_up(session, "501 5.5.2 The response is not Base64");
    else
        take_response(session, line->name);
}

static bool may_send_password(const struct session *session)
{
    const struct endpoint *client = session_real_client(session);
    return session_is_secure(session) || session->receiver->interface->allow_insecure_auth ||
           (session->receiver->tls == NULL && client != NULL && endpoint_is_loopback(client));
}

void login_advertise(struct session *session)
{
    const struct interface_config *interface = session->receiver->interface;
    if (!login_enabled(interface) || !may_send_password(session) || session->user != NULL)
        return;
    struct buf line = { 0 };
    buf_append_text(&line, "250-AUTH");
    for (size_t i = 0; i < interface->auth_methods.count; i++)
        buf_printf(&line, " %s", interface->auth_methods.items[i]);
    session_reply(session, buf_text(&line));
    buf_free(&line);
}

static const char *why_no_login(const struct session *session, struct span method)
{
    const struct interface_config *interface = session->receiver->interface;
    if (!login_enabled(interface))
        return UNKNOWN_COMMAND_REPLY;
    if (session->user != NULL)
        return "503 5.5.1 Already authenticated";
    if (transaction_open(session))
        return "503 5.5.1 AUTH cannot come within a transaction";
    if (!may_send_password(session))
        return "538 5.7.11 A password needs TLS; send STARTTLS first";
    if (!text_list_has(&interface->auth_methods, method))
        return "504 5.5.4 Unrecognized authentication type";
    return NULL;
}

void login_command(struct session *session, struct span argument)
{
    struct span method = span_cut(&argument, ' ');
    const char *refusal = why_no_login(session, method);
    if (refusal != NULL) {
        dialogue_bad_command(session, refusal);
        return;
    }
    session->login = xcalloc(1, sizeof *session->login);
    session->login->sasl.mechanism = sasl_mechanism_named(method);
    timer_init(&session->login->penalty, on_penalty_served, session);
    if (argument.len > 0)
        take_response(session, span_trim(argument));
    else
        challenge(session);
}

static void on_vouched_verdict(struct session *session, const struct hook_result *result,
                               json_t *auth)
{
    const char *user = user_after_hooks(auth, client_attribute(&session->xclient, ATTRIBUTE_LOGIN));
    struct failure refusal = refusal_of(result);
    log_outcome(session, "XCLIENT", user, &refusal);
    if (refusal.code != 0) {
        session_hang_up_with(session, &refusal);
        return;
    }
    session_set_user(session, user);
    dialogue_greet(session);
}

void login_vouched(struct session *session, const char *user)
{
    if (hook_wanted(HOOK_SMTP_AUTH))
        session_check(session, HOOK_SMTP_AUTH, describe("XCLIENT", user, NULL), on_vouched_verdict);
    else
        on_vouched_verdict(session, &(struct hook_result){ .verdict = HOOK_PASSED }, NULL);
}
