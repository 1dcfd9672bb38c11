#include "server/config/relays.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/endpoint.h"
#include "proto/address.h"
#include "proto/url.h"
#include "server/config/formats.h"
#include "server/config/stages.h"

#define NULL_SENDER "<>"

bool relay_host_parse(const char *text, struct span *name, uint16_t *port)
{
    struct span rest = span_trim(span_of(text));
    struct endpoint address;
    *name = rest;
    *port = 0;
    if (endpoint_parse(rest, 0, &address))
        return true;
    bool in_brackets = span_starts(rest, "[");
    if (in_brackets && !span_has_any(rest, "]"))
        return false;
    if (in_brackets) {
        rest = span_skip(rest, span_starts(rest, "[IPv6:") ? strlen("[IPv6:") : 1);
        *name = span_cut(&rest, ']');
    }
    bool has_port = span_has_any(rest, ":");
    struct span before_port = span_cut(&rest, ':');
    if (!in_brackets)
        *name = before_port;
    uint64_t number = 0;
    if (name->len == 0 || (in_brackets && before_port.len > 0) ||
        (has_port && (!span_to_u64(rest, &number) || number < 1 || number > UINT16_MAX)))
        return false;
    *port = (uint16_t)number;
    return true;
}

const char *check_relay_host(const char *text)
{
    struct span name;
    uint16_t port;
    bool valid = relay_host_parse(text, &name, &port);
    char *host = span_dup(name);
    valid = valid && check_host(host) == NULL;
    free(host);
    return valid ? NULL : "a host name or an IP address, as HOST or HOST:PORT";
}

const char *check_token_url(const char *text)
{
    bool valid = span_starts(span_of(text), "https://") && strpbrk(text, " @") == NULL;
    return valid ? NULL : "a URL that starts with https://, without a login";
}

/* The file's content, pasted here, would be printed with the settings. */
const char *check_key_file(const char *text)
{
    return strchr(text, '{') == NULL ? NULL : "the path of a file";
}

/* Appends "LOCAL@DOMAIN", or "@DOMAIN" for a whole domain, with the domain as the queue has it. */
static bool spell_sender(struct span text, struct buf *out)
{
    const char *at_sign = memrchr(text.ptr, '@', text.len);
    size_t local_length = at_sign != NULL ? (size_t)(at_sign - text.ptr) : 0;
    struct span domain = span_skip(text, local_length + (at_sign != NULL));
    if (domain.len > 0 && domain.ptr[domain.len - 1] == '.')
        domain.len--;
    for (size_t i = 0; i < local_length; i++)
        buf_append_byte(out, (char)tolower((unsigned char)text.ptr[i]));
    buf_append_byte(out, '@');
    return address_store_domain(domain, out);
}

const char *check_relay_sender(const char *text)
{
    struct span sender = span_trim(span_of(text));
    struct buf spelled = { 0 };
    bool valid = span_is(sender, NULL_SENDER) ||
                 (!span_has_any(sender, "*<>, ") && spell_sender(sender, &spelled));
    buf_free(&spelled);
    return valid ? NULL : "an address, a domain without wildcards, or <>";
}

static bool is_on(const struct toml *table, const char *path)
{
    return node_is_on(node_at(table, path));
}

static void check_login(const struct toml *relay, struct report *report)
{
    const struct toml *auth = node_at(relay, "auth"), *method = node_at(relay, "authMethod");
    bool has_client = is_on(auth, "tokenUrl") || is_on(auth, "clientId") ||
                      is_on(auth, "clientSecret") || is_on(auth, "refreshToken");
    bool has_account = is_on(auth, "serviceAccount"), by_token = has_client || has_account;
    if (is_on(auth, "pass") + has_client + has_account > 1)
        report_error(report, auth, "takes only one of pass, an OAuth client and serviceAccount");
    else if (is_on(auth, "user") != (by_token || is_on(auth, "pass")))
        report_error(report, auth, by_token ? "needs user" : "needs both user and pass");
    else if (has_client && (!is_on(auth, "tokenUrl") || !is_on(auth, "clientId") ||
                            (!is_on(auth, "clientSecret") && !is_on(auth, "refreshToken"))))
        report_error(report, auth, "needs tokenUrl, clientId, and clientSecret or refreshToken");
    else if (node_is_on(method) && by_token != (strstr(method->text.ptr, "OAUTH") != NULL))
        report_error(report, method, "needs auth.%s", by_token ? "pass" : "tokenUrl");
}

/* `taken` has a key for each pair of tenant and sender so far, and the name of its entry. */
static void take(struct toml *taken, const struct toml *entry, const struct toml *tenant,
                 const struct toml *sender, struct report *report)
{
    char *key = xasprintf("%s %s", tenant != NULL ? tenant->text.ptr : "",
                          sender != NULL ? sender->text.ptr : "");
    const struct toml *other = toml_get(taken, span_of(key));
    if (other == NULL)
        toml_put(taken, span_of(key), toml_new_string(entry->key, entry->place));
    else if (!span_equal(other->text, entry->key))
        report_error(report, sender != NULL ? sender : tenant, "\"%.*s\" is in relays.%s too",
                     SPAN_ARG(span_trim(span_of(key))), other->text.ptr);
    free(key);
}

