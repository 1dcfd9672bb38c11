#include "server/queue/dispatch/policies.h"

#include <string.h>

#include "base/clock.h"
#include "base/index.h"
#include "server/ipc/link.h"
#include "server/queue/client/records.h"

#define SHELF "mta-sts" /* By domain; see store(). */

enum { WEIGHT_LIMIT = 8 * 1024 * 1024, UNSENT_LIMIT = 2 * WEIGHT_LIMIT };

struct kept_policy {
    struct index_entry entry;
    TAILQ_ENTRY(kept_policy) link;
    struct fetched_policy policy; /* Points into `texts`. */
    size_t weight;
    char texts[];
};

static const struct queue_context *context;
static struct index by_domain;
static TAILQ_HEAD(, kept_policy) oldest_first = TAILQ_HEAD_INITIALIZER(oldest_first);
static size_t total_weight;
static LIST_HEAD(, policy_reader) readers;

static void forget(struct kept_policy *kept)
{
    TAILQ_REMOVE(&oldest_first, kept, link);
    index_remove(&by_domain, &kept->entry);
    total_weight -= kept->weight;
    free(kept);
}

static void keep(struct kept_policy *kept)
{
    struct kept_policy *next = TAILQ_FIRST(&oldest_first);
    for (struct kept_policy *oldest;
         total_weight + kept->weight > WEIGHT_LIMIT && (oldest = next) != NULL;) {
        next = TAILQ_NEXT(oldest, link);
        forget(oldest);
    }
    TAILQ_INSERT_TAIL(&oldest_first, kept, link);
    index_add(&by_domain, &kept->entry, span_of(kept->policy.domain), kept);
    total_weight += kept->weight;
}

static struct kept_policy *copy_of(const struct fetched_policy *policy)
{
    size_t weight = sizeof(struct kept_policy) + strlen(policy->domain) + 1 + strlen(policy->id) +
                    1 + policy->hosts.len;
    struct kept_policy *kept = xmalloc(weight);
    char *id = stpcpy(kept->texts, policy->domain) + 1;
    char *hosts = stpcpy(id, policy->id) + 1;
    if (policy->hosts.len > 0)
        memcpy(hosts, policy->hosts.ptr, policy->hosts.len);
    kept->weight = weight;
    kept->policy = *policy;
    kept->policy.domain = kept->texts;
    kept->policy.id = id;
    kept->policy.hosts.ptr = hosts;
    return kept;
}

static void send_all(struct policy_reader *reader)
{
    int64_t now = elapsed_ms();
    const struct kept_policy *kept;
    TAILQ_FOREACH (kept, &oldest_first, link)
        if (now - kept->policy.fetched_ms < kept->policy.max_age_ms)
            link_send_policy(reader->channel, &kept->policy);
    reader->behind = false;
}

static void pass_on(struct policy_reader *reader, const struct fetched_policy *policy)
{
    if (channel_unsent(reader->channel) > (reader->behind ? WEIGHT_LIMIT : UNSENT_LIMIT))
        reader->behind = true;
    else if (reader->behind)
        send_all(reader);
    else
        link_send_policy(reader->channel, policy);
}

/* Keeps the policy and passes it to the other senders. False if a later one is known. */
static bool spread(const struct policy_reader *from, const struct fetched_policy *policy)
{
    struct kept_policy *known = index_find(&by_domain, span_of(policy->domain));
    if (known != NULL && known->policy.fetched_ms > policy->fetched_ms)
        return false;
    if (known != NULL)
        forget(known);
    keep(copy_of(policy));
    struct policy_reader *reader;
    LIST_FOREACH (reader, &readers, link)
        if (reader != from)
            pass_on(reader, policy);
    return true;
}

static void store(const struct fetched_policy *policy)
{
    struct buf value = { 0 };
    wire_put_text(&value, policy->id);
    wire_put_int(&value, policy->max_age_ms);
    wire_put_int(&value, policy->mode);
    wire_put_span(&value, policy->hosts);
    int64_t expires_ms =
        context_now_ms(context) - (elapsed_ms() - policy->fetched_ms) + policy->max_age_ms;
    record_put(context->writer, SHELF,
               &(struct store_record){ policy->domain, expires_ms, buf_peek(&value) },
               REQUEST_PATIENT, NULL, NULL);
    buf_free(&value);
}

/* One that was fetched before the machine started is taken as younger, and shorter-lived. */
static bool on_record(const struct store_record *record)
{
    struct wire value = { .rest = record->value };
    struct fetched_policy policy = { .domain = record->key, .id = wire_text(&value) };
    int64_t max_age_ms = wire_int_below(&value, INT64_MAX);
    policy.mode = (enum sts_mode)wire_int_below(&value, STS_ENFORCE + 1);
    policy.hosts = wire_span(&value);
    int64_t ends_ms = elapsed_ms() + record->expires_ms - context_now_ms(context);
    policy.fetched_ms = ends_ms > max_age_ms ? ends_ms - max_age_ms : 1;
    if (policy.fetched_ms > elapsed_ms())
        policy.fetched_ms = elapsed_ms();
    policy.max_age_ms = ends_ms - policy.fetched_ms;
    if (wire_finished(&value) && policy.max_age_ms > 0 && sts_is_domain(span_of(policy.domain)) &&
        strlen(policy.id) < STS_ID_SIZE)
        spread(NULL, &policy);
    return true;
}

void policies_start(const struct queue_context *queue)
{
    static struct recall recall = { .shelf = SHELF, .each = on_record };
    context = queue;
    records_recall(context->writer, &recall, "");
}

bool policies_learn(const struct policy_reader *from, struct span payload)
{
    struct fetched_policy policy;
    if (!link_read_policy(&(struct wire){ .rest = payload }, &policy) ||
        policy.fetched_ms > elapsed_ms() || policy.max_age_ms > INT64_MAX / 2)
        return false;
    if (spread(from, &policy))
        store(&policy);
    return true;
}

void policies_join(struct policy_reader *reader, struct channel *channel)
{
    reader->channel = channel;
    LIST_INSERT_HEAD(&readers, reader, link);
    send_all(reader);
}

void policies_leave(struct policy_reader *reader)
{
    LIST_REMOVE(reader, link);
}
