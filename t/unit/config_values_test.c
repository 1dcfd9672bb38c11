/* What values mean, and which are refused or warned of. */
#include "base/clock.h"
#include "t/unit/config_fixture.h"

#define FEEDER "[smtpInterfaces.feeder]\n"
#define ZONE "[zones.default]\n"

struct complaint {
    const char *text, *message;
};

static const struct complaint refusals[] = {
    { FEEDER "port = '25'", "main.toml:2: smtpInterfaces.feeder.port: expected a whole number, "
                            "from 1 to 65535, found the text \"25\"\n" },
    { FEEDER "port = 65536", "found 65536" },
    { FEEDER "port = 25.5", "found 25.5" },
    { FEEDER "maxSize = -1", "maxSize: expected a number of bytes" },
    { FEEDER "maxSize = nan", "maxSize: expected" },
    { FEEDER "maxSize = '1,5MB'", "maxSize: expected" },
    { FEEDER "maxSize = '0.1B'", "maxSize: expected" },
    { FEEDER "maxSize = '99999999999TB'", "maxSize: expected" },
    { FEEDER "maxHeaderSize = '5MB'", "to 4194304 bytes" },
    { FEEDER "maxRecipients = 50001", "to 50000" },
    { FEEDER "secure = 'yes'", "expected true or false" },
    { FEEDER "banner = \"a\\r\\n250 b\"", "one line" },
    { FEEDER "banner = \"a\\u0000b\"", "without NUL" },
    { FEEDER "allowedNetworks = [\n'::1',\n'10.0.0.0/33']",
      "main.toml:4: smtpInterfaces.feeder.allowedNetworks" },
    { FEEDER "host = '0.0.0.0'",
      "main.toml:2: smtpInterfaces.feeder.host: listening on 0.0.0.0 without "
      "authentication would make an open relay" },
    { FEEDER "host = 'mail.test'\nallowedNetworks = []", "allowedNetworks" },
    { FEEDER "host = false", "listening on all addresses" },
    { FEEDER "secure = true", "secure: needs key and cert" },
    { FEEDER "starttls = true\nkey = 'k.pem'", "key: needs cert" },
    { FEEDER "useProxy = ['127.0.0.1']", "useProxy: a proxy without authentication" },
    { FEEDER "authMethods = ['CRAM-MD5']", "authMethods: expected one of" },
    { "smtpInterfaces.b = { enabled = true, host = '::1' }",
      "smtpInterfaces.b: is enabled but has no port" },
    { "smtpInterfaces.b = { enabled = true, port = 26 }", "listening on all addresses" },
    { "plugins.'core/srs' = { enabled = 'sender', rewriteDomain = 'a.test' }",
      "plugins.\"core/srs\".enabled: needs secret" },
    { "plugins.'core/email-bounce'.enabled = 'false'", "expected one of" },
    { "plugins.'core/email-bounce'.mailerDaemon.address = 'nobody'", "expected an address" },
    { ZONE "host = 'relay.test:smtp'", "HOST:PORT" },
    { ZONE "connections = 0", "from 1" },
    { ZONE "auth.user = 'u'", "auth: needs both user and pass" },
    { ZONE "authMethod = 'NTLM'", "expected one of PLAIN|LOGIN|CRAM-MD5" },
    { ZONE "requireTLS = true\nignoreTLS = true", "contradicts" },
    { ZONE "senderDomains = '*.test'", "without wildcards" },
    { ZONE "originAddresses = '10.0.0.0/33'", "expected an IP address" },
    { ZONE "routingHeaders.'x:' = 'a'", "without its colon" },
    { ZONE "routingHeaders.x = 1", "routingHeaders.x: expected text" },
    { ZONE "auth = { user = 'u', pass = 'p' }", "would go to any MX host" },
    { ZONE "pool = 'nowhere'", "there is no pool \"nowhere\"" },
    { ZONE "interface = 'nowhere0'", "no network interface of that name" },
    { ZONE "throttling = 'fast'", "expected a rate" },
    { ZONE "throttling = 5", "throttling: expected text" },
    { "zones.\"a\\nb\".port = 25", "zones.\"a?b\": a name is one line" },
    { "zones = 1", "zones: expected a table" },
    { "plugins.'core/dkim'.enabled = 'sender'", "needs path" },
    { "plugins.'core/dkim' = { enabled = true, path = 'k' }", "needs domain" },
    { "plugins.'core/dkim'.selector = 's; l=0'", "expected a selector" },
    { "plugins.'core/dkim'.domain = 'a b'", "expected a domain" },
    { "dkim.oversign = ['a;b']", "expected the name of a header" },
    { "dkim = { enabled = false, required = true }", "contradicts dkim.required" },
    { "dkim = false", "dkim: expected a table" },
    { "shutdownTimeout = '5 fortnights'", "a duration such as" },
    { "queue.deferTimes = [1, 0]", "at least 1 ms" },
    { "queue.instanceId = 'no'", "marks unowned deliveries" },
    { "queue.collection = ''", "not empty" },
    { "queue.backend = 'redis'", "expected one of" },
    { "hostname = 'two words'", "expected a host name" },
    { "dns.nameservers = ['dns.test']", "expected an IP address" },
    { "nameservers = ['127.0.0.1:0']", "expected an IP address" },
    { "dbs.mongo = 'localhost'", "mongodb://" },
    { "[dbs]\nredis = 'redis://localhost'", "main.toml:1: dbs: names no database" },
    { "pools.a = ['nowhere']", "expected an IP address" },
    { "pools.a = [{ address = '::1', ratio = 2 }]",
      "pools.a.ratio: expected a number from 0 to 1" },
    { "[domainConfig.'A.test']\n[domainConfig.'a.test']", "the same domain" },
    { "[domainConfig.'*.test']", "without wildcards" },
};

