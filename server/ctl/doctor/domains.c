/* server/ctl/doctor/domains.c - SPF, DKIM and DMARC for each domain that mail is sent from, and
 * SPF for each EHLO name. */
#include <dirent.h>
#include <errno.h>
#include <string.h>

#include "proto/address.h"
#include "proto/dkim_record.h"
#include "proto/dmarc.h"
#include "proto/spf.h"
#include "server/ctl/doctor/doctor.h"
#include "server/dkim/key_files.h"

enum { SAFE_RSA_BITS = 2048 };

struct signing {
    enum dkim_hash hash;
    struct key_folder folder;
    struct dkim_key *plugin_key;
    bool is_partial;     /* Some keys could not be read. */
    bool checks_parents; /* A parent whose keys sign for a domain gets no turn of its own. */
};

static bool is_same_domain(const char *spelled, const char *domain)
{
    struct buf stored = { 0 };
    bool same =
        address_store_domain(span_of(spelled), &stored) && span_is(buf_peek(&stored), domain);
    buf_free(&stored);
    return same;
}

static bool zone_lists(const struct zone_config *zone, const char *domain)
{
    for (size_t i = 0; i < zone->sender_domains.count; i++)
        if (is_same_domain(zone->sender_domains.items[i], domain))
            return true;
    return false;
}

/* Whether receivers check the SPF record of that name for mail from that source. */
typedef bool uses_name_fn(const struct config *config, const struct source *source,
                          const char *name);

/* Leaves out zones that are meant for other senders, or for bounces, which have none. */
static bool may_send(const struct config *config, const struct source *source, const char *domain)
{
    const struct zone_config *zone = source->zone;
    if (zone == NULL || zone_lists(zone, domain) || zone->recipient_domains.count > 0 ||
        zone->origin_addresses.count > 0 || zone->routing_headers.count > 0)
        return true;
    for (size_t i = 0; i < config->routable_zone_count; i++)
        if (zone_lists(&config->zones[i], domain))
            return false;
    return span_is(span_of(config->queue.default_zone), zone->name) ||
           (zone->sender_domains.count == 0 &&
            !span_is(span_of(config->bounce.notice.sending_zone), zone->name));
}

static void report_spf(struct doctor *doctor, const struct source *source, enum spf_result result,
                       const char *why)
{
    static const char *const refusals[] = {
        [SPF_FAIL] = "fail", [SPF_SOFTFAIL] = "softfail", [SPF_NEUTRAL] = "neutral"
    };
    const char *address = source->text;
    if (result == SPF_PASS)
        found(doctor, VERDICT_OK, "%s passes by %s", address, why);
    else if (result == SPF_UNKNOWN)
        found(doctor, VERDICT_WARNING,
              "cannot tell for %s, as %s; read Authentication-Results in a test message", address,
              why);
    else if (result == SPF_TEMPERROR)
        found(doctor, VERDICT_FAILURE, "for %s, %s; check that name's servers", address, why);
    else if (result == SPF_PERMERROR || result == SPF_NONE)
        found(doctor, VERDICT_FAILURE, "%s gets permerror, as %s; mend the record", address, why);
    else
        found(doctor, VERDICT_FAILURE, "%s gets %s by %s; put ip%d:%s ahead of that", address,
              refusals[result], why, source->address.any.sa_family == AF_INET ? 4 : 6, address);
}

static bool is_first_to_send(const struct doctor *doctor, const struct source *source,
                             const char *domain, uses_name_fn *uses_name)
{
    for (const struct source *other = doctor->sources; other <= source; other++)
        if (endpoint_same_address(&other->address, &source->address) &&
            uses_name(doctor->config, other, domain))
            return other == source;
    return false;
}

static size_t check_spf_of_sources(struct doctor *doctor, const char *domain,
                                   uses_name_fn *uses_name)
{
    struct buf why = { 0 };
    size_t count = 0;
    for (size_t i = 0; i < doctor->source_count; i++) {
        const struct source *source = &doctor->sources[i];
        if (is_first_to_send(doctor, source, domain, uses_name)) {
            enum spf_result result = spf_evaluate(doctor->inquiry, domain, &source->address, &why);
            report_spf(doctor, source, result, buf_text(&why));
            count++;
        }
    }
    buf_free(&why);
    return count;
}

