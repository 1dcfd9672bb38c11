#include "server/ipc/link.h"

static void put_past(struct buf *out, const struct job_past *past)
{
    wire_put_int(out, past->created_ms);
    wire_put_int(out, past->due_ms);
    wire_put_int(out, past->defer_count);
    wire_put_int(out, past->first_deferred_ms);
    wire_put_int(out, past->last_deferred_ms);
}

static void read_past(struct wire *in, struct job_past *past)
{
    past->created_ms = wire_int(in);
    past->due_ms = wire_int(in);
    past->defer_count = wire_int(in);
    past->first_deferred_ms = wire_int(in);
    past->last_deferred_ms = wire_int(in);
}

void link_put_recipient(struct buf *out, const struct job_recipient *recipient)
{
    wire_put_int(out, recipient->tag);
    wire_put_text(out, recipient->seq);
    wire_put_text(out, recipient->address);
    wire_put_span(out, recipient->row_fields);
}

bool link_next_recipient(struct wire *companions, struct job_recipient *recipient)
{
    if (!wire_more(companions))
        return false;
    recipient->tag = wire_int(companions);
    recipient->seq = wire_text(companions);
    recipient->address = wire_text(companions);
    recipient->row_fields = wire_span(companions);
    return !companions->bad;
}

void link_put_mx(struct buf *out, unsigned preference, const char *host)
{
    wire_put_int(out, preference);
    wire_put_text(out, host);
}

bool link_next_mx(struct wire *records, unsigned *preference, const char **host)
{
    if (!wire_more(records))
        return false;
    *preference = (unsigned)wire_int_below(records, UINT16_MAX + 1);
    *host = wire_text(records);
    return !records->bad;
}

void link_send_job(struct channel *channel, const struct job *job)
{
    struct buf *out = channel_begin(channel, LINK_JOB);
    wire_put_int(out, job->tag);
    wire_put_text(out, job->id);
    wire_put_text(out, job->seq);
    wire_put_text(out, job->recipient);
    wire_put_text(out, job->domain);
    wire_put_span(out, job->companions);
    wire_put_int(out, job->slot);
    wire_put_int(out, job->slot_is_open);
    wire_put_text(out, job->ipv4.address);
    wire_put_text(out, job->ipv4.name);
    wire_put_text(out, job->ipv6.address);
    wire_put_text(out, job->ipv6.name);
    wire_put_int(out, job->without_ipv6);
    wire_put_span(out, job->mx);
    wire_put_int(out, job->mx_is_secure);
    wire_put_span(out, job->envelope);
    wire_put_span(out, job->row_fields);
    put_past(out, &job->past);
    wire_put_int(out, job->body_length);
    wire_put_int(out, job->chunk_count);
    wire_put_span(out, job->first_chunk);
    channel_end(channel);
}

bool link_read_job(struct wire *in, struct job *job)
{
    job->tag = wire_int(in);
    job->id = wire_text(in);
    job->seq = wire_text(in);
    job->recipient = wire_text(in);
    job->domain = wire_text(in);
    job->companions = wire_span(in);
    job->slot = wire_int(in);
    job->slot_is_open = wire_int(in) != 0;
    job->ipv4.address = wire_text(in);
    job->ipv4.name = wire_text(in);
    job->ipv6.address = wire_text(in);
    job->ipv6.name = wire_text(in);
    job->without_ipv6 = wire_int(in) != 0;
    job->mx = wire_span(in);
    job->mx_is_secure = wire_int(in) != 0;
    job->envelope = wire_span(in);
    job->row_fields = wire_span(in);
    read_past(in, &job->past);
    job->body_length = wire_int(in);
    job->chunk_count = wire_int(in);
    job->first_chunk = wire_span(in);
    return wire_finished(in);
}

void link_send_body_chunk(struct channel *channel, const struct body_chunk *chunk)
{
    struct buf *out = channel_begin(channel, LINK_BODY_CHUNK);
    wire_put_int(out, chunk->tag);
    wire_put_int(out, chunk->state);
    wire_put_span(out, chunk->data);
    channel_end(channel);
}

bool link_read_body_chunk(struct wire *in, struct body_chunk *chunk)
{
    chunk->tag = wire_int(in);
    chunk->state = (enum chunk_state)wire_int_below(in, CHUNK_STORE_DOWN + 1);
    chunk->data = wire_span(in);
    return wire_finished(in);
}

static void put_facts(struct buf *out, const struct attempt_facts *facts)
{
    wire_put_int(out, facts->size);
    wire_put_int(out, facts->setup_ms);
    wire_put_int(out, facts->transfer_ms);
    wire_put_int(out, facts->reused);
    wire_put_text(out, facts->tls_cipher);
    wire_put_text(out, facts->tls_distrust);
    wire_put_int(out, facts->by_http);
    wire_put_int(out, facts->http_status);
}

