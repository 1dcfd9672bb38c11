/* The settings of `rules` and `proxies`, and the guard against an open relay. */
#include "server/config/policy/mail_rules.h"
#include "server/config/policy/proxies.h"
#include "server/intake/header_rules.h"
#include "server/intake/routing.h"
#include "t/unit/config_fixture.h"

#define EXPOSED "host = '192.0.2.1'\n"
#define WITH_LOGIN EXPOSED "authentication = true\nallowInsecureAuth = true\n"
#define OFFICE "allowedNetworks = ['10.0.0.0/8']\n"

static const struct {
    const char *interface, *refused_key;
} interfaces[] = {
    { EXPOSED "allowedNetworks = ['0.0.0.0/0']", "allowedNetworks" },
    { EXPOSED "allowedNetworks = '10.0.0.1/0'", "allowedNetworks" },
    { EXPOSED "allowedNetworks = ['10.0.0.0/8', '::/0']", "allowedNetworks" },
    { EXPOSED "allowedNetworks = ['128.0.0.0/1', '0.0.0.0/1']", "allowedNetworks" },
    { EXPOSED "allowedNetworks = ['64.0.0.0/3', '32.0.0.0/4', '16.0.0.0/4']", "allowedNetworks" },
    { EXPOSED "allowedNetworks = ['::ffff:0:0/96']", "allowedNetworks" },
    { EXPOSED "allowedNetworks = ['::FFFF:128.0.0.0/97']", "allowedNetworks" },
    { EXPOSED "allowedNetworks = ['2000::/3']", "allowedNetworks" },
    { EXPOSED "allowedNetworks = ['2000::/4']", "allowedNetworks" },
    { EXPOSED OFFICE "useProxy = ['0.0.0.0/0']", "useProxy" },
    { EXPOSED OFFICE "useXClient = ['::/1']", "useXClient" },
    { OFFICE "useProxy = true\nuseXClient = ['0.0.0.0/0']", "useXClient" },
    { "useProxy = true\nallowedNetworks = ['0.0.0.0/0']", "allowedNetworks" },
    { "useXClient = true\nallowedNetworks = ['0.0.0.0/0']", "allowedNetworks" },
    { WITH_LOGIN "authOptional = true\nallowedNetworks = ['0.0.0.0/0']", "allowedNetworks" },
    { WITH_LOGIN "authOptional = true\nuseProxy = ['::/0']", "useProxy" },
    { WITH_LOGIN "useXClient = ['0.0.0.0/0']", "useXClient" },
    { WITH_LOGIN "useXClient = ['10.0.0.1']\nuseProxy = ['0.0.0.0/0']", "useProxy" },
    { .interface = WITH_LOGIN "useProxy = ['0.0.0.0/0']" },
    { .interface = WITH_LOGIN "allowedNetworks = ['0.0.0.0/0', '::/0']" },
    { .interface = "allowedNetworks = ['0.0.0.0/0']" },
    { .interface = EXPOSED "allowedNetworks = ['0.0.0.0/0']\nenabled = false" },
    { .interface = EXPOSED OFFICE "useXForward = ['0.0.0.0/0']" },
    { .interface = EXPOSED "allowedNetworks = ['64.0.0.0/3', '64.0.0.0/3', '80.0.0.0/4']" },
    { .interface = EXPOSED "allowedNetworks = ['10.0.0.0/8', '127.0.0.0/8', '172.16.0.0/12', "
                           "'255.255.255.255', '::1', 'fc00::/7', 'fe80::/10', '2001:db8::/32']" },
};

START_TEST(the_internet_is_admitted_only_if_that_is_meant)
{
    const char *key = interfaces[_i].refused_key;
    struct buf text = { 0 };
    buf_printf(&text, "[smtpInterfaces.feeder]\n%s\n", interfaces[_i].interface);
    ck_assert_msg((try_text(buf_text(&text)) == NULL) == (key != NULL), "%s", load_errors());
    if (key != NULL) {
        assert_has(load_errors(), key);
        assert_has(load_errors(), "openRelay = true");
        buf_append_text(&text, "openRelay = true");
        load_text(buf_text(&text));
        assert_has(load_warnings(), "open relay");
    }
    buf_free(&text);
}
END_TEST