/* True if the name has just one record, and that is well-formed. `absent` is what having none
 * amounts to, and `advice` follows those words. */
static bool check_spf_record(struct doctor *doctor, const char *name, enum verdict absent,
                             const char *advice)
{
    const struct dns_answer *answer = inquire(doctor->inquiry, DNS_TXT, name);
    if (found_dns_outage(doctor, answer, name))
        return false;
    struct span record = { 0 };
    size_t count = answer_pick(answer, spf_is_record, &record);
    struct span bad = span_head(spf_find_bad_term(record), DNS_NAME_SIZE);
    if (count == 0)
        found(doctor, absent, "has no SPF record%s", advice);
    else if (count > 1)
        found(doctor, VERDICT_FAILURE, "has %zu SPF records; join them into one", count);
    else if (bad.len > 0)
        found(doctor, VERDICT_FAILURE, "\"%.*s\" is malformed or repeated; mend the record",
              SPAN_ARG(bad));
    return count == 1 && bad.len == 0;
}

/* True if all mail that uses the name passes. */
static bool check_spf(struct doctor *doctor, const char *domain, enum verdict absent,
                      uses_name_fn *uses_name)
{
    size_t faults = doctor->counts[VERDICT_WARNING] + doctor->counts[VERDICT_FAILURE];
    doctor_turn_to(doctor, "spf", domain);
    if (check_spf_record(doctor, domain, absent,
                         "; publish a TXT record such as \"v=spf1 ip4:ADDRESS -all\"") &&
        check_spf_of_sources(doctor, domain, uses_name) == 0)
        found(doctor, VERDICT_WARNING,
              "has a record, but cannot tell whether mail passes; " ADDRESS_ADVICE);
    return doctor->counts[VERDICT_WARNING] + doctor->counts[VERDICT_FAILURE] == faults;
}

static bool uses_return_domain(const struct config *config, const struct source *source,
                               const char *name)
{
    const struct zone_config *zone = source->zone;
    return zone == NULL || (zone->use_return_domain &&
                            (span_is(span_of(config->queue.default_zone), zone->name) ||
                             !span_is(span_of(config->bounce.notice.sending_zone), zone->name)));
}

static bool greets_as(const struct config *config, const struct source *source, const char *name)
{
    return span_is(span_of(source->name), name);
}

static bool is_first_with_its_name(const struct doctor *doctor, const struct source *source)
{
    const struct source *first = doctor->sources;
    while (!greets_as(doctor->config, first, source->name))
        first++;
    return first == source;
}

/* For the null sender, the EHLO name stands in for the sender's domain (RFC 7208 2.4). */
void check_ehlo_spf(struct doctor *doctor)
{
    for (size_t i = 0; i < doctor->source_count; i++) {
        const char *name = doctor->sources[i].name;
        if (!is_full_host_name(name) || !is_first_with_its_name(doctor, &doctor->sources[i]))
            continue;
        char *subject = xasprintf("EHLO %s", name);
        doctor_turn_to(doctor, "spf", subject);
        if (check_spf_record(doctor, name, VERDICT_WARNING,
                             ", by which receivers judge bounces; publish a TXT record such as "
                             "\"v=spf1 a -all\""))
            check_spf_of_sources(doctor, name, greets_as);
        free(subject);
    }
}

