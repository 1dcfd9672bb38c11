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

bool find_author_domain(char domain[DOMAIN_SIZE], struct span envelope, struct span header)
{
    struct buf stored = { 0 };
    if (header.len == 0) {
        envelope_header(envelope, &stored);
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

static struct plan_part *next_part(struct plan *plan, enum key_source source,
                                   const struct dkim_order *order)
{
    struct plan_part *part = &plan->parts[plan->count];
    *part = (struct plan_part){ .source = source, .order = *order };
    return part;
}

static const char *add_stored_key(struct plan *plan, const struct signing_rules *rules,
                                  const bson_iter_t *entry)
{
    if (plan->count == MOST_KEYS_OF_A_SOURCE)
        return "too many keys";
    struct plan_part *part = next_part(
        plan, KEYS_OF_MESSAGE, &(struct dkim_order){ .oversigned = rules->configured.oversigned });
    struct span key;
    const char *problem = stored_key_read(entry, &part->order, &key);
    if (!spell_domain(part->domain, span_of(part->order.domain)))
        return "domainName is missing or malformed";
    if (problem != NULL)
        return problem;
    if (!span_starts(key, STORED_KEY_PREFIX) || !span_copy(part->name, sizeof part->name, key)) {
        part->pem = key;
        stored_key_name(key, part->name);
    }
    plan->count++;
    return NULL;
}

/* Nearly every envelope has `dkim`, which must not hide the keys of a row. */
static bool add_stored_keys(struct plan *plan, const struct signing_rules *rules,
                            const struct job *job, struct failure *why)
{
    bson_iter_t keys;
    bson_iter_t entry;
    if (!find_keys_in(job->envelope, &keys) && !find_keys_in(job->row_fields, &keys))
        return true;
    const char *problem = NULL;
    if (BSON_ITER_HOLDS_ARRAY(&keys) && bson_iter_recurse(&keys, &entry)) {
        while (problem == NULL && bson_iter_next(&entry))
            problem = add_stored_key(plan, rules, &entry);
    } else {
        problem = add_stored_key(plan, rules, &keys);
    }
    if (problem != NULL)
        *why = signing_failure("Cannot sign with dkim.keys[%zu]: %s", plan->count, problem);
    return problem == NULL;
}

static bool find_sender_domain(char domain[DOMAIN_SIZE], const struct job *job)
{
    struct envelope envelope;
    return envelope_decode(job->envelope, &envelope) &&
           spell_domain(domain, address_domain(span_of(envelope.from)));
}

static bool add_plugin_key(struct plan *plan, const struct signing_rules *rules,
                           const struct job *job, struct span header, struct failure *why)
{
    const struct config *config = rules->config;
    if (!config->dkim.plugin)
        return true;
    char *domain = next_part(plan, KEYS_OF_RELAY, &rules->configured)->domain;
    bool found = config->dkim.domain != NULL
                     ? spell_domain(domain, span_of(config->dkim.domain))
                     : find_sender_domain(domain, job) ||
                           find_author_domain(domain, job->envelope, header) ||
                           spell_domain(domain, span_of(config->hostname));
    if (found)
        plan->count++;
    else
        *why = signing_failure("Cannot sign with core/dkim: there is no domain to sign for");
    return found;
}

static void add_author_keys(struct plan *plan, const struct signing_rules *rules,
                            enum key_source source, const struct job *job, struct span header)
{
    char *domain = next_part(plan, source, &rules->configured)->domain;
    plan->count += find_author_domain(domain, job->envelope, header);
}

bool plan_make(struct plan *plan, const struct signing_rules *rules,
               const struct signed_message *message, struct span header, struct failure *why)
{
    const struct job *job = message->job;
    plan->count = 0;
    if (!add_stored_keys(plan, rules, job, why) || !add_plugin_key(plan, rules, job, header, why))
        return false;
    if (message->has_tenant)
        add_author_keys(plan, rules, KEYS_OF_TENANT, job, header);
    if (rules->config->dkim.key_folder != NULL)
        add_author_keys(plan, rules, KEYS_OF_FOLDER, job, header);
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

bool plan_body_hash(struct dkim_order *order, const struct signed_message *message,
                    struct body_digests *computed, struct failure *why)
{
    const struct job *job = message->job;
    bson_iter_t dkim;
    bool found = envelope_find(job->envelope, job->row_fields, "dkim", &dkim);
    bool is_sha1 = found && span_is(bson_member_text(&dkim, "hashAlgo"), "sha1");
    struct span stored = found ? bson_member_text(&dkim, "bodyHash") : SPAN("");
    bool is_whole = (int64_t)message->first_chunk.len == job->body_length;
    if (is_whole && will_be_mended(job, message->first_chunk))
        stored = SPAN("");
    order->hash = is_sha1 && !order->is_ed25519 ? DKIM_SHA1 : DKIM_SHA256;
    order->body_hash = stored.ptr;
    if (dkim_is_body_hash(stored, order->hash))
        return true;
    if (!is_whole) {
        *why = signing_failure("Cannot sign: the message has no dkim.bodyHash for %s, and its "
                               "body is more than one chunk",
                               order->hash == DKIM_SHA1 ? "sha1" : "sha256");
        return false;
    }
    if (computed->relaxed[0] == '\0')
        hash_body(message->first_chunk, computed);
    order->hash = DKIM_SHA256;
    order->body_hash = computed->relaxed;
    return true;
}
