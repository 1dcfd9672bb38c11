/* Where settings come from, and where they go: files, includes, overrides, packing, printing. */
#include <unistd.h>

#include "base/clock.h"
#include "t/unit/config_fixture.h"

START_TEST(runs_with_no_file)
{
    const struct config *config = try_file(NULL);
    ck_assert_str_eq(load_warnings(), "");
    ck_assert_uint_eq(config->interface_count, 1);
    const struct interface_config *feeder = &config->interfaces[0];
    ck_assert_str_eq(feeder->name, "feeder");
    ck_assert_str_eq(feeder->host, "127.0.0.1");
    ck_assert_str_eq(feeder->hostname, config->hostname);
    ck_assert_int_eq(feeder->port, 2525);
    ck_assert_int_eq(feeder->max_size, 31457280);
    ck_assert_uint_eq(config->zone_count, 2);
    ck_assert_int_eq(config_zone(config, "default")->connections, 500);
    ck_assert_int_eq(config_zone(config, "bounces")->addresses.ignore_ipv6, TRISTATE_TRUE);
    ck_assert_int_eq(config->queue.backend, BACKEND_EMBEDDED);
    ck_assert_str_eq(config->queue.path, GODWIT_QUEUE_DIR);
    ck_assert_int_eq(config->headers.max_hops, 35);
    ck_assert(config->headers.enabled && config->bounce.enabled);
    int64_t total = 0;
    for (size_t i = 0; i < config->queue.defer_times_ms.count; i++)
        total += config->queue.defer_times_ms.items[i];
    ck_assert_uint_eq(config->queue.defer_times_ms.count, 29);
    ck_assert_int_eq(total, 5 * DAY_MS);
}
END_TEST

START_TEST(new_entries_inherit_nothing_from_built_in_ones)
{
    const struct config *config =
        load_text("smtpInterfaces.feeder.enabled = false\n"
                  "smtpInterfaces.b = { enabled = true, host = '::1', port = 26 }\n"
                  "zones.z.port = 27\nzones.a.port = 28\nzones.default.port = 29\n");
    ck_assert_uint_eq(config->interface_count, 1);
    ck_assert_int_eq(config->interfaces[0].processes, 1);
    ck_assert_int_eq(config->interfaces[0].max_size, 0);
    ck_assert_int_eq(config->interfaces[0].max_recipients, 50000);
    ck_assert_int_eq(config->zones[0].connections, 500);
    ck_assert_int_eq(config->zones[0].port, 29);
    ck_assert_str_eq(config->zones[2].name, "z");
    ck_assert_int_eq(config->zones[2].connections, 500);
    ck_assert_int_eq(config->zones[2].addresses.ignore_ipv6, TRISTATE_UNSET);
}
END_TEST

START_TEST(later_sources_win)
{
    write_file("chosen.toml", "name = 'file'\nident = 'file'\nuser = 'file'\n");
    setenv("NODE_CONFIG_PATH", "chosen.toml", 1);
    setenv("APPCONF_ident", "variable", 1);
    setenv("appconf_user", "variable", 1);
    setenv("appconf_queue_instanceId", "007", 1);
    add_override("user=a=b");
    const struct config *config = load_text("group = 'unread'");
    assert_has(load_warnings(), "main.toml is not read: NODE_CONFIG_PATH names chosen.toml");
    ck_assert_ptr_null(config->group);
    ck_assert_str_eq(config->name, "file");
    ck_assert_str_eq(config->ident, "variable");
    ck_assert_str_eq(config->user, "a=b");
    ck_assert_str_eq(config->queue.instance_id, "007");
}
END_TEST

START_TEST(overrides_take_the_type_of_their_setting)
{
    add_override("zones.x.disabled=false");
    add_override("zones.x.senderDomains=a.test, b.test");
    add_override("zones.x.auth=false");
    add_override("zones.bounces.disabled=Yes");
    add_override("queue.deferTimes=1500,2m");
    add_override("plugins.core/delivery-loop=false");
    add_override("plugins.core/email-bounce.enabled=0");
    add_override("domainConfig.mail.example.test.maxConnections=7");
    add_override("domainConfig.\"b.test\".dnsOptions.ignoreIPv6=true");
    const struct config *config =
        load_text("[zones.x]\nsenderDomains = ['c.test']\nauth.user = 'u'");
    ck_assert_str_eq(load_warnings(), "");
    const struct zone_config *zone = config_zone(config, "x");
    ck_assert_uint_eq(zone->sender_domains.count, 2);
    ck_assert(text_list_has(&zone->sender_domains, SPAN("B.test")));
    ck_assert_ptr_null(zone->relay.login.user);
    ck_assert_ptr_null(config_zone(config, "bounces"));
    ck_assert_int_eq(config->queue.defer_times_ms.items[0], 1500);
    ck_assert_int_eq(config->queue.defer_times_ms.items[1], 120000);
    ck_assert_int_eq(config->headers.max_hops, 0);
    ck_assert(!config->bounce.enabled);
    ck_assert_int_eq(config_domain(config, "mail.example.test")->max_connections, 7);
    ck_assert_int_eq(config_domain(config, "b.test")->addresses.ignore_ipv6, TRISTATE_TRUE);
}
END_TEST