/* This and the next return whether all receivers can verify that key's signatures. */
static bool judge_key_record(struct doctor *doctor, const struct dns_answer *answer,
                             const struct dkim_key *key, enum dkim_hash hash)
{
    static const char advice[] = "publish just the one that dkim-key --show prints";
    if (answer->count != 1) {
        found(doctor, VERDICT_FAILURE, "has %s TXT record; %s",
              answer->count == 0 ? "no" : "more than one", advice);
        return false;
    }
    struct span record = buf_peek(&answer->records[0].data);
    const char *problem = dkim_record_check(record, key, hash);
    if (problem != NULL)
        found(doctor, VERDICT_FAILURE, "has a wrong record: %s; %s", problem, advice);
    else if (dkim_record_is_testing(record))
        found(doctor, VERDICT_WARNING, "has t=y, so its mail counts as unsigned; take that out");
    else if (!key->is_ed25519 && EVP_PKEY_get_bits(key->pair) < SAFE_RSA_BITS)
        found(doctor, VERDICT_WARNING, "matches the key, which is weak; move to one of %d bits",
              SAFE_RSA_BITS);
    else
        found(doctor, VERDICT_OK, "matches the private key");
    return problem == NULL && !dkim_record_is_testing(record) && !key->is_ed25519;
}

static bool check_key(struct doctor *doctor, const char *domain, const char *selector,
                      const struct dkim_key *key, enum dkim_hash hash)
{
    char *name = xasprintf("%s._domainkey.%s", selector, domain);
    doctor_turn_to(doctor, "dkim", name);
    const struct dns_answer *answer = inquire(doctor->inquiry, DNS_TXT, name);
    bool passes =
        !found_dns_outage(doctor, answer, name) && judge_key_record(doctor, answer, key, hash);
    doctor_turn_to(doctor, "dkim", domain);
    free(name);
    return passes && hash != DKIM_SHA1;
}

static void report_faulty_keys(struct doctor *doctor, const char *problem)
{
    if (!found_denial(doctor, span_of(problem), "its keys"))
        found(doctor, VERDICT_FAILURE, "its mail is deferred: %s; mend that in dkim.keyFolder",
              problem);
}

/* Returns whether the key that signs the tenant's mail is an RSA key. */
static bool check_tenants_key(struct doctor *doctor, const json_t *view, struct standing *standing)
{
    size_t i, place;
    const json_t *key, *record;
    bool is_rsa = false;
    const char *domain = text_in(view, "domain");
    json_array_foreach (json_object_get(view, "keys"), i, key) {
        if (strcmp(text_in(key, "state"), "active") != 0)
            continue;
        const char *selector = text_in(key, "selector");
        char *name = xasprintf("%s._domainkey.%s", selector, domain);
        struct span value = { 0 };
        json_array_foreach (json_object_get(view, "records"), place, record)
            if (strcmp(text_in(record, "name"), name) == 0)
                value = span_of(text_in(record, "value"));
        struct dkim_key half = dkim_record_key(value);
        is_rsa = !half.is_ed25519;
        if (half.pair != NULL && check_key(doctor, domain, selector, &half, DKIM_SHA256))
            standing->dkim_domain = domain;
        EVP_PKEY_free(half.pair);
        free(name);
    }
    return is_rsa;
}

static void check_dkim(struct doctor *doctor, const struct signing *signing,
                       const struct tenancy *tenancy, struct standing *standing)
{
    const char *domain = standing->domain;
    const struct dkim_config *dkim = &doctor->config->dkim;
    const struct domain_keys *keys = key_folder_find(&signing->folder, span_of(domain));
    bool by_plugin = signing->plugin_key != NULL &&
                     (dkim->domain == NULL || is_same_domain(dkim->domain, domain));
    bool has_rsa = by_plugin && !signing->plugin_key->is_ed25519;
    if (by_plugin && check_key(doctor, domain, dkim->selector, signing->plugin_key, signing->hash))
        standing->dkim_domain = domain;
    has_rsa |= check_tenants_key(doctor, tenancy->domain, standing);
    for (size_t i = 0; keys != NULL && i < keys->count; i++) {
        has_rsa |= !keys->items[i].key->is_ed25519;
        if ((signing->checks_parents || strcmp(keys->domain, domain) == 0) &&
            check_key(doctor, keys->domain, keys->items[i].selector, keys->items[i].key,
                      signing->hash) &&
            standing->dkim_domain == NULL)
            standing->dkim_domain = keys->domain;
    }
    doctor_turn_to(doctor, "dkim", domain);
    if (!dkim->enabled)
        found(doctor, VERDICT_WARNING, "is not signed here; set dkim.enabled to true");
    else if (keys != NULL && keys->problem != NULL)
        report_faulty_keys(doctor, keys->problem);
    else if (keys == NULL && !by_plugin && tenancy->domain == NULL && !signing->is_partial)
        found(doctor, VERDICT_WARNING, "has no key of its own here; make one with dkim-key%s",
              tenancy->is_known ? "" : ", or if it is a tenant's, name it while the relay runs");
    else if (!has_rsa && !signing->is_partial)
        found(doctor, VERDICT_WARNING,
              "has only Ed25519 keys, which many cannot verify; add an RSA key%s",
              tenancy->domain != NULL ? " to the tenant's domain" : " with dkim-key");
    else if (keys != NULL && strcmp(keys->domain, domain) != 0)
        found(doctor, VERDICT_OK, "is signed with the keys of %s", keys->domain);
}

