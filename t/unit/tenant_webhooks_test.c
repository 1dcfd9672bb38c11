#include "server/queue/events/tenant_webhooks.h"

#include "t/unit/unit.h"

static const struct {
    const char *address;
    bool allowed;
} addresses[] = {
    { "93.184.215.14", true },
    { "2606:2800:21f::1", true },
    { "0.0.0.0", false },
    { "127.9.9.9", false },
    { "10.1.2.3", false },
    { "172.31.0.1", false },
    { "192.168.0.1", false },
    { "169.254.1.1", false },
    { "100.64.0.1", false },
    { "198.18.0.1", false },
    { "224.0.0.1", false },
    { "::", false },
    { "::1", false },
    { "fd00::1", false },
    { "fe80::1", false },
    { "::ffff:10.0.0.1", false },
    { "::10.0.0.1", false },
    { "64:ff9b::10.0.0.1", false },
    { "64:ff9b:1::a00:1", false },
    { "2002:a00:1::", false },
    { "2001:0:a00:1::", false },
};

/* Nothing is sent to any of them. */
START_TEST(only_public_addresses_are_allowed)
{
    struct endpoint address;
    ck_assert(endpoint_parse(span_of(addresses[_i].address), 80, &address));
    ck_assert((tenant_webhook_objection(NULL, &address) == NULL) == addresses[_i].allowed);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, only_public_addresses_are_allowed, addresses);
}
