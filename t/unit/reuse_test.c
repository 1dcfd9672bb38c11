#include "server/sender/reuse.h"

#include "t/unit/unit.h"

/* Hosts are separated by a space, or by a slash within one preference. */
static const struct row {
    const char *mx;          /* Of the next domain, d.test; NULL if it has no such record. */
    const char *host;        /* Of the open connection. */
    const char *passed_over; /* When that was opened, or "". */
    bool allowed;
} rows[] = {
    { "a.test", "a.test", "", true },
    { "A.Test b.test", "a.test", "", true },
    { "a.test/b.test", "b.test", "", true },
    { "a.test", "b.test", "", false },
    { "a.test b.test", "b.test", "", false },
    { "a.test b.test", "b.test", "a.test", true },
    { "c.test b.test", "b.test", "a.test", false },
    { "a.test/c.test b.test", "b.test", "a.test", false },
    { "b.test", "b.test", "a.test", true },
    { NULL, "d.test", "", true },
    { NULL, "a.test", "", false },
};

static void note_done(void *done)
{
    *(bool *)done = true;
}

START_TEST(only_the_host_that_a_dial_would_reach_is_reused)
{
    const struct row *row = &rows[_i];
    struct route route = { .kind = ROUTE_MX, .name = "d.test", .hosts.status = DNS_NO_DATA };
    unsigned preference = 0;
    for (struct span rest = span_of(row->mx); rest.len > 0; preference++)
        for (struct span group = span_cut(&rest, ' '); group.len > 0;)
            dns_answer_add(&route.hosts,
                           (struct dns_record){ .name = span_dup(span_cut(&group, '/')),
                                                .preference = preference });
    struct connection connection = { 0 };
    span_copy(connection.hop.name, sizeof connection.hop.name, span_of(row->host));
    wire_put_text(&connection.better_hosts, row->passed_over);

    struct reuse reuse = { 0 };
    bool done = false;
    reuse_check(&reuse, &(struct sender_process){ 0 }, &route, &connection, note_done, &done);
    ck_assert(done);
    ck_assert_int_eq(reuse_allows(&reuse, &connection), row->allowed);
    reuse_clear(&reuse);
    buf_free(&connection.better_hosts);
    route_free(&route);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, only_the_host_that_a_dial_would_reach_is_reused, rows);
}