START_TEST(refuses_with_place_key_and_cause)
{
    ck_assert_msg(try_text(refusals[_i].text) == NULL, "accepted: %s", refusals[_i].text);
    assert_has(load_errors(), refusals[_i].message);
    ck_assert_str_eq(strchr(load_errors(), '\n'), "\n");
}
END_TEST

static const struct complaint warnings[] = {
    { FEEDER "maxsize = 1",
      "main.toml:2: smtpInterfaces.feeder.maxsize: unknown key; did you mean \"maxSize\"?" },
    { ZONE "prot = 1", "did you mean \"port\"?" },
    { "[smtpInterface.a]\nport = 1", "did you mean \"smtpInterfaces\"?" },
    { "xyzzy = 1", "xyzzy: unknown key\n" },
    { "[domainConfig.gmail.com]", "as in \"gmail.com\"" },
    { "plugins.'core/delivery-loop'.maxhop = 1", "did you mean \"maxHops\"?" },
    { "plugins.'core/email-bounces' = false", "did you mean \"core/email-bounce\"?" },
    { "smtpInterfaces.b.port = 26", "lacks enabled = true" },
    { FEEDER "starttls = true", "starttls: turned off" },
    { "dns.blockDomains = ['a.test']", "dns.blockDomains: has no effect in this version" },
    { "dkim = { enabled = false, keyFolder = 'k' }", "no mail is signed" },
    { "queue.defaultZone = 'gone'", "zone \"gone\" does not exist, so its mail waits" },
    { "zones.bounces.disabled = true",
      "sendingZone: zone \"bounces\" is disabled, so notices get their zone" },
    { "queueServer.enabled = false", "not sent" },
    { "queue.path = '/q'\ndbs.sender = 'q'", "queue.path: not used" },
};

START_TEST(warns_once)
{
    load_text(warnings[_i].text);
    assert_has(load_warnings(), warnings[_i].message);
    ck_assert_str_eq(strchr(load_warnings(), '\n'), "\n");
}
END_TEST

static const char *const harmless[] = {
    FEEDER "authentication = false\nuseProxy = []\nsecure = true\nsecured = true",
    FEEDER "host = '::'\nallowedNetworks = '2001:db8::/32'",
    FEEDER "host = 'localhost'",
    FEEDER "enabled = false\nhost = '::'\nauthentication = true\nlogger = true",
    "zones.a = { disabled = true, throttling = '1/s' }",
    "mtaSts.enabled = false\nlog.remote = false\nlog.gelf.options.graylogPort = 1",
    "pools.default = ['0.0.0.0', '::']",
    "plugins.mine = { enabled = false, anything = 1, ordering = -1 }",
    "plugins.'core/dkim' = { enabled = [], selector = 's' }",
    "dns.nameservers = ['::1', '[::1]:53', '127.0.0.1', '127.0.0.1:5353']",
};

START_TEST(is_silent_where_nothing_is_lost)
{
    load_text(harmless[_i]);
    ck_assert_str_eq(load_warnings(), "");
}
END_TEST