#define PROXY "[proxies.p]\nhost = '10.0.0.5'\nport = 1080\n"
#define SOCKS PROXY "protocol = 'SOCKS5'\n"
#define HAPROXY PROXY "protocol = 'haproxy'\naddresses = '192.0.2.0/28'\n"

static const struct text_pair mistakes[] = {
    { "[rules.senders]\nroot = 'a@b.test'", "a pattern such as \"root@*\"" },
    { "[rules.senders]\n'ro*@b.test' = 'a@b.test'", "a pattern" },
    { "[rules.senders]\n'a@b*.test' = 'a@b.test'", "a pattern" },
    { "[rules.senders]\n'a@b.test' = 'c.test'", "expected one address" },
    { "[rules.senders]\n'a@b.test' = 'a@*'", "expected one address" },
    { "[rules.recipients]\n'a@b.test' = 'c@b.test, d@b.test'", "expected one address" },
    { "[rules.recipients]\n'@B.test' = 'c@b.test'\n'*@b.test.' = 'd@b.test'", "the same pattern" },
    { "[rules.aliases]\n'a@b.test' = []", "cannot discard" },
    { "rules.redirect = '*@b.test'", "expected one address" },
    { "rules.redirect = ' '", "expected one address" },
    { "rules.blindCopy = ['archive']", "expected one address" },
    { "rules.removeHeaders = ['*']", "may only end" },
    { "rules.removeHeaders = ['X-*-Id']", "may only end" },
    { "rules.addHeaders.X-A = \"a\\r\\nBcc: b\"", "one line" },
    { SOCKS, "needs addresses" },
    { SOCKS "addresses = ['192.0.2.1', '192.0.2.2']", "one of each family" },
    { SOCKS "addresses = ['192.0.2.0/28']", "one of each family" },
    { SOCKS "addresses = ['0.0.0.0']", "leaves from" },
    { SOCKS "addresses = ['192.0.2.1']\nuser = 'u'", "both user and pass" },
    { HAPROXY "user = 'u'\npass = 'p'", "only socks5" },
    { HAPROXY "[proxies.q]\nhost = '::1'\nport = 1\nprotocol = 'socks5'\naddresses = '192.0.2.3'",
      "also an address of the proxy p" },
};

START_TEST(a_mistake_is_named)
{
    ck_assert_ptr_null(try_text(mistakes[_i].name));
    assert_has(load_errors(), mistakes[_i].value);
}
END_TEST

START_TEST(only_a_zone_that_uses_a_proxy_gets_its_login)
{
    const struct config *config = load_text("zones.far.pool = ['192.0.2.1']\n" SOCKS
                                            "addresses = '192.0.2.1'\nuser = 'u'\npass = 'p'\n");
    struct buf packed = { 0 };
    struct endpoint source;
    endpoint_parse(SPAN("192.0.2.1"), 0, &source);
    config_pack(config, FOR_SENDER, _i == 0 ? "far" : "default", &packed);
    struct config *own = config_unpack(buf_peek(&packed));
    ck_assert_int_eq(proxy_of_source(own, &source).protocol, PROXY_SOCKS5);
    ck_assert_pstr_eq(proxy_of_source(own, &source).pass, _i == 0 ? "p" : NULL);
    config_free(&own);
    buf_free(&packed);
}
END_TEST

static const char rules[] = "hostname = 'relay.test'\n"
                            "[rules]\nremoveHeaders = ['x-mailer', 'X-Internal-*']\n"
                            "[rules.senders]\n"
                            "' Root@* ' = ' <Ops@Example.TEST.> '\n"
                            "'root@kept.test' = 'root@kept.test'\n"
                            "'*@[hostname]' = '@example.test'\n"
                            "'*@*.lan.test' = '*@wide.test'\n"
                            "'*@*.a.lan.test' = '*@narrow.test'\n"
                            "'ops@example.test' = 'chained@example.test'\n"
                            "[rules.recipients]\n"
                            "'@Bücher.test.' = '*@straße.test'\n"
                            "'*@old.test' = '*@new.test'\n";

