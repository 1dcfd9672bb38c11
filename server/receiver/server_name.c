/* SNI: the certificate from smtp:sni, else from sniOptions, else the interface's own. */
#include "server/receiver/session.h"

#include "server/auth/receiver_secrets.h"
#include "server/net/server_tls.h"

static void present_supplied(SSL *handshake, const json_t *data)
{
    const char *key = json_get_text(data, "key"), *cert = json_get_text(data, "cert");
    if (key == NULL && cert == NULL)
        return;
    struct buf error = { 0 };
    SSL_CTX *certificate = certificate_from_text(key, cert, &error);
    if (certificate != NULL)
        certificate_present(certificate, handshake);
    else
        log_event(LEVEL_ERROR, "HOOK_FAILED", FIELD_TEXT("hook", hook_name(HOOK_SMTP_SNI)),
                  FIELD_TEXT("cause", buf_text(&error)));
    SSL_CTX_free(certificate);
    buf_free(&error);
}

static void on_verdict(void *arg, const struct hook_result *result)
{
    struct session *session = arg;
    if (result->verdict == HOOK_PASSED)
        present_supplied(session->handshake, session->check.subject);
    session_cancel_check(session);
    stream_resume_handshake(session->stream);
}

static void ask_hooks(struct session *session, const char *name)
{
    session->check.subject = json_object();
    struct hook_arguments arguments = { .values = { json_of_text(name), session->check.subject } };
    hook_run(&session->check.run, HOOK_SMTP_SNI, &arguments, on_verdict, session);
    json_decref(arguments.values[0]);
}

/* OpenSSL calls this again until it says that the handshake may go on. */
static int choose_certificate(SSL *handshake, void *arg)
{
    enum { GO_ON = 1, NOT_YET = -1 };
    struct session *session = arg;
    const char *name = SSL_get_servername(handshake, TLSEXT_NAMETYPE_host_name);
    if (name != NULL && session->handshake == NULL) {
        session->handshake = handshake;
        SSL_CTX *named =
            named_certificates_find(session->receiver->setup->secrets->certificates, name);
        if (named != NULL)
            certificate_present(named, handshake);
        if (hook_wanted(HOOK_SMTP_SNI))
            ask_hooks(session, name);
    }
    return session->check.run != NULL ? NOT_YET : GO_ON;
}

void server_name_watch(struct session *session, SSL *handshake)
{
    if (session->receiver->setup->secrets->certificates != NULL || hook_wanted(HOOK_SMTP_SNI))
        SSL_set_cert_cb(handshake, choose_certificate, session);
}