START_TEST(reads_units)
{
    const struct config *config = load_text(
        "shutdownTimeout = '1h 30m'\nqueue.maxQueueTime = 2.5e3\nqueue.minFree = '1.5 GiB'\n"
        "dns.cacheTTL = 7\nzones.default.connectionCache.ttl = '1001ms'\n" FEEDER
        "maxSize = '30mb'");
    ck_assert_int_eq(config->shutdown_timeout_ms, 90 * MINUTE_MS);
    ck_assert_int_eq(config->queue.max_queue_time_ms, 2500);
    ck_assert_int_eq(config->queue.min_free, 1610612736);
    ck_assert_int_eq(config->dns_cache_ttl_ms, 7000);
    ck_assert_int_eq(config->zones[0].cache_ttl_ms, 1001);
    ck_assert_int_eq(config->interfaces[0].max_size, 31457280);
}
END_TEST

START_TEST(falls_back_where_a_value_is_unset)
{
    const struct config *config = load_text(
        "hostname = 'me.test'\nlog.level = 'Silly'\nnameservers = '::1'\ndns.nameservers = false\n"
        "zones.bounces.logLevel = 'warn'\n" ZONE "connectionCache = { ttl = 0, reuseCount = 0 }\n"
        "authMethod = 'login'\n" FEEDER
        "maxRecipients = 0\nmaxClients = false\nhostname = ''\nstarttls = true");
    ck_assert_str_eq(config->nameservers.items[0], "::1");
    ck_assert_int_eq(config->zones[0].log_level, LEVEL_DEBUG);
    ck_assert_int_eq(config->zones[1].log_level, LEVEL_WARN);
    ck_assert_int_eq(config->zones[0].cache_ttl_ms, 5000);
    ck_assert_int_eq(config->zones[0].cache_reuse_count, 100);
    ck_assert_str_eq(config->zones[0].relay.login.method, "LOGIN");
    ck_assert_int_eq(config->interfaces[0].max_recipients, 50000);
    ck_assert_int_eq(config->interfaces[0].max_clients, 10000);
    ck_assert_str_eq(config->interfaces[0].hostname, "me.test");
    ck_assert(!config->interfaces[0].starttls);
}
END_TEST

#define LOCAL_MONGO "mongodb://127.0.0.1:27017/zone-mta"

static const struct {
    const char *text, *uri, *database; /* No URI for the embedded store. */
} stores[] = {
    { "", NULL, NULL },
    { "queue.path = '/q'\ndbs.redis = 'redis://a'", NULL, NULL },
    { "queue.backend = 'embedded'\ndbs.sender = 'q'", NULL, NULL },
    { "queue.backend = 'mongodb'", LOCAL_MONGO, "zone-mta" },
    { "dbs.sender = 'q'", LOCAL_MONGO, "q" },
    { "dbs.mongo = 'mongodb://a/b'", "mongodb://a/b", "zone-mta" },
    { "dbs = { mongo = 'mongodb://a/b', sender = '' }", "mongodb://a/b", NULL },
    { "dbs = { mongo = 'mongodb://a/b', sender = 'mongodb://c/d' }", "mongodb://c/d", NULL },
};

START_TEST(chooses_the_store)
{
    const struct queue_config *queue = &load_text(stores[_i].text)->queue;
    ck_assert_int_eq(queue->backend, stores[_i].uri != NULL ? BACKEND_MONGODB : BACKEND_EMBEDDED);
    if (stores[_i].uri != NULL) {
        ck_assert_str_eq(queue->mongo_uri, stores[_i].uri);
        ck_assert_pstr_eq(queue->mongo_database, stores[_i].database);
    }
}
END_TEST

START_TEST(finds_each_domain_over_the_default)
{
    struct buf text = { 0 };
    buf_append_text(&text, "[domainConfig]\ndefault.dnsOptions.preferIPv6 = true\n"
                           "defaults.maxConnections = 2000\n'B\xc3\xbc"
                           "cher.test'.maxConnections = 3000\n"
                           "'plain.test' = {}\n");
    for (int i = 300; i > 0; i--)
        buf_printf(&text, "'D%d.test'.maxConnections = %d\n", i, i);
    const struct config *config = load_text(buf_text(&text));
    for (int i = 1; i <= 300; i++) {
        buf_clear(&text);
        buf_printf(&text, "d%d.TEST", i);
        ck_assert_int_eq(config_domain(config, buf_text(&text))->max_connections, i);
    }
    ck_assert_int_eq(config_domain(config, "d1.test")->addresses.prefer_ipv6, TRISTATE_TRUE);
    ck_assert_int_eq(config_domain(config, "plain.test")->max_connections, 2000);
    ck_assert_int_eq(config_domain(config, "other.test")->max_connections, 2000);
    ck_assert_int_eq(config_domain(config, "xn--bcher-kva.test")->max_connections, 3000);
    ck_assert_int_eq(config_domain(config, "b\xc3\xbc"
                                           "cher.test")
                         ->max_connections,
                     3000);
    buf_free(&text);
}
END_TEST

