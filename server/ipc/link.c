#include "server/ipc/link.h"

#include "storage/fields.h"

static const struct packed_field job_recipient_fields[] = {
    PACKED(job_recipient, tag),
    PACKED(job_recipient, seq),
    PACKED(job_recipient, address),
    PACKED(job_recipient, row_fields),
    { 0 },
};
DEFINE_PACKING(job_recipient)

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

static const struct packed_field job_fields[] = {
    PACKED(job, tag),
    PACKED(job, id),
    PACKED(job, seq),
    PACKED(job, recipient),
    PACKED(job, domain),
    PACKED(job, companions),
    PACKED(job, slot),
    PACKED(job, slot_is_open),
    PACKED(job, ipv4.address),
    PACKED(job, ipv4.name),
    PACKED(job, ipv6.address),
    PACKED(job, ipv6.name),
    PACKED(job, without_ipv6),
    PACKED(job, mx),
    PACKED(job, mx_is_secure),
    PACKED(job, envelope),
    PACKED(job, row_fields),
    PACKED(job, body_length),
    PACKED(job, chunk_count),
    PACKED(job, first_chunk),
    PACKED(job, past),
    PACKED(job, return_path),
    PACKED(job, token),
    PACKED(job, unsubscribe_url),
    { 0 },
};

void link_send_job(struct channel *channel, const struct job *job)
{
    fields_put(channel_begin(channel, LINK_JOB), job_fields, job);
    channel_end(channel);
}

bool link_read_job(struct wire *in, struct job *job)
{
    return fields_get(in, job_fields, job) && wire_finished(in);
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

static const struct packed_field outcome_fields[] = {
    PACKED(outcome, tag),
    PACKED(outcome, verdict),
    PACKED(outcome, category),
    PACKED(outcome, slow_down),
    PACKED(outcome, dead),
    PACKED(outcome, dsn_passed_on),
    PACKED(outcome, by_lmtp),
    PACKED(outcome, cause),
    PACKED(outcome, dial),
    PACKED(outcome, slot_ends),
    PACKED(outcome, mx_name),
    PACKED(outcome, remote_address),
    PACKED(outcome, local_name),
    PACKED(outcome, local_address),
    PACKED(outcome, tls_version),
    PACKED(outcome, trace),
    PACKED(outcome, facts.size),
    PACKED(outcome, facts.setup_ms),
    PACKED(outcome, facts.transfer_ms),
    PACKED(outcome, facts.reused),
    PACKED(outcome, facts.tls_cipher),
    PACKED(outcome, facts.tls_distrust),
    PACKED(outcome, facts.by_http),
    PACKED(outcome, facts.http_status),
    { 0 },
};

static bool is_duration(int64_t ms)
{
    return ms >= 0 && ms < INT64_MAX / 2;
}

void link_send_outcome(struct channel *channel, const struct outcome *outcome)
{
    struct buf *out = channel_begin(channel, LINK_OUTCOME);
    failure_put(out, &outcome->reply);
    fields_put(out, outcome_fields, outcome);
    channel_end(channel);
}

bool link_read_outcome(struct wire *in, struct outcome *outcome)
{
    *outcome = (struct outcome){ .reply = failure_get(in), .facts.attempted = true };
    return fields_get(in, outcome_fields, outcome) && wire_finished(in) &&
           outcome->verdict <= VERDICT_RETURNED && outcome->cause <= RETURN_SLOT_BUSY &&
           outcome->dial <= DIAL_UNREACHABLE && is_duration(outcome->facts.setup_ms) &&
           is_duration(outcome->facts.transfer_ms);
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

void link_send_tls_session(struct channel *channel, const struct tlsrpt_session *session)
{
    struct buf *out = channel_begin(channel, LINK_TLS_SESSION);
    wire_put_text(out, session->domain);
    wire_put_int(out, session->policy);
    wire_put_span(out, session->policy_lines);
    wire_put_int(out, session->result);
    wire_put_text(out, session->reason);
    wire_put_text(out, session->host);
    wire_put_text(out, session->remote_address);
    wire_put_text(out, session->local_address);
    channel_end(channel);
}

bool link_read_tls_session(struct wire *in, struct tlsrpt_session *session)
{
    session->domain = wire_text(in);
    session->policy = (enum tlsrpt_policy)wire_int_below(in, TLSRPT_POLICIES);
    session->policy_lines = wire_span(in);
    session->result = (enum tlsrpt_result)wire_int_below(in, TLSRPT_RESULTS);
    session->reason = wire_text(in);
    session->host = wire_text(in);
    session->remote_address = wire_text(in);
    session->local_address = wire_text(in);
    return wire_finished(in) && sts_is_domain(span_of(session->domain));
}
