/* t/fuzz/sts.c - the TXT record and the policy of MTA-STS, and the record of TLS reports. */
#include <string.h>

#include "proto/sts.h"
#include "proto/tlsrpt/record.h"
#include "t/fuzz/fuzz.h"

static void read_destinations(struct span record)
{
    tlsrpt_is_record(record);
    json_t *destinations = tlsrpt_destinations(record);
    assert(json_array_size(destinations) <= TLSRPT_DESTINATION_LIMIT);
    for (size_t i = 0; i < json_array_size(destinations); i++)
        assert(!span_has_control(json_span(json_array_get(destinations, i))));
    json_decref(destinations);
}

void fuzz(struct span input)
{
    read_destinations(input);
    char id[STS_ID_SIZE];
    if (sts_record_read(input, id) == STS_RECORD_VALID)
        assert(id[0] != '\0' && strlen(id) < STS_ID_SIZE);

    struct sts_policy policy = { 0 };
    char *host = span_dup(span_head(input, 32));
    if (sts_policy_read(input, &policy) == NULL)
        assert(policy.max_age_ms >= 0 && (policy.mode == STS_NONE || buf_len(&policy.hosts) > 0));
    sts_policy_allows(&policy, "mx.example.test");
    sts_policy_allows(&policy, host);
    sts_policy_free(&policy);
    free(host);
}
