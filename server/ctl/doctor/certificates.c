/* server/ctl/doctor/certificates.c - the certificates, loaded as the relay loads them. */
#include <openssl/x509v3.h>

#include "server/auth/api_credentials.h"
#include "server/config/settings.h"
#include "server/ctl/doctor/doctor.h"
#include "server/net/server_tls.h"

/* Automatic renewal has usually been tried by then. */
enum { WARNING_DAYS = 14 };

static void report_errors(struct doctor *doctor, struct buf *errors)
{
    for (struct span lines = buf_peek(errors); lines.len > 0;) {
        struct span line = span_cut(&lines, '\n');
        if (!found_denial(doctor, line, "a file that it names"))
            found(doctor, VERDICT_FAILURE, "the relay would not start: %.*s", SPAN_ARG(line));
    }
    buf_free(errors);
}

static void check_dates(struct doctor *doctor, const X509 *certificate, bool is_leaf)
{
    const char *which = is_leaf ? "the certificate" : "a certificate of its chain";
    const ASN1_TIME *end = X509_get0_notAfter(certificate);
    char date[sizeof "2026-12-25"] = "";
    struct tm parts;
    int days = 0, seconds = 0;
    if (ASN1_TIME_to_tm(end, &parts) && ASN1_TIME_diff(&days, &seconds, NULL, end))
        strftime(date, sizeof date, "%Y-%m-%d", &parts);
    if (days <= 0 && seconds <= 0)
        found(doctor, VERDICT_FAILURE, "%s expired on %s; renew it and reload", which, date);
    else if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        found(doctor, VERDICT_FAILURE, "%s is not valid yet; check this machine's clock", which);
    else if (days < WARNING_DAYS)
        found(doctor, VERDICT_WARNING, "%s expires on %s; renew it and reload", which, date);
    else if (is_leaf)
        found(doctor, VERDICT_OK, "%s is valid until %s", which, date);
}

static bool covers(X509 *certificate, const char *name)
{
    /* No certificate lists this label, so only a wildcard covers it. */
    char *host = name[0] == '*' ? xasprintf("any-name-at-all%s", name + 1) : xstrdup(name);
    bool covered = X509_check_ip_asc(certificate, host, 0) == 1 ||
                   X509_check_host(certificate, host, 0, 0, NULL) == 1;
    free(host);
    return covered;
}

static void check_certificate(struct doctor *doctor, SSL_CTX *holder, const char *name,
                              enum verdict if_misnamed)
{
    X509 *leaf = SSL_CTX_get0_certificate(holder);
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(holder, &chain);
    check_dates(doctor, leaf, true);
    for (int i = 0; i < sk_X509_num(chain); i++)
        check_dates(doctor, sk_X509_value(chain, i), false);
    if (covers(leaf, name))
        found(doctor, VERDICT_OK, "the certificate is for %s", name);
    else
        found(doctor, if_misnamed,
              "the certificate is not for %s; get one for the name that clients use", name);
}

static void check_server_names(struct doctor *doctor, const struct interface_config *interface)
{
    struct buf errors = { 0 };
    struct named_certificates *all;
    named_certificates_load(interface, &all, &errors);
    report_errors(doctor, &errors);
    const struct toml *entry = toml_first(node_at(interface->options, "sniOptions"));
    for (; entry != NULL; entry = toml_next(entry)) {
        const char *name = entry->key.ptr;
        char *subject = xasprintf("smtpInterfaces.%s.sniOptions.\"%s\"", interface->key, name);
        SSL_CTX *holder = named_certificates_find(all, name);
        doctor_turn_to(doctor, "tls", subject);
        if (holder != NULL)
            check_certificate(doctor, holder, name, VERDICT_FAILURE);
        free(subject);
    }
    named_certificates_free(&all);
}

static void check_interface(struct doctor *doctor, const struct interface_config *interface)
{
    char *subject = xasprintf("smtpInterfaces.%s", interface->key);
    struct buf errors = { 0 };
    SSL_CTX *holder;
    doctor_turn_to(doctor, "tls", subject);
    receiver_tls_new(interface, &holder, &errors);
    report_errors(doctor, &errors);
    if (holder != NULL)
        check_certificate(doctor, holder, interface->hostname, VERDICT_WARNING);
    check_server_names(doctor, interface);
    SSL_CTX_free(holder);
    free(subject);
}

static void check_api(struct doctor *doctor, const struct api_config *api)
{
    struct buf errors = { 0 };
    struct api_credentials *credentials = api_credentials_load(api, &errors);
    SSL_CTX *holder = credentials != NULL && credentials->cert != NULL
                          ? certificate_from_text(credentials->key, credentials->cert, &errors)
                          : NULL;
    doctor_turn_to(doctor, "tls", "api");
    report_errors(doctor, &errors);
    if (holder != NULL)
        check_certificate(doctor, holder,
                          api->hostname != NULL ? api->hostname : doctor->config->hostname,
                          VERDICT_WARNING);
    SSL_CTX_free(holder);
    api_credentials_free(&credentials);
}

void check_certificates(struct doctor *doctor)
{
    for (size_t i = 0; i < doctor->config->interface_count; i++)
        check_interface(doctor, &doctor->config->interfaces[i]);
    check_api(doctor, &doctor->config->api);
}