/* False if there is no record at that name. */
static bool check_dmarc_at(struct doctor *doctor, const char *name, const char *owner,
                           struct standing *standing)
{
    const struct dns_answer *answer = inquire(doctor->inquiry, DNS_TXT, name);
    if (found_dns_outage(doctor, answer, name))
        return true;
    struct span record;
    struct dmarc_policy policy;
    size_t count = answer_pick(answer, dmarc_is_record, &record);
    if (count == 0)
        return false;
    const char *problem = count > 1 ? "it has more than one record" : dmarc_read(record, &policy);
    if (problem != NULL) {
        found(doctor, VERDICT_FAILURE, "%s is not valid: %s; mend it", name, problem);
        return true;
    }
    found(doctor, VERDICT_OK, "has the policy %.*s, from %s",
          SPAN_ARG(owner != standing->domain ? policy.subdomains : policy.own), name);
    standing->dmarc_domain = owner;
    standing->dmarc_record = record;
    return true;
}

/* Walks up the parents, which needs no list of public suffixes. */
static void check_dmarc(struct doctor *doctor, struct standing *standing)
{
    const char *domain = standing->domain;
    doctor_turn_to(doctor, "dmarc", domain);
    for (const char *at = domain; strchr(at, '.') != NULL; at = strchr(at, '.') + 1) {
        char *name = xasprintf("_dmarc.%s", at);
        bool settled = check_dmarc_at(doctor, name, at, standing);
        free(name);
        if (settled)
            return;
    }
    found(doctor, VERDICT_WARNING,
          "has no DMARC record, which large providers ask of bulk senders; publish "
          "\"v=DMARC1; p=none\" at _dmarc.%s",
          domain);
}

static void load_keys(struct doctor *doctor, struct signing *signing)
{
    const struct dkim_config *dkim = &doctor->config->dkim;
    const char *problem = NULL;
    if (span_is(span_of(doctor->config->dkim_hash_algorithm), "sha1")) {
        signing->hash = DKIM_SHA1;
        doctor_turn_to(doctor, "dkim", "dkim.hashAlgo");
        found(doctor, VERDICT_FAILURE, "receivers no longer accept sha1; set it to sha256");
    }
    if (dkim->plugin)
        signing->plugin_key = key_file_read(dkim->path, signing->hash, &problem);
    if (problem != NULL) {
        doctor_turn_to(doctor, "dkim", dkim->path);
        if (!found_denial(doctor, span_of(problem), "it"))
            found(doctor, VERDICT_FAILURE,
                  "cannot be used: %s; set path of core/dkim to a private key", problem);
        signing->is_partial = true;
    }
    if (dkim->key_folder != NULL &&
        !key_folder_read(&signing->folder, dkim->key_folder, signing->hash)) {
        problem = strerror(errno);
        doctor_turn_to(doctor, "dkim", dkim->key_folder);
        if (!found_denial(doctor, span_of(problem), "it"))
            found(doctor, VERDICT_FAILURE, "cannot be listed: %s; mend dkim.keyFolder", problem);
        signing->is_partial = true;
    }
}