static void respell(struct toml *senders, struct toml *tenants)
{
    struct buf text = { 0 };
    for (struct toml *each = toml_first(senders); each != NULL; each = toml_next(each)) {
        buf_clear(&text);
        bool is_address = spell_sender(span_trim(each->text), &text);
        toml_set_text(each, is_address ? buf_peek(&text) : SPAN(NULL_SENDER));
    }
    for (struct toml *each = toml_first(tenants); each != NULL; each = toml_next(each)) {
        struct span name = span_trim(each->text);
        buf_clear(&text);
        for (size_t i = 0; i < name.len; i++)
            buf_append_byte(&text, (char)tolower((unsigned char)name.ptr[i]));
        toml_set_text(each, buf_peek(&text));
    }
    buf_free(&text);
}

const char *check_relay_tenant(const char *text)
{
    struct span name = span_trim(span_of(text));
    bool valid = name.len > 0 && name.len < ENVELOPE_TENANT_SIZE && !span_has_any(name, " ,*");
    return valid ? NULL : "the name of a tenant";
}

static void check_entry(const struct toml *zone, struct toml *entry, struct toml *taken,
                        struct report *report)
{
    enum { LONGEST_NAME = RELAY_LABEL_SIZE - sizeof RELAY_LABEL_PREFIX };
    struct toml *senders = node_at(entry, "senders"), *tenants = node_at(entry, "tenants");
    if (entry->key.len > LONGEST_NAME || span_has_any(entry->key, " "))
        report_error(report, entry, "a name has up to %d bytes, and no space", LONGEST_NAME);
    if (!is_on(entry, "host") && !is_on(zone, "host"))
        report_error(report, entry, "needs host, as the zone has none");
    if (!node_is_on(senders) && !node_is_on(tenants)) {
        report_error(report, entry, "needs senders or tenants");
        return;
    }
    check_login(entry, report);
    respell(senders, tenants);
    const struct toml *tenant = toml_first(tenants);
    do {
        const struct toml *sender = toml_first(senders);
        do
            take(taken, entry, tenant, sender, report);
        while (sender != NULL && (sender = toml_next(sender)) != NULL);
    } while (tenant != NULL && (tenant = toml_next(tenant)) != NULL);
}

void relays_check(struct toml *zone, struct report *report)
{
    size_t errors_before = report->error_count;
    check_login(zone, report);
    if (report->error_count == errors_before && is_on(zone, "auth.user") && !is_on(zone, "host"))
        report_error(report, node_at(zone, "auth"),
                     "the zone has no host, so this password would go to any MX host that asks");
    if (is_on(zone, "key") != is_on(zone, "cert"))
        report_error(report, node_at(zone, is_on(zone, "key") ? "key" : "cert"),
                     "needs %s beside it", is_on(zone, "key") ? "cert" : "key");
    struct toml *taken = toml_new(TOML_TABLE, zone->place);
    struct toml *entry = toml_first(node_at(zone, "relays"));
    for (; entry != NULL; entry = toml_next(entry))
        check_entry(zone, entry, taken, report);
    toml_free(taken);
}

int relay_choice_compare(const void *left, const void *right)
{
    const struct relay_choice *a = left, *b = right;
    int order = strcasecmp(a->tenant, b->tenant);
    return order != 0 ? order : strcmp(a->sender, b->sender);
}

static const struct relay_config *find(const struct zone_config *zone, const char *tenant,
                                       const char *sender)
{
    struct relay_choice wanted = { tenant, sender, NULL };
    const struct relay_choice *found = bsearch(&wanted, zone->choices, zone->choice_count,
                                               sizeof *zone->choices, relay_choice_compare);
    return found != NULL ? found->relay : NULL;
}

static const struct relay_config *find_by_address(const struct zone_config *zone,
                                                  const char *tenant, const char *sender)
{
    struct buf spelled = { 0 };
    const struct relay_config *relay = NULL;
    if (strchr(sender, '@') != NULL && spell_sender(span_of(sender), &spelled)) {
        const char *address = buf_text(&spelled), *domain = strrchr(address, '@');
        const char *detail = strchr(address, '+');
        relay = find(zone, tenant, address);
        if (relay == NULL && detail != NULL) {
            char *plain = xasprintf("%.*s%s", (int)(detail - address), address, domain);
            relay = find(zone, tenant, plain);
            free(plain);
        }
        if (relay == NULL)
            relay = find(zone, tenant, domain);
    }
    buf_free(&spelled);
    return relay;
}

const struct relay_config *relays_choose(const struct zone_config *zone,
                                         const struct envelope *envelope)
{
    if (zone == NULL || zone->choice_count == 0)
        return NULL;
    const char *tenant = envelope->tenant != NULL ? envelope->tenant : "";
    bool is_null = envelope->from[0] == '\0';
    const struct relay_config *relay =
        is_null ? find(zone, tenant, NULL_SENDER) : find_by_address(zone, tenant, envelope->from);
    if (relay != NULL)
        return relay;
    /* A notice bears a tenant's name, but it is the operator's mail, and may be about that very
     * relay's refusal. */
    bool is_notice = is_null && span_is(span_of(envelope->interface), "bounce");
    return is_notice ? find(zone, "", NULL_SENDER) : find(zone, tenant, "");
}

static bool uses_port(const struct relay_config *relay, int64_t port)
{
    for (size_t i = 0; i < relay->host_count; i++)
        if (relay->hosts[i].port == port)
            return true;
    return relay->login.token_url != NULL && url_port(span_of(relay->login.token_url)) == port;
}

bool relays_use_port(const struct zone_config *zone, int64_t port)
{
    for (size_t i = 0; i < zone->relay_count; i++)
        if (uses_port(&zone->relays[i], port))
            return true;
    return zone->port == port || uses_port(&zone->relay, port);
}