static void read_facts(struct wire *in, struct attempt_facts *facts)
{
    facts->attempted = true;
    facts->size = wire_int(in);
    facts->setup_ms = wire_int_below(in, INT64_MAX / 2);
    facts->transfer_ms = wire_int_below(in, INT64_MAX / 2);
    facts->reused = wire_int(in) != 0;
    facts->tls_cipher = wire_text(in);
    facts->tls_distrust = wire_text(in);
    facts->by_http = wire_int(in) != 0;
    facts->http_status = wire_int(in);
}

void link_send_outcome(struct channel *channel, const struct outcome *outcome)
{
    struct buf *out = channel_begin(channel, LINK_OUTCOME);
    wire_put_int(out, outcome->tag);
    wire_put_int(out, outcome->verdict);
    failure_put(out, &outcome->reply);
    wire_put_text(out, outcome->category);
    wire_put_int(out, outcome->slow_down);
    wire_put_int(out, outcome->dsn_passed_on);
    wire_put_int(out, outcome->by_lmtp);
    wire_put_int(out, outcome->cause);
    wire_put_int(out, outcome->dial);
    wire_put_int(out, outcome->slot_ends);
    wire_put_text(out, outcome->mx_name);
    wire_put_text(out, outcome->remote_address);
    wire_put_text(out, outcome->local_name);
    wire_put_text(out, outcome->local_address);
    wire_put_text(out, outcome->tls_version);
    put_facts(out, &outcome->facts);
    wire_put_span(out, outcome->trace);
    channel_end(channel);
}

bool link_read_outcome(struct wire *in, struct outcome *outcome)
{
    outcome->tag = wire_int(in);
    outcome->verdict = (enum verdict)wire_int_below(in, VERDICT_RETURNED + 1);
    outcome->reply = failure_get(in);
    outcome->category = wire_text(in);
    outcome->slow_down = wire_int(in) != 0;
    outcome->dsn_passed_on = wire_int(in) != 0;
    outcome->by_lmtp = wire_int(in) != 0;
    outcome->cause = (enum return_cause)wire_int_below(in, RETURN_SLOT_BUSY + 1);
    outcome->dial = (enum dial_failure)wire_int_below(in, DIAL_UNREACHABLE + 1);
    outcome->slot_ends = wire_int(in) != 0;
    outcome->mx_name = wire_text(in);
    outcome->remote_address = wire_text(in);
    outcome->local_name = wire_text(in);
    outcome->local_address = wire_text(in);
    outcome->tls_version = wire_text(in);
    read_facts(in, &outcome->facts);
    outcome->trace = wire_span(in);
    return wire_finished(in);
}

void link_send_slot_opened(struct channel *channel, const struct slot_opened *opened)
{
    struct buf *out = channel_begin(channel, LINK_SLOT_OPENED);
    wire_put_int(out, opened->slot);
    wire_put_int(out, opened->round_trip_ms);
    wire_put_int(out, opened->takes_next);
    channel_end(channel);
}

bool link_read_slot_opened(struct wire *in, struct slot_opened *opened)
{
    opened->slot = wire_int(in);
    opened->round_trip_ms = wire_int_below(in, INT32_MAX);
    opened->takes_next = wire_int(in) != 0;
    return wire_finished(in);
}

void link_send_offer(struct channel *channel, const char *zone, int64_t capacity)
{
    struct buf *out = channel_begin(channel, LINK_SENDER_OFFER);
    wire_put_text(out, zone);
    wire_put_int(out, capacity);
    channel_end(channel);
}

bool link_read_offer(struct wire *in, struct sender_offer *offer)
{
    offer->zone = wire_text(in);
    offer->capacity = wire_int_below(in, INT32_MAX);
    return wire_finished(in);
}

void link_send_body_wanted(struct channel *channel, int64_t tag, int64_t chunk_number)
{
    struct buf *out = channel_begin(channel, LINK_BODY_WANTED);
    wire_put_int(out, tag);
    wire_put_int(out, chunk_number);
    channel_end(channel);
}

bool link_read_body_wanted(struct wire *in, struct body_wanted *wanted)
{
    wanted->tag = wire_int(in);
    wanted->chunk_number = wire_int_below(in, INT64_MAX);
    return wire_finished(in);
}

void link_send_policy(struct channel *channel, const struct fetched_policy *policy)
{
    struct buf *out = channel_begin(channel, LINK_POLICY);
    wire_put_text(out, policy->domain);
    wire_put_text(out, policy->id);
    wire_put_int(out, policy->fetched_ms);
    wire_put_int(out, policy->max_age_ms);
    wire_put_int(out, policy->mode);
    wire_put_span(out, policy->hosts);
    channel_end(channel);
}

bool link_read_policy(struct wire *in, struct fetched_policy *policy)
{
    policy->domain = wire_text(in);
    policy->id = wire_text(in);
    policy->fetched_ms = wire_int_below(in, INT64_MAX);
    policy->max_age_ms = wire_int_below(in, INT64_MAX);
    policy->mode = (enum sts_mode)wire_int_below(in, STS_ENFORCE + 1);
    policy->hosts = wire_span(in);
    return wire_finished(in) && sts_is_domain(span_of(policy->domain)) &&
           span_of(policy->id).len < STS_ID_SIZE;
}
