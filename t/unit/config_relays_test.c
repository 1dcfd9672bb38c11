/* A zone's relay hosts, its logins, and the choice among its `relays`. */
#include "server/config/relays.h"
#include "t/unit/config_fixture.h"

#define ZONE "[zones.default]\n"
#define AUTH ZONE "host = 'a.test'\n[zones.default.auth]\n"
#define RELAYS ZONE "host = 'a.test'\n[zones.default.relays]\n"

static const struct host_row {
    const char *text, *name;
    unsigned port;
    bool secure;
} hosts[] = {
    { "a.test", "a.test", 2525, false },
    { " a.test:587 ", "a.test", 587, false },
    { "[a.test]:587", "a.test", 587, false },
    { "[a.test]", "a.test", 2525, false },
    { "a.test:465", "a.test", 465, true },
    { "2001:db8::25", "2001:db8::25", 2525, false },
    { "[2001:db8::1]:26", "2001:db8::1", 26, false },
    { "[IPv6:::1]", "::1", 2525, false },
};

START_TEST(reads_a_host)
{
    char *text = xasprintf(ZONE "port = 2525\nhost = '%s'", hosts[_i].text);
    const struct relay_host *host = config_zone(load_text(text), "default")->relay.hosts;
    ck_assert_str_eq(host->name, hosts[_i].name);
    ck_assert_uint_eq(host->port, hosts[_i].port);
    ck_assert(host->secure == hosts[_i].secure);
    free(text);
}
END_TEST

static const struct refusal {
    const char *text, *message;
} refusals[] = {
    { ZONE "host = 'a.test:'", "HOST:PORT" },
    { ZONE "host = 'a.test:65536'", "HOST:PORT" },
    { ZONE "host = '[a.test'", "HOST:PORT" },
    { ZONE "host = '[a.test]587'", "HOST:PORT" },
    { ZONE "host = 'smtp://a.test'", "HOST:PORT" },
    { ZONE "key = 'k.pem'", "needs cert beside it" },
    { AUTH "user = 'a'\nclientId = 'b'\nclientSecret = 'c'", "needs tokenUrl" },
    { AUTH "user = 'a'\ntokenUrl = 'http://a.test'", "https://" },
    { AUTH "user = 'a'\npass = 'b'\nclientId = 'c'", "only one of" },
    { AUTH "serviceAccount = 'a.json'", "needs user" },
    { ZONE "host = 'a.test'\nauth = { user = 'a', pass = 'b' }\nauthMethod = 'xoauth2'",
      "needs auth.tokenUrl" },
    { ZONE "relays.a.senders = 'a.test'", "needs host" },
    { RELAYS "a.host = 'b.test'", "needs senders or tenants" },
    { RELAYS "a.senders = '*.a.test'", "without wildcards" },
    { RELAYS "'a b'.senders = 'a.test'", "no space" },
    { RELAYS "a.senders = 'A.test'\nb.senders = '@a.test.'", "\"@a.test\" is in relays.a too" },
    { RELAYS "a.tenants = 'acme'\nb.tenants = ['x', 'Acme']", "\"acme\" is in relays.a too" },
};

START_TEST(refuses_and_names_the_cause)
{
    ck_assert_msg(try_text(refusals[_i].text) == NULL, "accepted: %s", refusals[_i].text);
    assert_has(load_errors(), refusals[_i].message);
}
END_TEST

static const char table[] = RELAYS "ann.senders = ' Ann@A.test'\n"
                                   "domain.senders = ['a.test', 'bücher.test']\n"
                                   "null.senders = '<>'\n"
                                   "acme.tenants = 'acme'\n"
                                   "news = { tenants = 'acme', senders = 'news.test' }\n";

static const struct choice {
    const char *tenant, *from, *interface, *label;
} choices[] = {
    { NULL, "ANN@a.test", "feeder", "relays.ann" },
    { NULL, "ann+x@a.test", "feeder", "relays.ann" },
    { NULL, "bob@a.test", "feeder", "relays.domain" },
    { NULL, "jörg@bücher.test", "feeder", "relays.domain" },
    { NULL, "ann@sub.a.test", "feeder", NULL },
    { NULL, "a.test", "feeder", NULL },
    { NULL, "x@news.test", "feeder", NULL },
    { NULL, "", "feeder", "relays.null" },
    { "acme", "ann@a.test", "feeder", "relays.acme" },
    { "acme", "x@news.test", "api", "relays.news" },
    { "acme", "", "feeder", "relays.acme" },
    { "acme", "", "bounce", "relays.null" },
    { "other", "ann@a.test", "feeder", NULL },
    { "other", "", "feeder", NULL },
};

START_TEST(chooses_by_tenant_and_sender)
{
    const struct choice *row = &choices[_i];
    const struct relay_config *relay =
        relays_choose(config_zone(load_text(table), "default"),
                      &(struct envelope){
                          .tenant = row->tenant, .from = row->from, .interface = row->interface });
    ck_assert_pstr_eq(relay != NULL ? relay->label : NULL, row->label);
}
END_TEST

START_TEST(an_entry_takes_the_zones_hosts_but_never_its_login)
{
    const struct zone_config *zone = config_zone(
        load_text(ZONE
                  "host = 'a.test'\nport = 2465\nsecure = true\nauth = { user = 'a', pass = 'b' }\n"
                  "relays.same.senders = 'a.test'\n"
                  "relays.own = { senders = 'b.test', host = 'b.test' }"),
        "default");
    const struct relay_config *same = &zone->relays[0], *own = &zone->relays[1];
    ck_assert(same->hosts->port == 2465 && same->hosts->secure && same->login.user == NULL);
    ck_assert(own->hosts->port == 25 && !own->hosts->secure && own->login.user == NULL);
    ck_assert(relays_use_port(zone, 25) && !relays_use_port(zone, 26));
}
END_TEST

static const struct {
    const char *text, *zone;
} notice_zones[] = {
    { "", "bounces" },
    { ZONE "host = 'a.test'", "default" },
    { ZONE "host = 'a.test'\n[zones.bounces]", "default" },
    { ZONE "host = 'a.test'\n[zones.bounces]\nhost = 'b.test'", "bounces" },
    { ZONE "host = 'a.test'\n[zones.bounces]\npool = 'default'", "bounces" },
    { ZONE "host = 'a.test'\n[plugins.'core/email-bounce']\nsendingZone = 'bounces'", "bounces" },
    { "[zones.other]\nhost = 'a.test'", "bounces" },
};

START_TEST(notices_take_the_smarthost_unless_they_have_a_way_of_their_own)
{
    ck_assert_str_eq(load_text(notice_zones[_i].text)->bounce.notice.sending_zone,
                     notice_zones[_i].zone);
}
END_TEST

void add_tests(TCase *tests)
{
    add_config_fixture(tests);
    add_table_test(tests, reads_a_host, hosts);
    add_table_test(tests, refuses_and_names_the_cause, refusals);
    add_table_test(tests, chooses_by_tenant_and_sender, choices);
    add_table_test(tests, notices_take_the_smarthost_unless_they_have_a_way_of_their_own,
                   notice_zones);
    tcase_add_test(tests, an_entry_takes_the_zones_hosts_but_never_its_login);
}