START_TEST(a_bad_override_names_its_source)
{
    setenv("APPCONF_zones_default_port", "25x", 1);
    add_override("dns.caching=maybe");
    ck_assert_ptr_null(try_file(NULL));
    assert_has(load_errors(), "APPCONF_zones_default_port: zones.default.port: expected a whole");
    assert_has(load_errors(), "command line: dns.caching: expected true or false");
}
END_TEST

START_TEST(includes_nest_and_follow_the_environment)
{
    setenv("NODE_ENV", "Pro/duction", 1);
    write_file("c[1]/main.toml", "[zones]\n#@INCLUDE \"zone-*.toml\"\n# @include \"none/*\"\n"
                                 "[queue]\n  # @include \"queue-{ENV}.toml\" why\n"
                                 "[dns.nameservers]\n# @include \"servers.json\"\n");
    write_file("c[1]/zone-b.toml", "[b]\n# @include \"../relay.toml\"\n");
    write_file("c[1]/zone-a.toml", "[a]\n# @include \"../relay.toml\"\n");
    write_file("relay.toml", "host = 'relay.test'");
    write_file("c[1]/queue-production.toml", "gfs = 'live'");
    write_file("c[1]/servers.json", "[\"127.0.0.1:53\"]");
    const struct config *config = try_file("c[1]/main.toml");
    ck_assert_str_eq(load_errors(), "");
    ck_assert_str_eq(load_warnings(), "");
    ck_assert_str_eq(config->zones[2].name, "a");
    ck_assert_str_eq(config->zones[3].host, "relay.test");
    ck_assert_str_eq(config->queue.gfs, "live");
    ck_assert_str_eq(config->nameservers.items[0], "127.0.0.1:53");
}
END_TEST

START_TEST(patterns_reach_any_depth_and_take_alternatives)
{
    write_file("{x,y}/main.toml", "[zones]\n# @include \"z/**/*.{toml,json,tom?,yaml}\"\n"
                                  "[queue]\n# @include \"q/**\"\n");
    write_file("{x,y}/z/b.toml", "[b]");
    write_file("{x,y}/z/a.json", "{ \"a\": {} }");
    write_file("{x,y}/z/c[1]/ignored.txt", "?");
    write_file("{x,y}/z/c[1]/deep/c.toml", "[c]");
    write_file("{x,y}/q/gfs.toml", "gfs = 'found'");
    ck_assert_int_eq(symlink(".", "{x,y}/z/circle"), 0);
    const struct config *config = try_file("{x,y}/main.toml");
    ck_assert_str_eq(load_errors(), "");
    ck_assert_str_eq(load_warnings(), "");
    ck_assert_uint_eq(config->zone_count, 5);
    ck_assert_str_eq(config->zones[2].name, "a");
    ck_assert_str_eq(config->zones[4].name, "c");
    ck_assert_str_eq(config->queue.gfs, "found");
}
END_TEST

START_TEST(an_include_replaces_whole_and_says_so)
{
    write_file("development.toml", "\n[a]\nport = 26");
    const struct config *config =
        load_text("[zones]\n# @include \"{env}.toml\"\n[zones.a]\nhost = 'a.test'\n");
    ck_assert_ptr_null(config_zone(config, "a")->host);
    ck_assert_int_eq(config_zone(config, "a")->port, 26);
    assert_has(load_warnings(),
               "main.toml:3: zones.a: replaced whole by the included development.toml:2");
}
END_TEST

START_TEST(only_a_whole_comment_line_includes)
{
    load_text(
        "name = 'x' # @include \"a\"\n[smtpInterfaces.feeder]\nkey = '''\n# @include \"b\"\n'''\n"
        "## @include \"c\"\n# @include 'd'\n");
    assert_has(load_warnings(), "main.toml:7: @include is ignored");
}
END_TEST

