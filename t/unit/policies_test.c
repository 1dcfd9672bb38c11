#include <stdio.h>
#include <string.h>

#include "base/loop.h"
#include "server/ipc/link.h"
#include "server/queue/dispatch/policies.h"
#include "t/unit/unit.h"

enum { POLICIES = 500, POLICY_SIZE = 60000 };

static struct policy_reader fetcher;
static bool heard[POLICIES + 1];

static bool on_fetched(void *arg, unsigned type, struct wire *payload)
{
    return policies_learn(&fetcher, payload->rest);
}

static bool on_passed_on(void *arg, unsigned type, struct wire *payload)
{
    struct fetched_policy policy;
    uint64_t number;
    ck_assert(link_read_policy(payload, &policy) && span_to_u64(span_of(policy.id), &number));
    heard[number] = true;
    return true;
}

static const struct channel_events fetched = { .frame = on_fetched };
static const struct channel_events passed_on = { .frame = on_passed_on };

static void flush(const struct channel *channel)
{
    for (int turns = 0; turns<4; turns = channel_unsent(channel)> 0 ? 0 : turns + 1)
        ev_run(process_loop, EVRUN_NOWAIT);
}

static void fetch(struct channel *channel, int number)
{
    static char hosts[POLICY_SIZE];
    char domain[32], id[16];
    snprintf(domain, sizeof domain, "d%d.test", number);
    snprintf(id, sizeof id, "%d", number);
    link_send_policy(channel,
                     &(struct fetched_policy){
                         domain, id, elapsed_ms(), 600000, STS_ENFORCE, { hosts, sizeof hosts } });
    flush(channel);
}

START_TEST(a_stalled_sender_costs_bounded_memory_and_catches_up)
{
    int in[2], out[2];
    loop_open();
    static struct queue_context queue;
    queue.writer = store_client_new("writer", 1000, NULL);
    policies_start(&queue);
    ck_assert(channel_pair(in) && channel_pair(out));
    struct channel *ends[] = { channel_new(in[0], &fetched, NULL),
                               channel_new(in[1], &fetched, NULL),
                               channel_new(out[0], &passed_on, NULL), NULL };
    struct policy_reader stalled;
    policies_join(&stalled, ends[2]);
    for (int number = 0; number < POLICIES; number++)
        fetch(ends[0], number);
    ck_assert_uint_lt(channel_unsent(ends[2]), 17 << 20);

    ends[3] = channel_new(out[1], &passed_on, NULL);
    flush(ends[2]);
    ck_assert(heard[0] && !heard[POLICIES - 1]);
    fetch(ends[0], POLICIES);
    flush(ends[2]);
    ck_assert(heard[POLICIES - 1] && heard[POLICIES]);

    policies_leave(&stalled);
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        channel_free(&ends[i]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_stalled_sender_costs_bounded_memory_and_catches_up);
}