static const struct text_pair fields[] = {
    { "From: ROOT@any.test", "From: Ops@example.test" },
    { "From: root (Cron Daemon)", "From: Ops@example.test (Cron Daemon)" },
    { "From: root@[192.0.2.1]", "From: Ops@example.test" },
    { "sender :\t\"root@x.test\"  <root@x.test> ",
      "sender :\t\"root@x.test\"  <Ops@example.test> " },
    { "Reply-To: www, Ann@RELAY.test.", "Reply-To: www@example.test, Ann@example.test" },
    { "From: a@b.lan.test,b@c.a.lan.test", "From: a@wide.test,b@narrow.test" },
    { "To: Team: \"Roe, A\" <a@old.test>,\r\n\tb@OLD.test (c@old.test);, d@x.test",
      "To: Team: \"Roe, A\" <a@new.test>,\r\n\tb@new.test (c@old.test);, d@x.test" },
    { "Cc: \"a@b\"@old.test", "Cc: \"a@b\"@new.test" },
    { "Cc: a@xn--bcher-kva.test, b@BÜCHER.test", "Cc: a@xn--strae-oqa.test, b@xn--strae-oqa.test" },
    { "From: <\"root\"@x.test>", "From: <Ops@example.test>" },
    { "Mail-Followup-To: root@x.test", "Mail-Followup-To: Ops@example.test" },
    { "Resent-Reply-To: root@x.test", "Resent-Reply-To: Ops@example.test" },
    { "To: =?utf-8?q?a=40old.test?= <@hop.test:a@old.test>,,",
      "To: =?utf-8?q?a=40old.test?= <@hop.test:a@new.test>,," },
    { .name = "From: root@kept.test" },
    { .name = "From: root@KEPT.test" },
    { .name = "From: a@lan.test, b@xlan.test, a@old.test" },
    { .name = "From: \"Only a name\", Two Words, <>" },
    { .name = "To: root@x.test, a@sub.old.test, undisclosed-recipients:;" },
    { .name = "Subject: root@x.test a@old.test" },
    { .name = "X-Mailer-Id: 1\r\nX-Internal: 2" },
    { "X-MAILER: a\r\n b\r\nA: 1\r\nx-internal-id: 2", "A: 1" },
};

START_TEST(a_field_keeps_all_but_what_a_rule_names)
{
    struct buf header = { 0 }, removed = { 0 };
    json_t *envelope = json_pack("{ss}", "from", "");
    buf_printf(&header, "%s\r\n", fields[_i].name);
    header_rules_apply(load_text(rules), ANY_PATTERN, envelope, &header, &removed);
    buf_truncate(&header, buf_len(&header) - 2);
    ck_assert_str_eq(buf_text(&header),
                     fields[_i].value != NULL ? fields[_i].value : fields[_i].name);
    ck_assert_str_eq(json_get_text(envelope, "from"), "");
    json_decref(envelope);
    buf_free(&header);
    buf_free(&removed);
}
END_TEST

START_TEST(the_narrowest_network_of_origin_chooses_the_zone)
{
    static const struct text_pair origins[] = {
        { "10.1.2.3", "wide" },      { "10.9.0.1", "narrow" },    { "::ffff:10.9.0.1", "narrow" },
        { "2001:db8::1", "wide" },   { "2001:DB8::9", "narrow" }, { "11.0.0.1", "default" },
        { "2001:db9::", "default" }, { "no address", "default" },
    };
    const struct config *config =
        load_text("zones.wide.originAddresses = ['10.0.0.0/8', '2001:db8::/32']\n"
                  "zones.narrow.originAddresses = ['10.9.0.0/16', '2001:db8::9']\n");
    for (size_t i = 0; i < COUNT_OF(origins); i++) {
        struct envelope envelope = { .from = "", .origin = origins[i].name };
        ck_assert_str_eq(route_message(config, &envelope, SPAN("")).fallback, origins[i].value);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    add_config_fixture(tests);
    tcase_add_loop_test(tests, only_a_zone_that_uses_a_proxy_gets_its_login, 0, 2);
    add_table_test(tests, the_internet_is_admitted_only_if_that_is_meant, interfaces);
    add_table_test(tests, a_mistake_is_named, mistakes);
    add_table_test(tests, a_field_keeps_all_but_what_a_rule_names, fields);
    tcase_add_test(tests, the_narrowest_network_of_origin_chooses_the_zone);
}
