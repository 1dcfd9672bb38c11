#include "server/sender/hosts/tls_policy.h"

#include <openssl/x509v3.h>

#include "base/log.h"
#include "server/net/client_tls.h"

static const char unlisted[] = "the policy does not list that host";

static enum sts_mode sts_mode(const struct tls_policy *policy)
{
    return policy->dane.status == DANE_USABLE ? STS_NONE : policy->route->sts.mode;
}

static bool is_required(const struct tls_policy *policy)
{
    return policy->route->tls_demand == TLS_REQUIRED;
}

/* A forged MX record must not choose whose certificate is checked (RFC 8689 4.2.1). */
static bool host_is_validated(const struct route *route, const char *host)
{
    return !route_goes_by_mx(route) || route->hosts.secure ||
           span_is(sts_undotted(span_of(route->name)), host) ||
           (route->sts.mode != STS_NONE && sts_policy_allows(&route->sts, host));
}

static struct result requirement_unmet(const struct tls_policy *policy,
                                       struct enhanced_status status, const char *cause)
{
    return result_local(FAILED_HOST, "policy", status,
                        "Policy error: the message has REQUIRETLS, which %s does not meet: %s",
                        policy->host, cause);
}

static struct result unvalidated(const struct tls_policy *policy)
{
    const struct route *route = policy->route;
    if (route->sts_unknown || route->sts_fault != TLSRPT_SUCCESS)
        return requirement_unmet(policy, STATUS(4, 7, 10), "the MTA-STS policy cannot be read");
    return requirement_unmet(policy, STATUS(5, 7, 10),
                             "neither DNSSEC nor MTA-STS vouches for the MX record");
}

struct result tls_policy_sts_violation(const struct route *route, const char *host,
                                       const char *cause)
{
    return result_local(FAILED_HOST, "policy", STATUS(4, 7, 5),
                        "Policy error: %s fails the MTA-STS policy of %s: %s", host, route->name,
                        cause);
}

struct result tls_policy_violation(const struct tls_policy *policy, const char *cause)
{
    if (sts_mode(policy) == STS_ENFORCE)
        return tls_policy_sts_violation(policy->route, policy->host, cause);
    if (policy->dane.status == DANE_ABSENT)
        return requirement_unmet(policy, STATUS(4, 7, 10), cause);
    return result_local(FAILED_HOST, "policy", STATUS(4, 7, 5),
                        "Policy error: %s fails the DANE policy of %s: %s", policy->host,
                        policy->dane.base, cause);
}

bool tls_policy_admits(const struct tls_policy *policy, struct result *why)
{
    if (policy->dane.shortage)
        *why = result_of_shortage(policy->dane.error);
    else if (policy->dane.status == DANE_UNKNOWN)
        *why = result_local(FAILED_HOST, "policy", STATUS(4, 7, 5),
                            "Policy error: DANE: TLSA look-up for %s: %s", policy->host,
                            policy->dane.error);
    else if (sts_mode(policy) == STS_ENFORCE &&
             !sts_policy_allows(&policy->route->sts, policy->host))
        *why = tls_policy_violation(policy, unlisted);
    else if (is_required(policy) && !host_is_validated(policy->route, policy->host))
        *why = unvalidated(policy);
    else
        return true;
    return false;
}

bool tls_policy_needs_tls(const struct tls_policy *policy)
{
    return policy->dane.status != DANE_ABSENT || sts_mode(policy) == STS_ENFORCE ||
           is_required(policy);
}

