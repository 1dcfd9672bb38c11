/* server/ctl/doctor/spf.c - evaluates SPF as a receiver would (RFC 7208 4 to 6). A mechanism gives
 * SPF_PASS if it matches, SPF_NEUTRAL if it does not, or else what ends the evaluation. */
#include "proto/spf.h"
#include "server/ctl/doctor/doctor.h"

enum { MOST_LOOKUPS = 10, MOST_EMPTY_LOOKUPS = 2, MOST_HOSTS = 10 };

struct evaluation {
    struct inquiry *inquiry;
    const struct endpoint *address;
    unsigned lookups, empty_lookups;
    struct buf *why;
};

static enum spf_result check_host(struct evaluation *run, const char *domain);

static struct buf *new_reason(struct evaluation *run)
{
    buf_clear(run->why);
    return run->why;
}

static enum spf_result outage(struct evaluation *run, const struct dns_answer *answer,
                              const char *name)
{
    buf_printf(new_reason(run), "cannot look up %s (%s)", name, answer->error);
    return SPF_TEMPERROR;
}

/* For the answer to a term's own question, when it has no records. */
static enum spf_result without_records(struct evaluation *run, const struct dns_answer *answer,
                                       const char *name)
{
    if (answer->status == DNS_FAILED)
        return outage(run, answer, name);
    if (++run->empty_lookups <= MOST_EMPTY_LOOKUPS)
        return SPF_NEUTRAL;
    buf_printf(new_reason(run), "more than %d look-ups find nothing, the last for %s",
               MOST_EMPTY_LOOKUPS, name);
    return SPF_PERMERROR;
}

static bool is_in_network(const struct evaluation *run, const struct endpoint *base,
                          const struct spf_term *term)
{
    struct network network = { *base,
                               base->any.sa_family == AF_INET6 ? term->prefix6 : term->prefix4 };
    return network_contains(&network, run->address);
}

static enum spf_result match_addresses(const struct evaluation *run,
                                       const struct dns_answer *answer, const struct spf_term *term)
{
    for (size_t i = 0; i < answer->count; i++)
        if (is_in_network(run, &answer->records[i].address, term))
            return SPF_PASS;
    return SPF_NEUTRAL;
}

static enum spf_result match_a(struct evaluation *run, const char *name,
                               const struct spf_term *term)
{
    const struct dns_answer *answer = inquire_addresses(run->inquiry, name, run->address);
    return answer->count > 0 ? match_addresses(run, answer, term)
                             : without_records(run, answer, name);
}

static enum spf_result match_mx(struct evaluation *run, const char *name,
                                const struct spf_term *term)
{
    const struct dns_answer *hosts = inquire(run->inquiry, DNS_MX, name);
    if (hosts->count == 0)
        return without_records(run, hosts, name);
    if (hosts->count > MOST_HOSTS) {
        buf_printf(new_reason(run), "%s has more than %d MX records", name, MOST_HOSTS);
        return SPF_PERMERROR;
    }
    enum spf_result result = SPF_NEUTRAL;
    for (size_t i = 0; i < hosts->count && result == SPF_NEUTRAL; i++) {
        const char *host = hosts->records[i].name;
        if (host[0] == '\0')
            continue;
        const struct dns_answer *answer = inquire_addresses(run->inquiry, host, run->address);
        result = answer->status == DNS_FAILED ? outage(run, answer, host)
                                              : match_addresses(run, answer, term);
    }
    return result;
}

static bool is_within(const char *host, const char *domain)
{
    for (struct span rest = span_of(host); rest.len > 0; span_cut(&rest, '.'))
        if (span_is(rest, domain))
            return true;
    return false;
}

/* A receiver would take an outage here for no match, but that says nothing of the record. */
static enum spf_result match_ptr(struct evaluation *run, const char *domain)
{
    const struct dns_answer *names = inquire_name(run->inquiry, run->address);
    if (names->count == 0)
        return without_records(run, names, "the address's PTR record");
    for (size_t i = 0; i < names->count && i < MOST_HOSTS; i++) {
        const char *host = names->records[i].name;
        if (!is_within(host, domain))
            continue;
        const struct dns_answer *answer = inquire_addresses(run->inquiry, host, run->address);
        if (answer->status == DNS_FAILED)
            return outage(run, answer, host);
        if (answer_has_address(answer, run->address))
            return SPF_PASS;
    }
    return SPF_NEUTRAL;
}

static enum spf_result match_exists(struct evaluation *run, const char *name)
{
    const struct dns_answer *answer = inquire(run->inquiry, DNS_A, name);
    return answer->count > 0 ? SPF_PASS : without_records(run, answer, name);
}

