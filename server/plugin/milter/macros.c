#include "server/plugin/milter/macros.h"

#include <inttypes.h>

#include "proto/address.h"
#include "server/net/services.h"
#include "storage/envelope.h"

static const char *either(const char *text, const char *fallback)
{
    return null_if_empty(text) != NULL ? text : fallback;
}

static void set_port(json_t *macros, const char *name, int64_t port)
{
    if (port > 0)
        json_object_set_new(macros, name, json_sprintf("%" PRId64, port));
}

/* Milters trust a client by its address, so over HTTP this is the caller's own, whichever origin it
 * claims. */
static void describe_client(json_t *macros, const json_t *session)
{
    const char *address = json_get_text(session, "remoteAddress");
    char *literal = xasprintf("[%s]", either(address, "unknown"));
    const char *name = either(json_get_text(session, "clientHostname"), literal);
    const char *known_name = name[0] == '[' ? "unknown" : name;
    char *both = xasprintf("%s %s", known_name, literal);
    json_set_text(macros, "client_addr", null_if_empty(address));
    json_set_text(macros, "client_name", known_name);
    json_set_text(macros, MILTER_CLIENT_HOST, name);
    set_port(macros, "client_port", json_get_int(session, "remotePort"));
    json_set_text(macros, "_", both);
    json_set_text(macros, "s", either(json_get_text(session, "hostNameAppearsAs"), literal));
    free(literal);
    free(both);
}

json_t *milter_macros_new(const json_t *session, const json_t *envelope)
{
    json_t *macros = json_object();
    const json_t *tls = json_object_get(session, "tlsOptions");
    const char *login = either(json_get_text(envelope != NULL ? envelope : session, "user"),
                               json_get_text(envelope, ENVELOPE_TENANT_KEY));
    describe_client(macros, session);
    json_set_text(macros, "i",
                  either(json_get_text(envelope, "id"), json_get_text(session, "envelopeId")));
    json_set_text(macros, "j", services_config()->hostname);
    json_set_text(macros, "v", "godwit " PACKAGE_VERSION);
    json_set_text(macros, "daemon_name", either(json_get_text(session, "interface"), "api"));
    json_set_text(macros, "daemon_addr", json_get_text(session, "localAddress"));
    json_set_text(macros, "if_addr", json_get_text(session, "localAddress"));
    set_port(macros, "daemon_port", json_get_int(session, "localPort"));
    json_set_text(macros, "tls_version", json_get_text(tls, "version"));
    json_set_text(macros, "cipher", json_get_text(tls, "name"));
    json_set_text(macros, "auth_authen", login);
    /* OpenDKIM signs for any client that has a mechanism. Which one it was is not kept. */
    json_set_text(macros, "auth_type", login != NULL ? "PLAIN" : NULL);
    return macros;
}

void milter_macros_set_sender(json_t *macros, const char *address)
{
    json_set_text(macros, "mail_addr", address);
    json_object_set_new(macros, "mail_host", json_of_span(address_domain(span_of(address))));
}

void milter_macros_set_recipient(json_t *macros, const char *address)
{
    json_set_text(macros, "rcpt_addr", address);
    json_object_set_new(macros, "rcpt_host", json_of_span(address_domain(span_of(address))));
}