static const struct {
    const char *name, *text, *error;
} bad_includes[] = {
    { "a.toml", NULL, "main.toml:2: cannot read a.toml: No such file" },
    { ".", NULL, "cannot read .: Is a directory" },
    { "a.js", "module.exports = {};", "cannot read a.js: godwit runs no JavaScript" },
    { "a.toml", "# @include \"./main.toml\"",
      "a.toml:1: cannot read ./main.toml: the includes form a cycle" },
    { "a.toml", "\n\nuser = nobody", "a.toml:3: not a number" },
    { "a.toml", "\nuser = 1", "a.toml:2: user: expected text" },
    { "a.json", "[1]", "main.toml:2: cannot include a.json: an array must be alone" },
    { "a.json", "{\n\"user\": 1,}", "a.json:2: not JSON at column 11: remove the comma" },
    { "a.json", "// Mine.\n{}", "no comments" },
    { "a.json", "\n", "the file is empty" },
    { "a.json", "{\"ident\": \"a\\\":b\",\n\"dns\": {\n\n\"caching\": 1}}",
      "a.json:4: dns.caching: " },
};

START_TEST(a_bad_include_is_named)
{
    if (bad_includes[_i].text != NULL)
        write_file(bad_includes[_i].name, bad_includes[_i].text);
    char *text = xasprintf("name = 'x'\n# @include \"%s\"\n", bad_includes[_i].name);
    ck_assert_ptr_null(try_text(text));
    assert_has(load_errors(), bad_includes[_i].error);
    free(text);
}
END_TEST

START_TEST(reads_json)
{
    write_file("a.JSON", "\xef\xbb\xbf{\r\n\"user\": null, \"dns\": {\"cacheTTL\": 1.5}}");
    const struct config *config = try_file("a.JSON");
    ck_assert_str_eq(load_errors(), "");
    ck_assert_ptr_null(config->user);
    ck_assert_int_eq(config->dns_cache_ttl_ms, 1500);
    write_file("a.json", "[]");
    ck_assert_ptr_null(try_file("a.json"));
    assert_has(load_errors(), "expected a table of settings");
}
END_TEST

static const char varied[] = "dbs.sender = 'mongodb://u:hunter2@db.test/q'\n"
                             "dns.cacheTTL = '250ms'\n"
                             "smtpInterfaces.feeder.starttls = true\n"
                             "domainConfig.'A.test'.maxConnections = 9\n"
                             "pools.a = [{ address = '192.0.2.1', ratio = 0.5 }]\n"
                             "[zones.a]\nhost = 'a.test'\nauth = { user = 'u', pass = 'hunter2' }\n"
                             "routingHeaders = { x-a = 'b' }\n";

static struct config *as_seen_by(const struct config *config, enum config_reader role,
                                 const char *entry)
{
    struct buf packed = { 0 };
    config_pack(config, role, entry, &packed);
    struct config *copy = config_unpack(buf_peek(&packed));
    ck_assert_ptr_nonnull(copy);
    buf_free(&packed);
    return copy;
}

START_TEST(packing_keeps_what_the_role_needs_and_no_more)
{
    const struct config *config = load_text(varied);
    struct config *store = as_seen_by(config, FOR_STORE, NULL);
    struct config *sender = as_seen_by(config, FOR_SENDER, "a");
    struct config *queue = as_seen_by(config, FOR_QUEUE, NULL);
    ck_assert_str_eq(store->queue.mongo_uri, "mongodb://u:hunter2@db.test/q");
    ck_assert_uint_eq(store->routable_zone_count, 0);
    ck_assert_str_eq(config_zone(sender, "a")->relay.login.pass, "hunter2");
    ck_assert_uint_eq(sender->zone_count, 1);
    ck_assert_int_eq(sender->dns_cache_ttl_ms, 250);
    ck_assert_ptr_null(sender->queue.mongo_uri);
    ck_assert_ptr_null(queue->queue.mongo_uri);
    ck_assert_ptr_null(config_zone(queue, "a")->relay.login.pass);
    ck_assert_uint_eq(strlen(queue->queue.database_digest), 32);
    config_free(&store);
    config_free(&sender);
    config_free(&queue);
}
END_TEST

START_TEST(unpacking_survives_damage)
{
    struct buf packed = { 0 };
    config_pack(load_text(varied), FOR_QUEUE, NULL, &packed);
    struct span whole = buf_peek(&packed);
    uint64_t seed = 1;
    for (int round = 0; round < 100; round++) {
        size_t at = seeded_below(&seed, (uint32_t)whole.len);
        ck_assert_ptr_null(config_unpack(span_head(whole, at)));
        char *damaged = span_dup(whole);
        damaged[at] = (char)seeded_below(&seed, 8);
        struct config *copy = config_unpack((struct span){ damaged, whole.len });
        ck_assert(copy == NULL || (copy->hostname != NULL && copy->queue.default_zone != NULL));
        config_free(&copy);
        free(damaged);
    }
    buf_free(&packed);
}
END_TEST