static enum spf_result follow(struct evaluation *run, const char *name, const struct spf_term *term)
{
    enum spf_result result = check_host(run, name);
    if (result == SPF_NONE)
        return SPF_PERMERROR;
    bool refuses = result == SPF_FAIL || result == SPF_SOFTFAIL;
    return term->kind == SPF_INCLUDE && refuses ? SPF_NEUTRAL : result;
}

static enum spf_result match_name(struct evaluation *run, const char *name,
                                  const struct spf_term *term)
{
    switch (term->kind) {
    case SPF_A:
        return match_a(run, name, term);
    case SPF_MX:
        return match_mx(run, name, term);
    case SPF_PTR:
        return match_ptr(run, name);
    case SPF_EXISTS:
        return match_exists(run, name);
    default:
        return follow(run, name, term);
    }
}

static enum spf_result match(struct evaluation *run, const char *domain,
                             const struct spf_term *term)
{
    struct endpoint base;
    if (term->kind == SPF_ALL)
        return SPF_PASS;
    if (term->kind == SPF_IP4 || term->kind == SPF_IP6) {
        int family = term->kind == SPF_IP4 ? AF_INET : AF_INET6;
        bool matches = endpoint_parse(term->target, 0, &base) && base.any.sa_family == family &&
                       is_in_network(run, &base, term);
        return matches ? SPF_PASS : SPF_NEUTRAL;
    }
    if (++run->lookups > MOST_LOOKUPS) {
        buf_printf(new_reason(run), "%.*s in %s is past the limit of %d look-ups",
                   SPAN_ARG(term->text), domain, MOST_LOOKUPS);
        return SPF_PERMERROR;
    }
    if (term->has_macro) {
        buf_printf(new_reason(run), "%.*s in %s has a macro", SPAN_ARG(term->text), domain);
        return SPF_UNKNOWN;
    }
    struct span target = term->target.len > 0 ? term->target : span_of(domain);
    char *name = span_dup(span_head(target, target.len - (target.ptr[target.len - 1] == '.')));
    enum spf_result result = match_name(run, name, term);
    free(name);
    return result;
}

static enum spf_result result_of_qualifier(char qualifier)
{
    switch (qualifier) {
    case '-':
        return SPF_FAIL;
    case '~':
        return SPF_SOFTFAIL;
    case '?':
        return SPF_NEUTRAL;
    default:
        return SPF_PASS;
    }
}

static enum spf_result check_terms(struct evaluation *run, const char *domain, struct span terms)
{
    struct spf_term term, redirect = { 0 };
    while (spf_next(&terms, &term)) {
        if (term.kind == SPF_REDIRECT)
            redirect = term;
        if (term.kind == SPF_REDIRECT || term.kind == SPF_OTHER_MODIFIER)
            continue;
        enum spf_result result = match(run, domain, &term);
        if (result == SPF_PASS) {
            buf_printf(new_reason(run), "%.*s in %s", SPAN_ARG(term.text), domain);
            return result_of_qualifier(term.qualifier);
        }
        if (result != SPF_NEUTRAL)
            return result;
    }
    if (redirect.kind == SPF_REDIRECT)
        return match(run, domain, &redirect);
    buf_printf(new_reason(run), "the end of the record of %s", domain);
    return SPF_NEUTRAL;
}

static enum spf_result check_host(struct evaluation *run, const char *domain)
{
    const struct dns_answer *answer = inquire(run->inquiry, DNS_TXT, domain);
    if (answer->status == DNS_FAILED)
        return outage(run, answer, domain);
    struct span record;
    size_t count = answer_pick(answer, spf_is_record, &record);
    if (count != 1) {
        buf_printf(new_reason(run), "%s has %s SPF record", domain,
                   count == 0 ? "no" : "more than one");
        return count == 0 ? SPF_NONE : SPF_PERMERROR;
    }
    struct span bad = spf_find_bad_term(record);
    if (bad.len > 0) {
        buf_printf(new_reason(run), "\"%.*s\" in %s is malformed or repeated",
                   SPAN_ARG(span_head(bad, DNS_NAME_SIZE)), domain);
        return SPF_PERMERROR;
    }
    return check_terms(run, domain, spf_terms(record));
}

enum spf_result spf_evaluate(struct inquiry *inquiry, const char *domain,
                             const struct endpoint *address, struct buf *why)
{
    return check_host(&(struct evaluation){ .inquiry = inquiry, .address = address, .why = why },
                      domain);
}
