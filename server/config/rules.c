/* server/config/rules.c - checks that span several settings. */
#include <string.h>

#include "base/endpoint.h"
#include "proto/address.h"
#include "server/config/stages.h"

static bool is_on(const struct toml *table, const char *path)
{
    return node_is_on(node_at(table, path));
}

void rules_choose_store(struct toml *root, struct report *report)
{
    struct toml *queue = node_at(root, "queue");
    if (queue == NULL)
        queue = toml_put(root, SPAN("queue"), toml_new(TOML_TABLE, root->place));
    if (queue->type != TOML_TABLE || node_at(queue, "backend") != NULL)
        return;
    const struct toml *dbs = node_at(root, "dbs");
    const struct toml *path = node_at(queue, "path");
    bool mongodb = node_at(dbs, "mongo") != NULL || node_at(dbs, "sender") != NULL;
    if (mongodb && path != NULL) {
        report_warning(
            report, path,
            "not used, as dbs puts the queue in MongoDB; queue.backend chooses the store");
    } else if (!mongodb && path == NULL && dbs != NULL) {
        report_error(report, dbs,
                     "names no database, so ZoneMTA would keep its queue in a local MongoDB; set "
                     "queue.backend to \"mongodb\" to go on with that, or to \"embedded\"");
    }
    struct span backend = mongodb ? SPAN("mongodb") : SPAN("embedded");
    toml_put(queue, SPAN("backend"), toml_new_string(backend, root->place));
}

static bool listens_on_loopback(const struct toml *interface)
{
    return host_is_loopback(span_of(node_text(node_at(interface, "host"))));
}

/* The setting by which a proxy brings in clients from elsewhere, or NULL. */
static const struct toml *proxy_setting(const struct toml *interface)
{
    const struct toml *setting =
        node_at(interface, is_on(interface, "useProxy") ? "useProxy" : "useXClient");
    return node_is_on(setting) ? setting : NULL;
}

static void check_open_relay(const struct toml *interface, struct report *report)
{
    const char *host = node_text(node_at(interface, "host"));
    if (is_on(interface, "allowedNetworks"))
        return;
    if (!listens_on_loopback(interface))
        report_error(report, host != NULL ? node_at(interface, "host") : interface,
                     "listening on %s without authentication would make an open relay; list the "
                     "clients in allowedNetworks, or set host to \"127.0.0.1\"",
                     host != NULL ? host : "all addresses");
    else if (proxy_setting(interface) != NULL)
        report_error(report, proxy_setting(interface),
                     "a proxy without authentication would make an open relay; list its clients "
                     "in allowedNetworks");
}

static void check_trusted_peers(const struct toml *interface, struct report *report)
{
    static const char *const keys[] = { "useProxy", "useXClient", "useXForward" };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const struct toml *peers = node_at(interface, keys[i]);
        if (node_is_on(peers) && peers->type == TOML_BOOLEAN && !listens_on_loopback(interface))
            report_error(report, peers,
                         "any peer could claim any address; list the ones to trust instead");
    }
}

static bool lists(const struct toml *list, const char *word)
{
    for (const struct toml *item = toml_first(list); item != NULL; item = toml_next(item))
        if (span_is(item->text, word))
            return true;
    return false;
}

/* Any script may: that is known only once a receiver has loaded it. */
static bool may_handle_auth(const struct toml *plugin)
{
    static const char *const built_in[] = { "modules/zonemta-limiter",
                                            "modules/zonemta-delivery-counters",
                                            "modules/zonemta-loop-breaker" };
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (span_is(plugin->key, built_in[i]))
            return false;
    const struct toml *enabled = node_at(plugin, "enabled");
    return node_is_on(enabled) &&
           (enabled->type == TOML_BOOLEAN || lists(enabled, "receiver") || lists(enabled, "*")) &&
           (span_is(plugin->key, "core/http-auth") || !span_starts(plugin->key, "core/"));
}

/* /test-auth's default user and password are in every manual. */
static bool takes_published_login(const struct toml *root, const struct toml *interface)
{
    const struct toml *plugin = node_at(root, "plugins.core/http-auth");
    const char *url = node_text(node_at(plugin, "url"));
    return may_handle_auth(plugin) && !is_on(interface, "passwordFile") && url != NULL &&
           strstr(url, "/test-auth") != NULL &&
           span_equal(span_of(node_text(node_at(root, "api.pass"))), SPAN("test"));
}

static bool lets_strangers_log_in(const struct toml *interface)
{
    return (!listens_on_loopback(interface) || proxy_setting(interface) != NULL) &&
           (!is_on(interface, "allowedNetworks") || is_on(interface, "authOptional"));
}