static const struct {
    const char *text, *shown;
} secrets[] = {
    { "zones.a = { host = 'a', auth = { user = 'u', pass = 'hunter2' } }", "\"user\": \"u\"" },
    { "api.pass = 'hunter2'", "\"pass\": \"***\"" },
    { "dbs.mongo = 'mongodb://u:hunter2@a,b/q?w=1'", "mongodb://u:***@a,b/q?w=1" },
    { "dbs.sender = 'mongodb://u:a@/hunter2@a/q'", "mongodb://u:***@a/q" },
    { "dbs.mongo = 'mongodb://a/?tlsCertificateKeyFilePassword=hunter2&w=1'", "Password=***&w=1" },
    { "dbs.mongo = 'mongodb://a/?password=b@hunter2'", "mongodb://***" },
    { "dbs.mongo = 'mongodb://a/?authMechanismProperties=A:hunter2'", "Properties=***" },
    { "dbs = { sender = 'q', redis = 'redis://:hunter2@a/2' }", "\"password\": \"***\"" },
    { "dbs = { sender = 'q', redis = { password = 'hunter2', tls.key = 'hunter2' } }",
      "\"tls\": {}" },
    { "plugins.'core/http-auth'.url = 'http://hunter2@a/?token=hunter2'",
      "http://***@a/?token=***" },
    { "plugins.'core/srs'.secret = 'hunter2'", "\"secret\": \"***\"" },
    { "plugins.mine.apiToken = 'hunter2'", "\"apiToken\": \"***\"" },
    { "zones.a.auth.password = 'hunter2'", "\"auth\": {}" },
    { "smtpInterfaces.feeder.key = \"-----BEGIN\\nhunter2\"", "\"key\": \"***\"" },
    { "smtpInterfaces.feeder.key = '/etc/key.pem'", "\"key\": \"/etc/key.pem\"" },
    { "smtpInterfaces.feeder.ca = \"-----BEGIN PRIVATE KEY-----\\nhunter2\"", "\"***\"" },
    { "smtpInterfaces.feeder.sniOptions.a.key = \"-----BEGIN\\nhunter2\"", "\"key\": \"***\"" },
};

START_TEST(printing_masks_secrets)
{
    struct buf out = { 0 };
    config_print(load_text(secrets[_i].text), &out);
    ck_assert_ptr_null(strstr(buf_text(&out), "hunter2"));
    ck_assert_ptr_null(strstr(load_warnings(), "hunter2"));
    assert_has(buf_text(&out), secrets[_i].shown);
    buf_free(&out);
}
END_TEST

static const char *const misspelled_secrets[] = {
    "zones.a.auth.pass = 31337",
    "zones.a.auth.pass = a31337",
    "zones.a.auth = 'u:31337'",
    "dbs.mongo = 'u:31337@host'",
    "smtpInterfaces.feeder.key = '-----BEGIN 31337'",
};

START_TEST(errors_quote_no_secret)
{
    ck_assert_ptr_null(try_text(misspelled_secrets[_i]));
    ck_assert_ptr_null(strstr(load_errors(), "31337"));
}
END_TEST

void add_tests(TCase *tests)
{
    add_config_fixture(tests);
    tcase_add_test(tests, runs_with_no_file);
    tcase_add_test(tests, new_entries_inherit_nothing_from_built_in_ones);
    tcase_add_test(tests, later_sources_win);
    tcase_add_test(tests, overrides_take_the_type_of_their_setting);
    tcase_add_test(tests, a_bad_override_names_its_source);
    tcase_add_test(tests, includes_nest_and_follow_the_environment);
    tcase_add_test(tests, patterns_reach_any_depth_and_take_alternatives);
    tcase_add_test(tests, an_include_replaces_whole_and_says_so);
    tcase_add_test(tests, only_a_whole_comment_line_includes);
    add_table_test(tests, a_bad_include_is_named, bad_includes);
    tcase_add_test(tests, reads_json);
    tcase_add_test(tests, packing_keeps_what_the_role_needs_and_no_more);
    tcase_add_test(tests, unpacking_survives_damage);
    add_table_test(tests, printing_masks_secrets, secrets);
    add_table_test(tests, errors_quote_no_secret, misspelled_secrets);
}
