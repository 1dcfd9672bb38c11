/* The smtp: hooks: the `session` that they share, and the wait for their verdict. */
#include "server/receiver/session.h"

#include <ctype.h>

#include "server/hook/plugin.h"

bool session_hooks_wanted(void)
{
    for (enum hook hook = HOOK_SMTP_CONNECT; hook <= HOOK_SMTP_DATA; hook++)
        if (hook_wanted(hook))
            return true;
    return false;
}

/* ZoneMTA's plugins expect false for what is not known yet. */
static void set_text_or_false(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text != NULL ? json_of_text(text) : json_false());
}

static json_t *describe_tls(const SSL *tls)
{
    if (tls == NULL)
        return json_false();
    const SSL_CIPHER *cipher = SSL_get_current_cipher(tls);
    json_t *options = json_object();
    json_set_text(options, "name", SSL_CIPHER_get_name(cipher));
    json_set_text(options, "standardName", SSL_CIPHER_standard_name(cipher));
    json_set_text(options, "version", SSL_get_version(tls));
    return options;
}

static void describe_connection(const struct session *session, json_t *view)
{
    struct endpoint local;
    char address[INET6_ADDRSTRLEN];
    json_set_text(view, "id", session->id);
    json_set_text(view, "interface", session->receiver->interface->key);
    if (stream_local_endpoint(session->stream, &local)) {
        json_set_text(view, "localAddress", endpoint_address(&local, address));
        json_set_int(view, "localPort", endpoint_port(&local));
    }
}

json_t *session_view(struct session *session)
{
    if (session->view == NULL) {
        session->view = json_object();
        describe_connection(session, session->view);
        session_view_reset_envelope(session);
    }
    json_t *view = session->view;
    const SSL *tls = stream_tls(session->stream);
    struct origin origin = proxied_origin(session);
    json_set_text(view, "remoteAddress", origin.address);
    json_set_int(view, "remotePort", origin.port);
    json_set_text(view, "clientHostname", origin.host);
    set_text_or_false(view, "hostNameAppearsAs", origin.helo);
    json_set_text(view, "transmissionType", session_protocol(session));
    json_object_set_new(view, "secure", json_boolean(session_is_secure(session)));
    json_object_set_new(view, "tlsOptions", describe_tls(tls));
    if (tls != NULL)
        json_set_text(view, "servername", SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name));
    set_text_or_false(view, "user", session->user);
    if (transaction_open(session))
        json_set_text(view, "envelopeId", session->transaction.id);
    return view;
}

void session_view_reset_envelope(struct session *session)
{
    if (session->view == NULL)
        return;
    hook_end_transaction(session->view);
    json_object_set_new(session->view, "envelope",
                        json_pack("{s:b,s:[]}", "mailFrom", false, "rcptTo"));
    json_object_del(session->view, "envelopeId");
}

json_t *session_view_address(struct span address, struct span parameters)
{
    json_t *args = parameters.len > 0 ? json_object() : json_false();
    while (parameters.len > 0) {
        struct span value = span_cut(&parameters, ' ');
        char *key = span_dup(span_cut(&value, '='));
        for (char *c = key; *c != '\0'; c++)
            *c = (char)toupper((unsigned char)*c);
        json_object_set_new(args, key, value.len > 0 ? json_of_span(value) : json_true());
        free(key);
        parameters = span_trim(parameters);
    }
    return json_pack("{s:o,s:o}", "address", json_of_span(address), "args", args);
}

struct failure session_refusal(const struct hook_result *result, int code,
                               struct enhanced_status status)
{
    return hook_refusal(result, code, status, "Refused by local policy");
}

/* A plugin that knows the client by other means may name its user. smtp:auth has its own way. */
static void take_user(struct session *session)
{
    const char *user = json_get_text(session->view, "user");
    if (user != NULL && user[0] != '\0')
        session_set_user(session, user);
}

static void on_verdict(void *arg, const struct hook_result *result)
{
    struct session *session = arg;
    struct check check = session->check;
    session->check = (struct check){ 0 };
    session->state = SESSION_COMMAND;
    if (result->verdict == HOOK_PASSED && check.hook != HOOK_SMTP_AUTH)
        take_user(session);
    check.then(session, result, check.subject);
    json_decref(check.subject);
    session_proceed(session);
}

static void start_check(struct session *session)
{
    struct check *check = &session->check;
    struct hook_arguments arguments = { .values = { check->subject } };
    arguments.values[check->subject != NULL] = session_view(session);
    check->awaits_name = false;
    hook_run(&check->run, check->hook, &arguments, on_verdict, session);
}

/* Milters hear the client's name once, at MAIL, and may sign or refuse by it. */
void session_check(struct session *session, enum hook hook, json_t *subject, verdict_fn *then)
{
    session->check = (struct check){ .hook = hook, .subject = subject, .then = then };
    session->state = SESSION_CHECKING;
    if (hook == HOOK_SMTP_MAIL_FROM && session->naming != NULL &&
        milters_run_in(session->receiver->config, CONTEXT_RECEIVER))
        session->check.awaits_name = true;
    else
        start_check(session);
}

void session_check_named(struct session *session)
{
    if (session->check.awaits_name)
        start_check(session);
}

void session_cancel_check(struct session *session)
{
    login_end(session);
    tenant_cancel_check(session);
    hook_cancel(&session->check.run);
    json_decref(session->check.subject);
    session->check = (struct check){ 0 };
}
