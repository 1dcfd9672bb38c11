#include "server/sender/hosts/tls_result.h"

#include <inttypes.h>

#include "base/clock.h"
#include "server/net/client_tls.h"

enum { TLSA_PARAMETERS = 3 }; /* The usage, selector and matching type open a record. */

static enum tlsrpt_policy kind_of(const struct tls_policy *policy)
{
    const struct route *route = policy->route;
    if (policy->dane.status == DANE_USABLE || policy->dane.status == DANE_UNKNOWN)
        return TLSRPT_TLSA;
    if (route->sts.mode != STS_NONE || route->sts_fault != TLSRPT_SUCCESS)
        return TLSRPT_STS;
    return policy->dane.status == DANE_UNUSABLE ? TLSRPT_TLSA : TLSRPT_NO_POLICY;
}

static void write_tlsa(const struct dane *dane, struct buf *lines)
{
    for (struct wire records = { .rest = buf_peek(&dane->records) }; wire_more(&records);) {
        struct span record = wire_span(&records);
        for (size_t i = 0; i < TLSA_PARAMETERS; i++)
            buf_printf(lines, "%d ", (unsigned char)record.ptr[i]);
        buf_append_hex(lines, record.ptr + TLSA_PARAMETERS, record.len - TLSA_PARAMETERS);
        buf_append_byte(lines, '\n');
    }
}

static void write_sts(const struct sts_policy *sts, struct buf *lines)
{
    buf_printf(lines, "version: STSv1\nmode: %s\n",
               sts->mode == STS_ENFORCE ? "enforce" : "testing");
    for (struct span hosts = buf_peek(&sts->hosts); hosts.len > 0;) {
        struct span host = span_cut(&hosts, ' ');
        buf_printf(lines, "mx: %.*s\n", SPAN_ARG(host));
    }
    buf_printf(lines, "max_age: %" PRId64 "\n", sts->max_age_ms / SECOND_MS);
}

static void tell(const struct tls_policy *policy, struct tls_ends ends, enum tlsrpt_result result,
                 const char *reason)
{
    const struct route *route = policy->route;
    char domain[DNS_NAME_SIZE];
    span_copy(domain, sizeof domain, sts_undotted(span_of(route->name)));
    lower_case(domain);
    enum tlsrpt_policy kind = kind_of(policy);
    struct buf lines = { 0 };
    if (kind == TLSRPT_TLSA)
        write_tlsa(&policy->dane, &lines);
    else if (route->sts.mode != STS_NONE)
        write_sts(&route->sts, &lines);
    link_send_tls_session(route->tls_results,
                          &(struct tlsrpt_session){ .domain = domain,
                                                    .policy = kind,
                                                    .policy_lines = buf_peek(&lines),
                                                    .result = result,
                                                    .reason = reason,
                                                    .host = policy->host,
                                                    .remote_address = ends.remote_address,
                                                    .local_address = ends.local_address });
    buf_free(&lines);
}

static enum tlsrpt_result judge_certificate(const SSL *tls)
{
    if (tls_distrust(tls) == NULL)
        return TLSRPT_SUCCESS;
    switch (SSL_get_verify_result(tls)) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return TLSRPT_EXPIRED;
    case X509_V_ERR_HOSTNAME_MISMATCH:
        return TLSRPT_HOST_MISMATCH;
    case X509_V_ERR_DANE_NO_MATCH:
        return TLSRPT_VALIDATION_FAILURE;
    default:
        return TLSRPT_NOT_TRUSTED;
    }
}

static bool is_unlisted(const struct tls_policy *policy)
{
    const struct sts_policy *sts = &policy->route->sts;
    return kind_of(policy) == TLSRPT_STS && sts->mode != STS_NONE &&
           !sts_policy_allows(sts, policy->host);
}

static void tell_unlisted(const struct tls_policy *policy, struct tls_ends ends)
{
    tell(policy, ends, TLSRPT_VALIDATION_FAILURE, "the policy does not list that host");
}

void tls_result_settled(const struct tls_policy *policy, struct tls_ends ends, const SSL *tls,
                        const char *no_tls)
{
    if (policy->route->tls_results == NULL)
        return;
    enum tlsrpt_policy kind = kind_of(policy);
    if (is_unlisted(policy))
        tell_unlisted(policy, ends);
    else if (tls == NULL)
        tell(policy, ends, TLSRPT_NO_STARTTLS, no_tls);
    else if (kind == TLSRPT_NO_POLICY)
        tell(policy, ends, TLSRPT_SUCCESS, NULL);
    else if (kind == TLSRPT_TLSA && policy->dane.status == DANE_UNUSABLE)
        tell(policy, ends, TLSRPT_TLSA_INVALID, NULL);
    else if (kind == TLSRPT_STS && policy->route->sts.mode == STS_NONE)
        tell(policy, ends, policy->route->sts_fault, NULL);
    else if (kind == TLSRPT_STS && SSL_version(tls) < TLS1_2_VERSION)
        tell(policy, ends, TLSRPT_VALIDATION_FAILURE, "TLS is older than 1.2");
    else
        tell(policy, ends, judge_certificate(tls), tls_distrust(tls));
}

void tls_result_broken(const struct tls_policy *policy, struct tls_ends ends, const char *cause)
{
    if (policy->route->tls_results != NULL)
        tell(policy, ends, TLSRPT_VALIDATION_FAILURE, cause);
}

/* A refusal that is due to this machine or to the message says nothing of the domain's policy. */
void tls_result_refused(const struct tls_policy *policy, const struct endpoint *address)
{
    const struct route *route = policy->route;
    if (route->tls_results == NULL || policy->dane.shortage)
        return;
    const struct source *source = address->any.sa_family == AF_INET6 ? &route->ipv6 : &route->ipv4;
    char local[INET6_ADDRSTRLEN] = "", remote[INET6_ADDRSTRLEN];
    if (source->address.any.sa_family != AF_UNSPEC)
        endpoint_address(&source->address, local);
    struct tls_ends ends = { local, endpoint_address(address, remote) };
    if (policy->dane.status == DANE_UNKNOWN)
        tell(policy, ends, TLSRPT_DNSSEC_INVALID, policy->dane.error);
    else if (is_unlisted(policy))
        tell_unlisted(policy, ends);
}
