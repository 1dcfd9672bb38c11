#include "server/sender/hosts/route.h"

#include <idn2.h>
#include <string.h>

#include "server/net/address_class.h"
#include "storage/bson_json.h"

bool route_goes_by_mx(const struct route *route)
{
    struct endpoint literal;
    return route->kind == ROUTE_MX && !endpoint_parse_literal(route->name, &literal);
}

const struct source *route_source(const struct route *route, const struct endpoint *target)
{
    return target->any.sa_family == AF_INET6 ? &route->ipv6 : &route->ipv4;
}

const char *route_objection(const struct address_rules *rules, const struct endpoint *address)
{
    enum address_class class = address_classify(address);
    if (class == ADDRESS_NO_HOST)
        return "no host can have";
    if (rules->block_reserved && class == ADDRESS_RESERVED)
        return "blockReservedNetworks forbids";
    if (rules->block_local && (class == ADDRESS_LOCAL || address_is_this_machine(address)))
        return "blockLocalAddresses forbids";
    return NULL;
}

/* False if no host can have this name. */
static bool copy_as_ascii(char to[DNS_NAME_SIZE], const char *name)
{
    char *converted = NULL;
    if (!span_is_ascii(span_of(name)) &&
        idn2_to_ascii_8z(name, &converted, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != IDN2_OK)
        return false;
    struct span ascii = span_of(converted != NULL ? converted : name);
    bool usable = ascii.len > 0 && span_copy(to, DNS_NAME_SIZE, ascii);
    idn2_free(converted);
    return usable;
}

struct stored_fields {
    struct span of_envelope, of_row;
};

static bool find_field(const struct stored_fields *stored, const char *key, bson_iter_t *found)
{
    return envelope_find(stored->of_envelope, stored->of_row, key, found) &&
           !BSON_ITER_HOLDS_NULL(found) && !BSON_ITER_HOLDS_UNDEFINED(found);
}

/* False is another way to write "no value". */
static bool find_value(const struct stored_fields *stored, const char *key, bson_iter_t *found)
{
    return find_field(stored, key, found) && bson_iter_as_bool(found);
}

static const char *text_member(const bson_iter_t *document, const char *key)
{
    bson_iter_t member;
    return bson_member(document, key, &member) && BSON_ITER_HOLDS_UTF8(&member)
               ? bson_iter_utf8(&member, NULL)
               : NULL;
}

static bool read_number(const bson_iter_t *value, uint16_t *number)
{
    uint64_t parsed = UINT64_MAX;
    if (BSON_ITER_HOLDS_UTF8(value))
        span_to_u64(span_of(bson_iter_utf8(value, NULL)), &parsed);
    else if (BSON_ITER_HOLDS_NUMBER(value) && bson_iter_as_double(value) >= 0 &&
             bson_iter_as_double(value) <= UINT16_MAX)
        parsed = (uint64_t)bson_iter_as_double(value);
    *number = (uint16_t)parsed;
    return parsed <= UINT16_MAX;
}

static void add_host(struct route *route, struct dns_record host, const char *name)
{
    host.name = xstrdup(name);
    dns_answer_add(&route->hosts, host);
    wire_put_text(&route->key, name);
    wire_put_int(&route->key, host.preference);
}

static bool add_addresses(struct route *route, const bson_iter_t *entry, const char *family,
                          struct dns_record host, const char *name)
{
    bson_iter_t list;
    bson_iter_t item;
    if (!bson_member(entry, family, &list) || !BSON_ITER_HOLDS_ARRAY(&list) ||
        !bson_iter_recurse(&list, &item))
        return true;
    while (bson_iter_next(&item)) {
        const char *text = BSON_ITER_HOLDS_UTF8(&item) ? bson_iter_utf8(&item, NULL) : "";
        if (!endpoint_parse_literal(text, &host.address))
            return false;
        add_host(route, host, name[0] != '\0' ? name : text);
        wire_put_text(&route->key, text);
    }
    return true;
}

static bool add_entry(struct route *route, const bson_iter_t *entry)
{
    const char *exchange =
        BSON_ITER_HOLDS_UTF8(entry) ? bson_iter_utf8(entry, NULL) : text_member(entry, "exchange");
    char name[DNS_NAME_SIZE] = "";
    if (exchange != NULL && exchange[0] != '\0' && !copy_as_ascii(name, exchange))
        return false;

    bson_iter_t priority;
    uint16_t preference = 0;
    bool ranked = bson_member(entry, "priority", &priority) && read_number(&priority, &preference);
    struct dns_record host = { .preference = ranked ? preference : 0 };
    size_t key_before = buf_len(&route->key);
    if (!add_addresses(route, entry, "A", host, name) ||
        !add_addresses(route, entry, "AAAA", host, name))
        return false;
    if (buf_len(&route->key) > key_before)
        return true;
    add_host(route, host, name);
    return name[0] != '\0';
}

static bool read_hosts(struct route *route, const struct stored_fields *stored)
{
    bson_iter_t mx;
    bson_iter_t entry;
    if (!find_value(stored, "mx", &mx))
        return true;
    if (!BSON_ITER_HOLDS_ARRAY(&mx))
        return add_entry(route, &mx);
    bool good = bson_iter_recurse(&mx, &entry);
    while (good && bson_iter_next(&entry))
        good = add_entry(route, &entry);
    return good;
}

/* Returns the name of a field that cannot be used, or NULL. */
static const char *read_row(struct route *route, const struct stored_fields *stored)
{
    bson_iter_t field;
    if (find_value(stored, "http", &field)) {
        route->kind = ROUTE_HTTP;
        if (!find_value(stored, "targetUrl", &field) || !BSON_ITER_HOLDS_UTF8(&field))
            return "targetUrl";
        route->url = bson_iter_utf8(&field, NULL);
        return NULL;
    }
    if (!read_hosts(route, stored))
        return "mx";
    if (route->hosts.count > 0) {
        route->kind = ROUTE_ROW;
        route->user = route->pass = NULL; /* The zone's password is not for other hosts. */
    }
    route->port_is_fixed = find_value(stored, "mxPort", &field);
    if (route->port_is_fixed && (!read_number(&field, &route->port) || !route->port))
        return "mxPort";
    route->secure_is_fixed = find_field(stored, "mxSecure", &field);
    if (route->secure_is_fixed)
        route->secure = bson_iter_as_bool(&field);
    route->lmtp = find_value(stored, "useLMTP", &field);
    route->skip_sts = find_value(stored, "skipSTS", &field);
    if (find_value(stored, "mxAuth", &field)) {
        route->user = text_member(&field, "user");
        route->pass = text_member(&field, "pass");
        if (route->user == NULL)
            return "mxAuth";
        if (route->pass == NULL)
            route->pass = "";
    }
    return NULL;
}

bool route_has_next_host(const struct route *route)
{
    return route->kind == ROUTE_RELAY && route->relay_host + 1 < route->relay->host_count;
}

void route_use_host(struct route *route, size_t index)
{
    const struct relay_host *host = &route->relay->hosts[index];
    route->relay_host = index;
    copy_as_ascii(route->name, host->name);
    if (!route->port_is_fixed)
        route->port = host->port;
    if (!route->secure_is_fixed)
        route->secure = host->secure;
    sts_policy_free(&route->sts);
    route->sts = (struct sts_policy){ 0 };
    route->sts_unknown = false;
    route->sts_fault = TLSRPT_SUCCESS;
}

static bool read_relay(struct route *route, struct result *why)
{
    for (size_t i = 0; i < route->relay->host_count; i++) {
        if (!copy_as_ascii(route->name, route->relay->hosts[i].name)) {
            *why = result_local(FAILED_HOST, "dns", STATUS(4, 3, 5),
                                "DNS Error: %s.host is not a valid host name", route->relay->path);
            return false;
        }
    }
    route_use_host(route, 0);
    return true;
}

static bool read_name(struct route *route, const struct job *job, struct result *why)
{
    if (route->kind == ROUTE_RELAY)
        return read_relay(route, why);
    const char *at = strrchr(job->recipient, '@');
    const char *domain = job->domain[0] == '\0' && at != NULL ? at + 1 : job->domain;
    if (route->kind != ROUTE_MX || copy_as_ascii(route->name, domain))
        return true;
    *why = result_local(FAILED_RECIPIENT, "dns", STATUS(5, 1, 2),
                        "DNS Error: \"%s\" is not a valid domain", domain);
    return false;
}

static bool read_source(struct source *source, const struct job_source *given, int family,
                        const struct config *config, struct result *why)
{
    const char *name = given->name[0] != '\0' ? given->name : config->hostname;
    if (!copy_as_ascii(source->name, name)) {
        *why = result_local(FAILED_HOST, "config", STATUS(4, 3, 5),
                            "Cannot greet as \"%s\", which is not a valid host name", name);
        return false;
    }
    struct endpoint address;
    bool parsed = given->address[0] != '\0' && endpoint_parse(span_of(given->address), 0, &address);
    if (given->address[0] == '\0' || (parsed && endpoint_is_unspecified(&address)))
        return true;
    if (!parsed || address.any.sa_family != family) {
        *why = result_local(FAILED_HOST, "config", STATUS(4, 3, 5),
                            "Cannot send from \"%s\", which is not an %s address", given->address,
                            family == AF_INET ? "IPv4" : "IPv6");
        return false;
    }
    source->address = address;
    source->proxy = proxy_of_source(config, &address);
    return true;
}

static void add_source_to_key(struct buf *key, const struct job_source *source)
{
    wire_put_text(key, source->address);
    wire_put_text(key, source->name);
}

static void finish_key(struct route *route, const struct job *job)
{
    wire_put_int(&route->key, route->kind);
    /* A connection serves any domain of its host; see reuse.h. */
    wire_put_text(&route->key, route_goes_by_mx(route) ? "" : route->name);
    wire_put_text(&route->key, route->relay->label);
    wire_put_int(&route->key, 2 * route->port_is_fixed + route->secure_is_fixed);
    wire_put_int(&route->key, route->port);
    wire_put_int(&route->key, route->secure);
    wire_put_int(&route->key, route->lmtp);
    add_source_to_key(&route->key, &job->ipv4);
    add_source_to_key(&route->key, &job->ipv6);
    wire_put_raw(&route->key, &route->rules, sizeof route->rules);
    wire_put_int(&route->key, route->user != NULL);
    if (route->user != NULL) {
        wire_put_text(&route->key, route->user);
        wire_put_text(&route->key, route->pass);
    }
}

bool route_read(struct route *route, const struct config *config, const struct zone_config *zone,
                const struct relay_config *entry, const struct job *job,
                const struct envelope *envelope, struct result *why)
{
    const struct relay_config *relay = entry != NULL ? entry : &zone->relay;
    *route = (struct route){
        .kind = relay->host_count > 0 ? ROUTE_RELAY : ROUTE_MX,
        .relay = relay,
        .port = (uint16_t)zone->port,
        .user = relay->login.user,
        .pass = relay->login.pass,
        .secure = zone->secure,
        .tls_demand = envelope->tls_demand,
        .is_notice = envelope->from[0] == '\0',
        .rules = config_address_rules(config, zone, config_domain(config, job->domain)),
    };
    route->rules.ignore_ipv6 |= job->without_ipv6;
    struct stored_fields stored = { envelope->extras, job->row_fields };
    const char *field = read_row(route, &stored);
    if (field != NULL) {
        *why = result_local(FAILED_MESSAGE, "config", STATUS(4, 3, 5),
                            "The queued delivery's %s field is malformed", field);
        return false;
    }
    if (route->kind == ROUTE_HTTP && route->tls_demand == TLS_REQUIRED &&
        !span_starts(span_of(route->url), "https:")) {
        *why = result_local(FAILED_MESSAGE, "policy", STATUS(5, 7, 10),
                            "Policy error: the message has REQUIRETLS, and its URL is not HTTPS");
        return false;
    }
    bson_iter_t login;
    if (route->kind == ROUTE_MX && find_value(&stored, "mxAuth", &login)) {
        *why = result_local(FAILED_MESSAGE, "config", STATUS(4, 3, 5),
                            "The queued delivery has mxAuth, but neither its mx nor the zone's "
                            "host says whose password that is");
        return false;
    }
    if (!read_name(route, job, why) ||
        !read_source(&route->ipv4, &job->ipv4, AF_INET, config, why) ||
        !read_source(&route->ipv6, &job->ipv6, AF_INET6, config, why))
        return false;
    finish_key(route, job);
    return true;
}

void route_set_sts(struct route *route, const struct sts_policy *policy)
{
    if (policy->mode != STS_NONE)
        route->sts = sts_policy_copy(policy);
}

void route_set_mx(struct route *route, const struct dns_answer *answer)
{
    route->hosts = (struct dns_answer){ .status = answer->status,
                                        .error = answer->error,
                                        .shortage = answer->shortage,
                                        .secure = answer->secure };
    for (size_t i = 0; i < answer->count; i++)
        dns_answer_add(&route->hosts,
                       (struct dns_record){ .name = xstrdup(answer->records[i].name),
                                            .preference = answer->records[i].preference });
}

bool route_take_mx(struct route *route, const struct job *job)
{
    struct wire records = { .rest = job->mx };
    struct dns_record record = { 0 };
    for (const char *host; link_next_mx(&records, &record.preference, &host);) {
        record.name = xstrdup(host);
        dns_answer_add(&route->hosts, record);
    }
    route->hosts.secure = job->mx_is_secure;
    return route->hosts.count > 0;
}

void route_free(struct route *route)
{
    sts_policy_free(&route->sts);
    dns_answer_free(&route->hosts);
    buf_free(&route->key);
}