/* The object's keys are a set that keeps its order. */
static void add_domain(json_t *domains, const char *spelled)
{
    struct buf domain = { 0 };
    if (spelled != NULL && address_store_domain(span_of(spelled), &domain) &&
        dkim_is_name(buf_peek(&domain)))
        json_object_set_new(domains, buf_text(&domain), json_true());
    buf_free(&domain);
}

static void add_domains_with_keys(json_t *domains, const char *path,
                                  const struct key_folder *folder)
{
    struct dirent **entries = NULL;
    int count = path != NULL ? scandir(path, &entries, NULL, alphasort) : 0;
    for (int i = 0; i < count; i++) {
        struct buf domain = { 0 };
        if (address_store_domain(span_of(entries[i]->d_name), &domain) &&
            index_find(&folder->domains, buf_peek(&domain)) != NULL)
            add_domain(domains, entries[i]->d_name);
        buf_free(&domain);
        free(entries[i]);
    }
    free(entries);
}

static json_t *list_domains(const struct config *config, const struct signing *signing,
                            char **given)
{
    json_t *domains = json_object();
    for (char **each = given; *each != NULL; each++)
        add_domain(domains, *each);
    if (*given != NULL)
        return domains;
    add_domains_with_keys(domains, config->dkim.key_folder, &signing->folder);
    if (signing->plugin_key != NULL)
        add_domain(domains, config->dkim.domain);
    for (size_t i = 0; i < config->plugin_count; i++)
        if (strcmp(config->plugins[i].key, "core/srs") == 0)
            add_domain(domains, config->srs.rewrite_domain);
    for (size_t z = 0; z < config->zone_count; z++)
        for (size_t i = 0; i < config->zones[z].sender_domains.count; i++)
            add_domain(domains, config->zones[z].sender_domains.items[i]);
    return domains;
}

void check_domains(struct doctor *doctor, char **given)
{
    struct signing signing = { .checks_parents = *given != NULL };
    const char *returns = doctor->return_domain;
    bool returns_pass =
        returns != NULL && check_spf(doctor, returns, VERDICT_FAILURE, uses_return_domain);
    if (doctor->config->dkim.enabled)
        load_keys(doctor, &signing);
    json_t *domains = list_domains(doctor->config, &signing, given);
    for (void *at = json_object_iter(domains); at != NULL;
         at = json_object_iter_next(domains, at)) {
        const char *domain = json_object_iter_key(at);
        struct tenancy tenancy =
            *given != NULL ? tenancy_of(doctor, domain) : (struct tenancy){ 0 };
        struct standing standing = { .domain = domain,
                                     .spf_domain = returns_pass ? returns : NULL };
        const char *own = option_given(doctor->arguments, "return-domain")
                              ? NULL
                              : json_get_text(tenancy.tenant, "returnDomain");
        if (own != NULL && !span_is(span_of(returns), own)) {
            check_returns(doctor, own);
            standing.spf_domain =
                check_spf(doctor, own, VERDICT_FAILURE, uses_return_domain) ? own : NULL;
        }
        bool has_returns = returns != NULL || own != NULL;
        /* With a return domain, its own record counts only for mail that opts out. */
        if (check_spf(doctor, domain, has_returns ? VERDICT_WARNING : VERDICT_FAILURE, may_send) &&
            !has_returns)
            standing.spf_domain = domain;
        check_dkim(doctor, &signing, &tenancy, &standing);
        check_dmarc(doctor, &standing);
        if (*given != NULL)
            check_bulk_rules(doctor, &standing);
        tenancy_free(&tenancy);
    }
    doctor_turn_to(doctor, "spf", "domains");
    if (json_object_size(domains) == 0)
        found(doctor, VERDICT_WARNING, "the settings name none; give yours as arguments");
    json_decref(domains);
    key_folder_free(&signing.folder);
    dkim_key_free(&signing.plugin_key);
}
