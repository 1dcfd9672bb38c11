/* Which addresses a route yields. Nothing connects here, so they can be any at all. */
#include "server/sender/hosts/targets.h"

#include <string.h>

#include "t/unit/unit.h"

struct walk {
    struct buf found;
    struct result skipped;
    size_t count;
    bool over;
};

static void on_skipped(void *arg, const struct result *why)
{
    ((struct walk *)arg)->skipped = *why;
}

static void on_found(void *arg, const struct target *target)
{
    struct walk *walk = arg;
    char text[INET6_ADDRSTRLEN];
    walk->over = target == NULL;
    if (target != NULL)
        buf_printf(&walk->found, "%s%s", walk->count++ > 0 ? " " : "",
                   endpoint_address(&target->address, text));
}

/* Hosts are separated by a space, or by a slash within one preference. */
static struct walk walk_route(const char *hosts, struct address_rules rules, const char *listener)
{
    static const struct target_events events = { on_skipped, on_found };
    struct route route = { .kind = ROUTE_ROW, .port = 25, .rules = rules };
    unsigned preference = 0;
    for (struct span rest = span_of(hosts); rest.len > 0; preference++)
        for (struct span group = span_cut(&rest, ' '); group.len > 0;)
            dns_answer_add(&route.hosts,
                           (struct dns_record){ .name = span_dup(span_cut(&group, '/')),
                                                .preference = preference });
    struct interface_config interface = { .host = listener, .port = listener != NULL ? 25 : 26 };
    struct config config = { .interfaces = &interface, .interface_count = 1 };
    struct walk walk = { 0 };
    struct targets *targets = targets_new(&config, NULL, &route, &events, &walk);
    while (!walk.over)
        targets_next(targets);
    targets_free(&targets);
    route_free(&route);
    return walk;
}

#define LOCAL "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 169.254.0.1 127.0.0.9 ::1 fd00::1 fe80::1"
#define RESERVED "192.0.2.99 198.19.0.1 198.51.100.1 203.0.113.1 240.0.0.1 2001:db8::1 2001:3::1"

static const struct row {
    const char *hosts;
    struct address_rules rules;
    const char *listener, *found, *skipped;
} rows[] = {
    { LOCAL, { .block_reserved = true }, NULL, LOCAL, "" },
    { RESERVED, { .block_local = true }, NULL, RESERVED, "" },
    { LOCAL " ::ffff:10.0.0.2 172.32.0.1",
      { .block_local = true },
      NULL,
      "172.32.0.1",
      "blockLocal" },
    { RESERVED, { .block_reserved = true }, NULL, "", "blockReserved" },
    { "0.0.0.0 :: 224.0.0.1 255.255.255.255 ff02::1", { 0 }, NULL, "", "no host can have" },
    { "fd00::1/10.0.0.1 10.0.0.1", { 0 }, NULL, "10.0.0.1 fd00::1", "" },
    { "10.0.0.1/fd00::1", { .prefer_ipv6 = true }, NULL, "fd00::1 10.0.0.1", "" },
    { "10.0.0.1 fd00::1", { .prefer_ipv6 = true }, NULL, "10.0.0.1 fd00::1", "" },
    { "fd00::1 10.0.0.1", { .ignore_ipv6 = true }, NULL, "10.0.0.1", "" },
    { "fd00::1", { .ignore_ipv6 = true }, NULL, "", "ignoreIPv6" },
    { "192.0.2.1 192.0.2.2/127.0.0.1 192.0.2.3", { 0 }, "127.0.0.1", "192.0.2.1", "loops back" },
    { "127.0.0.2", { 0 }, "127.0.0.1", "127.0.0.2", "" },
    { "::1 127.0.0.2", { 0 }, "0.0.0.0", "::1", "loops back" },
    { "::1", { 0 }, "::", "", "loops back" },
    { "127.0.0.1", { 0 }, "localhost", "", "loops back" },
};

START_TEST(orders_and_screens_addresses)
{
    const struct row *row = &rows[_i];
    struct walk walk = walk_route(row->hosts, row->rules, row->listener);
    assert_span(buf_peek(&walk.found), row->found);
    if (row->skipped[0] == '\0')
        ck_assert_str_eq(walk.skipped.reply.cause, "");
    else
        ck_assert_ptr_nonnull(strstr(walk.skipped.reply.cause, row->skipped));
    buf_free(&walk.found);
}
END_TEST

START_TEST(shuffles_equal_hosts_only)
{
    int in_order = 0;
    for (int round = 0; round < 100; round++) {
        struct walk walk =
            walk_route("10.0.0.1 10.0.0.2/10.0.0.3 10.0.0.4", (struct address_rules){ 0 }, NULL);
        if (strcmp(buf_text(&walk.found), "10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4") == 0)
            in_order++;
        else
            assert_span(buf_peek(&walk.found), "10.0.0.1 10.0.0.3 10.0.0.2 10.0.0.4");
        buf_free(&walk.found);
    }
    ck_assert(in_order > 0 && in_order < 100);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, orders_and_screens_addresses, rows);
    tcase_add_test(tests, shuffles_equal_hosts_only);
}