START_TEST(lays_a_zones_notice_over_the_common_one)
{
    const struct bounce_config *bounce =
        &load_text("[plugins.'core/email-bounce']\nmailerDaemon.name = 'Post'\n"
                   "zoneConfig.off = { disabled = true, sendingZone = 'gone' }\n"
                   "zoneConfig.on.sendingZone = 'default'\n")
             ->bounce;
    ck_assert_uint_eq(bounce->zone_count, 1);
    ck_assert_str_eq(bounce->zones[0].for_zone, "on");
    ck_assert_str_eq(bounce->zones[0].daemon_name, "Post");
    ck_assert_str_eq(bounce->zones[0].sending_zone, "default");
    ck_assert_str_eq(bounce->notice.sending_zone, "bounces");
}
END_TEST

START_TEST(resolves_pools_and_rates_and_packs_them)
{
    struct buf packed = { 0 };
    config_pack(
        load_text("pools.a = ['192.0.2.1', { address = '::2', name = 'b.test', ratio = 0.25 }]\n"
                  "domainConfig.'a.test'.disabledAddresses = '192.0.2.1'\n"
                  "[zones]\nnamed = { pool = 'a', interface = 'lo', poolHash = 'from' }\n"
                  "inline = { pool.address = '192.0.2.3', throttling = '9 mails/ Min' }"),
        FOR_QUEUE, NULL, &packed);
    ck_assert_str_eq(load_warnings(), "");
    struct config *config = config_unpack(buf_peek(&packed));
    const struct zone_config *zone = config_zone(config, "named");
    ck_assert_uint_ge(zone->pool_count, 3);
    ck_assert_str_eq(zone->pool[0].address, "192.0.2.1");
    ck_assert_str_eq(zone->pool[1].name, "b.test");
    ck_assert(zone->pool[0].ratio == 0 && zone->pool[1].ratio == 0.25 && zone->pool_hash_from);
    ck_assert_str_eq(zone->pool[2].address, "127.0.0.1");
    zone = config_zone(config, "inline");
    ck_assert_uint_eq(zone->pool_count, 1);
    ck_assert_str_eq(zone->pool[0].address, "192.0.2.3");
    ck_assert(zone->throttle_count == 9 && zone->throttle_period_ms == MINUTE_MS);
    ck_assert_uint_eq(config_zone(config, "default")->pool_count, 0);
    ck_assert_uint_eq(config_domain(config, "a.test")->disabled_addresses.count, 1);
    config_free(&config);
    buf_free(&packed);
}
END_TEST

START_TEST(a_node_that_only_accepts_still_routes)
{
    const struct config *config = load_text("queueServer.enabled = false\nzones.a.port = 26");
    ck_assert_uint_eq(config->zone_count, 0);
    ck_assert_ptr_null(config_zone(config, "a"));
    ck_assert_uint_eq(config->routable_zone_count, 3);
    ck_assert_str_eq(config->zones[2].name, "a");
}
END_TEST

START_TEST(reports_many_errors_but_not_without_end)
{
    struct buf text = { 0 };
    for (int i = 0; i < 60; i++)
        buf_printf(&text, "zones.z%d.port = 0\n", i);
    ck_assert_ptr_null(try_text(buf_text(&text)));
    assert_has(load_errors(), "main.toml:50: zones.z49.port");
    assert_has(load_errors(), "further errors are not shown\n");
    ck_assert_ptr_null(strstr(load_errors(), "z50"));
    buf_free(&text);
}
END_TEST

void add_tests(TCase *tests)
{
    add_config_fixture(tests);
    add_table_test(tests, refuses_with_place_key_and_cause, refusals);
    add_table_test(tests, warns_once, warnings);
    add_table_test(tests, is_silent_where_nothing_is_lost, harmless);
    tcase_add_test(tests, reads_units);
    tcase_add_test(tests, falls_back_where_a_value_is_unset);
    add_table_test(tests, chooses_the_store, stores);
    tcase_add_test(tests, finds_each_domain_over_the_default);
    tcase_add_test(tests, lays_a_zones_notice_over_the_common_one);
    tcase_add_test(tests, resolves_pools_and_rates_and_packs_them);
    tcase_add_test(tests, a_node_that_only_accepts_still_routes);
    tcase_add_test(tests, reports_many_errors_but_not_without_end);
}