SSL *tls_policy_client_new(const struct tls_policy *policy, SSL_CTX *context, bool verify)
{
    if (policy->dane.status == DANE_USABLE) {
        SSL *tls = tls_client_new(context, policy->dane.base, false);
        dane_require(&policy->dane, tls, policy->route->name);
        if (is_required(policy))
            tls_require_strength(tls);
        return tls;
    }
    if (sts_mode(policy) == STS_NONE) {
        SSL *tls = tls_client_new(context, policy->host, verify || is_required(policy));
        if (!verify && policy->route->tls_demand == TLS_REQUIRED_IF_POSSIBLE)
            tls_check_name(tls, policy->host, NULL);
        return tls;
    }

    /* Who may have a password is not for mtaSts.tlsCa to say. */
    SSL *tls = tls_client_new(context, policy->host, false);
    tls_check_name(tls, policy->host, verify ? NULL : policy->sts_trusted);
    SSL_set_hostflags(tls,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (verify || is_required(policy) || sts_mode(policy) == STS_ENFORCE)
        tls_require_strength(tls);
    return tls;
}

void tls_policy_describe(const struct tls_policy *policy, bool verify, struct buf *out)
{
    wire_put_int(out, verify);
    wire_put_int(out, policy->route->tls_demand);
    wire_put_int(out, sts_mode(policy));
    if (policy->dane.status == DANE_USABLE) {
        wire_put_text(out, policy->dane.base);
        wire_put_text(out, policy->route->name);
        wire_put_span(out, buf_peek(&policy->dane.records));
    }
}

static const char *sts_objection(const struct tls_policy *policy, const SSL *tls,
                                 const char *no_tls)
{
    const char *cause = tls != NULL ? tls_distrust(tls) : no_tls;
    if (!sts_policy_allows(&policy->route->sts, policy->host))
        return unlisted;
    return cause == NULL && SSL_version(tls) < TLS1_2_VERSION ? "TLS is older than 1.2" : cause;
}

bool tls_policy_accepts(const struct tls_policy *policy, const SSL *tls, const char *no_tls,
                        bool for_now, struct result *why)
{
    const char *cause = sts_mode(policy) != STS_NONE ? sts_objection(policy, tls, no_tls) : NULL;
    if (cause != NULL && sts_mode(policy) == STS_TESTING) {
        log_event(LEVEL_INFO, "STS_TEST_FAILED", FIELD_TEXT("domain", policy->route->name),
                  FIELD_TEXT("mx", policy->host), FIELD_TEXT("cause", cause));
        cause = NULL;
    }
    if (tls_policy_needs_tls(policy) && tls == NULL)
        cause = no_tls;
    else if (cause == NULL && (policy->dane.status == DANE_USABLE || is_required(policy)))
        cause = tls_distrust(tls);
    if (cause != NULL)
        *why = is_required(policy) && !for_now ? requirement_unmet(policy, STATUS(5, 7, 10), cause)
                                               : tls_policy_violation(policy, cause);
    return cause == NULL;
}

/* Nobody would hear of a notice that was given up, so it needs no promise (RFC 8689 5). */
bool tls_policy_accepts_offers(const struct tls_policy *policy, const struct capabilities *offers,
                               struct result *why)
{
    if (!is_required(policy) || offers->require_tls || policy->route->is_notice)
        return true;
    *why = requirement_unmet(policy, STATUS(5, 7, 30), "it does not offer REQUIRETLS");
    return false;
}

bool tls_policy_passes_demand_on(const struct route *route, const char *host,
                                 const struct tls_proof *proof)
{
    return route->tls_demand >= TLS_REQUIRED_IF_POSSIBLE && proof->verified &&
           host_is_validated(route, host);
}

static void describe_dane(const struct dane *dane, struct buf *out)
{
    wire_put_text(out, dane->base);
    wire_put_span(out, buf_peek(&dane->records));
}

void tls_policy_prove(const struct tls_policy *policy, const SSL *tls, struct tls_proof *proof)
{
    proof->encrypted = tls != NULL;
    proof->tested = sts_mode(policy) == STS_TESTING;
    span_copy(proof->domain, sizeof proof->domain, span_of(policy->route->name));
    if (tls == NULL)
        return;
    proof->verified = tls_was_checked((SSL *)tls) && tls_distrust(tls) == NULL &&
                      SSL_version(tls) >= TLS1_2_VERSION;
    proof->strong = is_required(policy) || sts_mode(policy) == STS_ENFORCE;
    if (sts_mode(policy) != STS_NONE && sts_objection(policy, tls, NULL) == NULL)
        proof->sts = sts_mode(policy);
    if (policy->dane.status == DANE_USABLE) {
        describe_dane(&policy->dane, &proof->dane);
        proof->dane_needs_domain = !dane_holds_for_any_domain(&policy->dane, tls);
    }
}

bool tls_policy_is_met(const struct tls_policy *policy, const struct tls_proof *proof)
{
    if (is_required(policy) &&
        !(proof->strong && tls_policy_passes_demand_on(policy->route, policy->host, proof)))
        return false;
    bool same_domain = span_is(span_of(proof->domain), policy->route->name);
    if (policy->dane.status == DANE_USABLE) {
        struct buf wanted = { 0 };
        describe_dane(&policy->dane, &wanted);
        bool same_records = span_equal(buf_peek(&wanted), buf_peek(&proof->dane));
        buf_free(&wanted);
        return same_records && (same_domain || !proof->dane_needs_domain);
    }
    if (policy->dane.status == DANE_UNKNOWN ||
        (policy->dane.status == DANE_UNUSABLE && !proof->encrypted))
        return false;
    enum sts_mode mode = sts_mode(policy);
    /* A policy that is being tested gets a connection of its own, so that its failure is logged. */
    return mode == STS_NONE || (mode == STS_TESTING && proof->tested && same_domain) ||
           (proof->sts >= mode && sts_policy_allows(&policy->route->sts, policy->host));
}
