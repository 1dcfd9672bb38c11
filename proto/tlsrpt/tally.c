#include "proto/tlsrpt/tally.h"

#define SUCCESSES "total-successful-session-count"
#define FAILURES "total-failure-session-count"
#define DETAILS "failure-details"
#define RESULT_TYPE "result-type"
#define FAILED "failed-session-count"

enum { TEXT_LIMIT = 255 };

static const char *const policy_names[TLSRPT_POLICIES] = {
    [TLSRPT_NO_POLICY] = "no-policy-found",
    [TLSRPT_STS] = "sts",
    [TLSRPT_TLSA] = "tlsa",
};

static const char *const result_names[TLSRPT_RESULTS] = {
    [TLSRPT_NO_STARTTLS] = "starttls-not-supported",
    [TLSRPT_HOST_MISMATCH] = "certificate-host-mismatch",
    [TLSRPT_EXPIRED] = "certificate-expired",
    [TLSRPT_NOT_TRUSTED] = "certificate-not-trusted",
    [TLSRPT_VALIDATION_FAILURE] = "validation-failure",
    [TLSRPT_TLSA_INVALID] = "tlsa-invalid",
    [TLSRPT_DNSSEC_INVALID] = "dnssec-invalid",
    [TLSRPT_STS_FETCH_ERROR] = "sts-policy-fetch-error",
    [TLSRPT_STS_INVALID] = "sts-policy-invalid",
    [TLSRPT_STS_WEBPKI_INVALID] = "sts-webpki-invalid",
};

static json_t *short_text(const char *text)
{
    return json_of_span(span_head(span_of(text), TEXT_LIMIT));
}

static void set_if_known(json_t *object, const char *key, const char *text)
{
    if (null_if_empty(text) != NULL)
        json_object_set_new(object, key, short_text(text));
}

static void set_if_any(json_t *object, const char *key, json_t *list)
{
    if (json_array_size(list) > 0)
        json_object_set(object, key, list);
    json_decref(list);
}

static json_t *policy_of(const struct tlsrpt_session *session)
{
    json_t *lines = json_array(), *hosts = json_array();
    size_t room = TLSRPT_POLICY_BYTES;
    for (struct span rest = session->policy_lines; rest.len > 0;) {
        struct span line = span_cut(&rest, '\n');
        if (line.len >= room)
            continue;
        room -= line.len + 1;
        json_array_append_new(lines, json_of_span(line));
        if (span_is(span_cut(&line, ' '), "mx:"))
            json_array_append_new(hosts, json_of_span(line));
    }
    if (session->policy == TLSRPT_TLSA)
        json_array_append_new(hosts, short_text(session->host));
    json_t *policy = json_pack("{s:s}", "policy-type", policy_names[session->policy]);
    set_if_any(policy, "policy-string", lines);
    set_if_known(policy, "policy-domain", session->domain);
    set_if_any(policy, "mx-host", hosts);
    return policy;
}

static json_t *detail_of(const struct tlsrpt_session *session)
{
    json_t *detail = json_pack("{s:s}", RESULT_TYPE, result_names[session->result]);
    set_if_known(detail, "sending-mta-ip", session->local_address);
    set_if_known(detail, "receiving-mx-hostname", session->host);
    set_if_known(detail, "receiving-ip", session->remote_address);
    set_if_known(detail, "failure-reason-code", session->reason);
    json_set_int(detail, FAILED, 1);
    return detail;
}

/* Takes over the policy. */
static json_t *entry_new(json_t *policy, int successes, int failures)
{
    return json_pack("{s:o,s:{s:i,s:i},s:[]}", "policy", policy, "summary", SUCCESSES, successes,
                     FAILURES, failures, DETAILS);
}

json_t *tlsrpt_tally_of(const struct tlsrpt_session *session)
{
    bool failed = session->result != TLSRPT_SUCCESS;
    json_t *entry = entry_new(policy_of(session), !failed, failed);
    if (failed)
        json_array_append_new(json_object_get(entry, DETAILS), detail_of(session));
    return json_pack("[o]", entry);
}

static void add_count(json_t *to, const json_t *from, const char *key)
{
    uint64_t sum = (uint64_t)json_get_int(to, key) + (uint64_t)json_get_int(from, key);
    json_set_int(to, key, (int64_t)sum);
}

/* A server may word its refusal anew each time, so the first reason stands for the rest. */
static json_t *find_detail(const json_t *details, const json_t *wanted)
{
    static const char *const keys[] = { RESULT_TYPE, "sending-mta-ip", "receiving-mx-hostname",
                                        "receiving-ip" };
    for (size_t i = 0; i < json_array_size(details); i++) {
        json_t *detail = json_array_get(details, i);
        size_t same = 0;
        while (same < COUNT_OF(keys) && span_equal(span_of(text_in(detail, keys[same])),
                                                   span_of(text_in(wanted, keys[same]))))
            same++;
        if (same == COUNT_OF(keys))
            return detail;
    }
    return NULL;
}

/* True if the list has grown. */
static bool add_detail(json_t *details, const json_t *more)
{
    json_t *known = find_detail(details, more), *added = NULL;
    if (known == NULL && json_array_size(details) < TLSRPT_DETAIL_LIMIT) {
        added = json_deep_copy(more);
    } else if (known == NULL) {
        added = json_pack("{s:o}", RESULT_TYPE, json_of_text(text_in(more, RESULT_TYPE)));
        add_count(added, more, FAILED);
        known = find_detail(details, added);
    }
    if (known != NULL)
        add_count(known, more, FAILED);
    else
        json_array_append(details, added);
    json_decref(added);
    return known == NULL;
}

static json_t *find_entry(const json_t *tally, const json_t *policy)
{
    for (size_t i = 0; i < json_array_size(tally); i++)
        if (json_equal(json_object_get(json_array_get(tally, i), "policy"), policy))
            return json_array_get(tally, i);
    return NULL;
}

size_t tlsrpt_tally_add(json_t *tally, const json_t *more)
{
    size_t gained = 0;
    for (size_t i = 0; i < json_array_size(more); i++) {
        const json_t *from = json_array_get(more, i), *policy = json_object_get(from, "policy");
        json_t *to = find_entry(tally, policy);
        if (to == NULL && json_array_size(tally) >= TLSRPT_POLICY_LIMIT)
            continue;
        if (to == NULL) {
            to = entry_new(json_deep_copy(policy), 0, 0);
            json_array_append_new(tally, to);
            gained++;
        }
        add_count(json_object_get(to, "summary"), json_object_get(from, "summary"), SUCCESSES);
        add_count(json_object_get(to, "summary"), json_object_get(from, "summary"), FAILURES);
        const json_t *details = json_object_get(from, DETAILS);
        for (size_t j = 0; j < json_array_size(details); j++)
            gained += add_detail(json_object_get(to, DETAILS), json_array_get(details, j));
    }
    return gained;
}