static void check_authentication(const struct toml *root, const struct toml *interface,
                                 struct report *report)
{
    const struct toml *setting = node_at(interface, "authentication");
    if (lists(node_at(interface, "disabledCommands"), "AUTH"))
        return;
    if (!is_on(interface, "authMethods"))
        report_error(report, setting, "needs a mechanism in authMethods");
    if (takes_published_login(root, interface) && lets_strangers_log_in(interface))
        report_error(report, setting,
                     "core/http-auth asks /test-auth, so anyone could log in with the default "
                     "api.pass; set the plugin's url, or api.pass");
    if (!is_on(interface, "starttls") && !is_on(interface, "secure") &&
        !is_on(interface, "allowInsecureAuth") &&
        (!listens_on_loopback(interface) || is_on(interface, "useProxy")))
        report_error(report, setting,
                     "passwords would cross the network in the clear; set starttls or secure with "
                     "key and cert, or allowInsecureAuth");
}

static void check_http_auth(const struct toml *root, struct report *report)
{
    const struct toml *plugin = node_at(root, "plugins.core/http-auth");
    if (is_on(plugin, "enabled") && node_at(plugin, "url")->place.source == NULL)
        report_warning(report, node_at(plugin, "enabled"),
                       "has no url, so it asks the API's /test-auth, which knows only api.user");
}

static void check_interface_tls(struct toml *interface, struct report *report)
{
    struct toml *starttls = node_at(interface, "starttls");
    bool implicit_tls = is_on(interface, "secure") && !is_on(interface, "secured");
    bool has_key = is_on(interface, "key");
    bool has_cert = is_on(interface, "cert");
    if ((has_key && has_cert) || (!implicit_tls && !node_is_on(starttls)))
        return;
    if (has_key || has_cert) {
        report_error(report, node_at(interface, has_key ? "key" : "cert"), "needs %s beside it",
                     has_key ? "cert" : "key");
    } else if (implicit_tls) {
        report_error(report, node_at(interface, "secure"),
                     "needs key and cert, or secured = true if a proxy ends TLS");
    } else {
        report_warning(report, starttls, "turned off, as the interface has no key and cert");
        starttls->boolean = false;
    }
}

static void check_interface(const struct toml *root, struct toml *interface, struct report *report)
{
    const struct toml *enabled = node_at(interface, "enabled");
    if (!node_is_on(enabled)) {
        if (enabled->place.source == NULL)
            report_warning(report, interface, "does not listen, as it lacks enabled = true");
        return;
    }
    if (!is_on(interface, "port"))
        report_error(report, interface, "is enabled but has no port");
    check_interface_tls(interface, report);
    check_trusted_peers(interface, report);
    if (is_on(interface, "reports"))
        report_interface_check(interface, report);
    else if (is_on(interface, "authentication"))
        check_authentication(root, interface, report);
    else if (is_on(interface, "passwordFile"))
        report_error(report, node_at(interface, "passwordFile"),
                     "guards nothing without authentication = true");
    else
        check_open_relay(interface, report);
}

static void check_zone(const struct toml *root, struct toml *zone, struct report *report)
{
    if (is_on(zone, "disabled"))
        return;
    relays_check(zone, report);
    if (is_on(zone, "requireTLS") && is_on(zone, "ignoreTLS") && !is_on(zone, "secure"))
        report_error(report, node_at(zone, "requireTLS"), "contradicts ignoreTLS");
    pools_check(root, zone, report);
}

static void check_zone_runs(const struct toml *root, const struct toml *name, const char *otherwise,
                            struct report *report)
{
    if (node_text(name) == NULL)
        return;
    const struct toml *zone = toml_get(node_at(root, "zones"), name->text);
    if (zone == NULL || is_on(zone, "disabled")) {
        report_warning(report, name, "zone \"%s\" %s, so %s", name->text.ptr,
                       zone == NULL ? "does not exist" : "is disabled", otherwise);
    }
}

static void check_zones_run(const struct toml *root, struct report *report)
{
    const struct toml *sending = node_at(root, "queueServer.enabled");
    if (!node_is_on(sending)) {
        report_warning(report, sending, "no zone runs: mail is accepted and queued, but not sent");
        return;
    }
    check_zone_runs(root, node_at(root, "queue.defaultZone"),
                    "its mail waits for a node that runs it", report);
    static const char rerouted[] = "notices get their zone as other mail does";
    const struct toml *bounce = node_at(root, "plugins.core/email-bounce");
    if (!is_on(bounce, "enabled"))
        return;
    check_zone_runs(root, node_at(bounce, "sendingZone"), rerouted, report);
    const struct toml *entry = toml_first(node_at(bounce, "zoneConfig"));
    for (; entry != NULL; entry = toml_next(entry)) {
        if (!is_on(entry, "disabled"))
            check_zone_runs(root, node_at(entry, "sendingZone"), rerouted, report);
    }
}

