#include "base/endpoint.h"
#include "t/unit/unit.h"

static const struct {
    const char *text, *printed; /* NULL if it is no address. */
    bool loopback, unspecified;
} addresses[] = {
    { "192.0.2.1", "192.0.2.1", false, false },
    { "127.8.9.10", "127.8.9.10", true, false },
    { "0.0.0.0", "0.0.0.0", false, true },
    { "2001:DB8:0::1", "2001:db8::1", false, false },
    { "::1", "::1", true, false },
    { "::", "::", false, true },
    { "::ffff:127.0.0.1", "127.0.0.1", true, false },
    { .text = "" },
    { .text = "localhost" },
    { .text = "127.1" },
    { .text = "192.0.2.256" },
    { .text = "192.0.2.1:25" },
    { .text = "[::1]" },
};

START_TEST(parses_and_prints_addresses)
{
    struct endpoint endpoint;
    struct endpoint copy;
    char text[INET6_ADDRSTRLEN];
    bool parsed = endpoint_parse(span_of(addresses[_i].text), 587, &endpoint);
    ck_assert_int_eq(parsed, addresses[_i].printed != NULL);
    if (!parsed)
        return;
    ck_assert_str_eq(endpoint_address(&endpoint, text), addresses[_i].printed);
    ck_assert_int_eq(endpoint_port(&endpoint), 587);
    ck_assert_int_eq(endpoint_is_loopback(&endpoint), addresses[_i].loopback);
    ck_assert_int_eq(endpoint_is_unspecified(&endpoint), addresses[_i].unspecified);
    ck_assert(endpoint_from_sockaddr(&endpoint.any, &copy));
    ck_assert(endpoint_same_address(&endpoint, &copy));
}
END_TEST

START_TEST(refuses_text_after_a_nul)
{
    struct endpoint endpoint;
    ck_assert(!endpoint_parse(SPAN("127.0.0.1\0x"), 0, &endpoint));
}
END_TEST

static const struct {
    const char *network, *address;
    bool inside;
} members[] = {
    { "10.0.0.0/8", "10.255.0.1", true },
    { "10.0.0.0/8", "11.0.0.1", false },
    { "192.0.2.128/25", "192.0.2.200", true },
    { "192.0.2.128/25", "192.0.2.127", false },
    { "192.0.2.1", "192.0.2.1", true },
    { "192.0.2.1", "192.0.2.0", false },
    { "0.0.0.0/0", "203.0.113.1", true },
    { "0.0.0.0/0", "::1", false },
    { "10.0.0.0/8", "::ffff:10.1.1.1", true },
    { "::ffff:10.0.0.0/104", "10.1.1.1", true },
    { "::ffff:10.0.0.0/104", "11.1.1.1", false },
    { "fc00::/7", "fd12::1", true },
    { "fc00::/7", "fe00::1", false },
    { "::1", "::1", true },
};

START_TEST(matches_networks)
{
    struct network network;
    struct endpoint endpoint;
    ck_assert(network_parse(span_of(members[_i].network), &network));
    ck_assert(endpoint_parse(span_of(members[_i].address), 0, &endpoint));
    ck_assert_int_eq(network_contains(&network, &endpoint), members[_i].inside);
}
END_TEST

static const char *const bad_networks[] = {
    "10.0.0.0/", "10.0.0.0/33", "::/129", "/8", "10.0.0.0/-1", "10.0.0.0/8/8", "::ffff:10.0.0.0/8",
};

START_TEST(refuses_malformed_networks)
{
    struct network network;
    ck_assert(!network_parse(span_of(bad_networks[_i]), &network));
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, parses_and_prints_addresses, addresses);
    tcase_add_test(tests, refuses_text_after_a_nul);
    add_table_test(tests, matches_networks, members);
    add_table_test(tests, refuses_malformed_networks, bad_networks);
}
