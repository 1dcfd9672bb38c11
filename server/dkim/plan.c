#include "server/dkim/plan.h"

#include <string.h>

#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/header.h"
#include "storage/envelope.h"

/* In lower case and as A-labels. False if no signature can name it. */
static bool spell_domain(char spelled[DOMAIN_SIZE], struct span domain)
{
    struct buf text = { 0 };
    bool valid = domain.len > 0 && address_store_domain(domain, &text) &&
                 dkim_is_name(buf_peek(&text)) && span_copy(spelled, DOMAIN_SIZE, buf_peek(&text));
    buf_free(&text);
    return valid;
}

static bool find_author_domain(char domain[DOMAIN_SIZE], const struct job *job, struct span header)
{
    struct buf stored = { 0 };
    if (header.len == 0) {
        envelope_header(job->envelope, &stored);
        header = buf_peek(&stored);
    }
    struct span authors = header_value(header, "from");
    struct span author;
    bool found =
        address_list_next(&authors, &author) && spell_domain(domain, address_domain(author));
    buf_free(&stored);
    return found;
}

static bool is_empty_array(const bson_iter_t *value)
{
    bson_iter_t item;
    return BSON_ITER_HOLDS_ARRAY(value) && bson_iter_recurse(value, &item) &&
           !bson_iter_next(&item);
}

static bool find_keys_in(struct span document, bson_iter_t *keys)
{
    bson_iter_t dkim;
    return envelope_find(document, SPAN(""), "dkim", &dkim) && stored_member(&dkim, "keys", keys) &&
           !is_empty_array(keys);
}

static const char *add_stored_key(struct plan *plan, struct key_sources *sources,
                                  const bson_iter_t *entry)
{
    if (plan->count == MOST_KEYS_OF_A_SOURCE)
        return "too many keys";
    char *domain = plan->domains[plan->count];
    struct dkim_order *order = &plan->orders[plan->count];
    *order = (struct dkim_order){ .oversigned = sources->configured.oversigned };
    const char *problem = stored_key_read(&sources->cache, entry, order);
    if (!spell_domain(domain, span_of(order->domain)))
        return "domainName is missing or malformed";
    order->domain = domain;
    plan->count += problem == NULL;
    return problem;
}

/* Nearly every envelope has `dkim`, which must not hide the keys of a row. */
static bool add_stored_keys(struct plan *plan, struct key_sources *sources, const struct job *job,
                            struct failure *why)
{
    bson_iter_t keys;
    bson_iter_t entry;
    if (!find_keys_in(job->envelope, &keys) && !find_keys_in(job->row_fields, &keys))
        return true;
    const char *problem = NULL;
    if (BSON_ITER_HOLDS_ARRAY(&keys) && bson_iter_recurse(&keys, &entry)) {
        while (problem == NULL && bson_iter_next(&entry))
            problem = add_stored_key(plan, sources, &entry);
    } else {
        problem = add_stored_key(plan, sources, &keys);
    }
    if (problem != NULL)
        *why = signing_failure("Cannot sign with dkim.keys[%zu]: %s", plan->count, problem);
    return problem == NULL;
}

static void add_configured(struct plan *plan, const struct key_sources *sources,
                           struct dkim_key *key, const char *domain, const char *selector)
{
    struct dkim_order *order = &plan->orders[plan->count++];
    *order = sources->configured;
    order->key = key;
    order->domain = domain;
    order->selector = selector;
}

static bool find_sender_domain(char domain[DOMAIN_SIZE], const struct job *job)
{
    struct envelope envelope;
    return envelope_decode(job->envelope, &envelope) &&
           spell_domain(domain, address_domain(span_of(envelope.from)));
}

static bool add_plugin_key(struct plan *plan, const struct key_sources *sources,
                           const struct job *job, struct span header, struct failure *why)
{
    const struct config *config = sources->config;
    if (sources->plugin_key == NULL)
        return true;
    char *domain = plan->domains[plan->count];
    bool found = config->dkim.domain != NULL
                     ? spell_domain(domain, span_of(config->dkim.domain))
                     : find_sender_domain(domain, job) || find_author_domain(domain, job, header) ||
                           spell_domain(domain, span_of(config->hostname));
    if (found)
        add_configured(plan, sources, sources->plugin_key, domain, config->dkim.selector);
    else
        *why = signing_failure("Cannot sign with core/dkim: there is no domain to sign for");
    return found;
}