static void check_dkim(const struct toml *root, struct report *report)
{
    const struct toml *plugin = node_at(root, "plugins.core/dkim");
    const struct toml *enabled = node_at(root, "dkim.enabled");
    const struct toml *algorithm = node_at(root, "dkim.hashAlgo");
    if (span_is(span_of(node_text(algorithm)), "sha1"))
        report_warning(report, algorithm,
                       "receivers take an rsa-sha1 signature for none; use sha256");
    if (!node_is_on(enabled)) {
        if (is_on(root, "dkim.required"))
            report_error(report, enabled, "contradicts dkim.required");
        else if (is_on(plugin, "enabled") || is_on(root, "dkim.keyFolder"))
            report_warning(report, enabled, "no mail is signed, although there are keys");
    } else if (is_on(plugin, "enabled") && !is_on(plugin, "path")) {
        report_error(report, node_at(plugin, "enabled"), "needs path, the file of the key");
    } else if (is_on(plugin, "enabled") && node_at(plugin, "domain") == NULL) {
        report_error(report, node_at(plugin, "enabled"),
                     "needs domain, the one to sign for, or \"\" for each sender's");
    }
}

/* Renames the entry as the queue spells its domain: in lower case and as A-labels. */
static void respell_domain(struct toml *entry, struct report *report)
{
    struct buf domain = { 0 };
    if (address_store_domain(entry->key, &domain)) {
        const struct toml *same = toml_get(entry->parent, buf_peek(&domain));
        if (same == NULL)
            toml_put(entry->parent, buf_peek(&domain), entry);
        else if (same != entry)
            report_error(report, entry, "the same domain as \"%s\"", same->key.ptr);
    } else {
        report_error(report, entry, "expected a domain, without wildcards");
    }
    buf_free(&domain);
}

static void check_full_name(const struct toml *name, struct report *report)
{
    const char *text = node_text(name);
    if (text != NULL && strpbrk(text, ".[") == NULL)
        report_warning(report, name,
                       "\"%s\" has no dot, and large providers refuse such a greeting; set the "
                       "full name that DNS has for this host",
                       text);
}

static void check_own_names(const struct toml *root, struct report *report)
{
    check_full_name(node_at(root, "hostname"), report);
    const struct toml *pool = toml_first(node_at(root, "pools"));
    for (; pool != NULL; pool = toml_next(pool))
        for (const struct toml *entry = toml_first(pool); entry != NULL; entry = toml_next(entry))
            if (entry->type == TOML_TABLE)
                check_full_name(node_at(entry, "name"), report);
}

void rules_apply(struct toml *root, struct report *report)
{
    check_own_names(root, report);
    struct toml *entry = toml_first(node_at(root, "smtpInterfaces"));
    for (; entry != NULL; entry = toml_next(entry))
        check_interface(root, entry, report);
    check_http_auth(root, report);
    for (entry = toml_first(node_at(root, "zones")); entry != NULL; entry = toml_next(entry))
        check_zone(root, entry, report);
    check_zones_run(root, report);
    check_dkim(root, report);
    entry = toml_first(node_at(root, "domainConfig"));
    for (struct toml *next; entry != NULL; entry = next) {
        next = toml_next(entry);
        respell_domain(entry, report);
    }
}

void event_settings_check(const struct toml *root, struct report *report)
{
    enum { SHORTEST_GOOD_SECRET = 16 };
    const struct toml *entry = toml_first(node_at(root, "webhooks"));
    for (; entry != NULL; entry = toml_next(entry))
        if (!node_is_on(node_at(entry, "url")) || !node_is_on(node_at(entry, "secret")))
            report_error(report, entry, "needs both url and secret");
        else if (span_of(node_text(node_at(entry, "secret"))).len < SHORTEST_GOOD_SECRET)
            report_warning(report, entry,
                           "has a secret of under %d bytes, which one signature may give away",
                           SHORTEST_GOOD_SECRET);
    const struct toml *remote = node_at(root, "log.remote");
    if (remote != NULL && remote->type == TOML_TABLE && remote->place.source != NULL &&
        !node_is_on(node_at(remote, "port")))
        report_warning(report, remote, "sends nothing, as it has no port");
    const struct toml *counters =
        node_at(root, "plugins.modules/zonemta-delivery-counters.enabled");
    if (node_is_on(counters) && !node_is_on(node_at(root, "dbs.redis")))
        report_warning(report, counters, "has no effect without dbs.redis");
}