static bool add_folder_keys(struct plan *plan, const struct key_sources *sources,
                            const struct job *job, struct span header, struct failure *why)
{
    char domain[DOMAIN_SIZE];
    if (sources->config->dkim.key_folder == NULL || !find_author_domain(domain, job, header))
        return true;
    const struct domain_keys *keys = key_folder_find(&sources->folder, span_of(domain));
    if (keys != NULL && keys->problem != NULL) {
        *why = signing_failure("Cannot sign with dkim.keyFolder: %s", keys->problem);
        return false;
    }
    for (size_t i = 0; keys != NULL && i < keys->count; i++)
        add_configured(plan, sources, keys->items[i].key, keys->domain, keys->items[i].selector);
    return true;
}

/* As it will be sent: another program may have stored a bare CR or LF. */
static void hash_body(struct span body, struct body_digests *digests)
{
    struct body_hash hash;
    body_hash_init(&hash, "sha256", false);
    while (body.len > 0) {
        struct span line = span_cut(&body, '\n');
        do {
            body_hash_update(&hash, span_cut(&line, '\r'));
            body_hash_update(&hash, SPAN("\r\n"));
        } while (line.len > 0);
    }
    body_hash_finish(&hash, digests);
    body_hash_free(&hash);
}

static bool has_bare_line_end(struct span body)
{
    while (body.len > 0) {
        const char *lf = memchr(body.ptr, '\n', body.len);
        const char *cr = memchr(body.ptr, '\r', lf != NULL ? (size_t)(lf - body.ptr) : body.len);
        if (lf == NULL || cr == NULL || cr + 1 != lf)
            return lf != NULL || cr != NULL;
        body = span_skip(body, (size_t)(lf - body.ptr) + 1);
    }
    return false;
}

/* SMTP mends line ends, which voids a hash of the body as stored. HTTP does not. */
static bool will_be_mended(const struct job *job, struct span body)
{
    bson_iter_t http;
    return has_bare_line_end(body) &&
           !(envelope_find(job->envelope, job->row_fields, "http", &http) &&
             bson_iter_as_bool(&http));
}

static bool add_body_hashes(struct plan *plan, const struct job *job, struct span first_chunk,
                            struct failure *why)
{
    bson_iter_t dkim;
    bool found = envelope_find(job->envelope, job->row_fields, "dkim", &dkim);
    bool is_sha1 = found && span_is(bson_member_text(&dkim, "hashAlgo"), "sha1");
    struct span stored = found ? bson_member_text(&dkim, "bodyHash") : SPAN("");
    bool is_whole = (int64_t)first_chunk.len == job->body_length;
    if (is_whole && will_be_mended(job, first_chunk))
        stored = SPAN("");
    plan->computed.relaxed[0] = '\0';
    for (struct dkim_order *order = plan->orders; order < plan->orders + plan->count; order++) {
        order->hash = is_sha1 && !order->key->is_ed25519 ? DKIM_SHA1 : DKIM_SHA256;
        order->body_hash = stored.ptr;
        if (dkim_is_body_hash(stored, order->hash))
            continue;
        if (!is_whole) {
            *why = signing_failure("Cannot sign: the message has no dkim.bodyHash for %s, and its "
                                   "body is more than one chunk",
                                   order->hash == DKIM_SHA1 ? "sha1" : "sha256");
            return false;
        }
        if (plan->computed.relaxed[0] == '\0')
            hash_body(first_chunk, &plan->computed);
        order->hash = DKIM_SHA256;
        order->body_hash = plan->computed.relaxed;
    }
    return true;
}

bool plan_make(struct plan *plan, struct key_sources *sources, const struct job *job,
               struct span first_chunk, struct span header, struct failure *why)
{
    plan->count = 0;
    if (!add_stored_keys(plan, sources, job, why) ||
        !add_plugin_key(plan, sources, job, header, why) ||
        !add_folder_keys(plan, sources, job, header, why))
        return false;
    if (plan->count > 0)
        return add_body_hashes(plan, job, first_chunk, why);
    if (sources->config->dkim.required)
        *why = signing_failure("Cannot sign: the From domain has no key, and dkim.required is set");
    return !sources->config->dkim.required;
}
