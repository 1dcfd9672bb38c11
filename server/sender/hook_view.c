#include "server/sender/hook_view.h"

#include <string.h>

#include "proto/mail_command.h"
#include "server/hook/delivery_view.h"
#include "storage/bson_json.h"

json_t *view_of_source(const char *address, const char *name)
{
    json_t *source = json_object();
    json_set_text(source, "address", address);
    json_set_text(source, "name", name);
    return source;
}

static json_t *view_of_rules(struct address_rules rules)
{
    return json_pack("{sbsbsbsb}", "preferIPv6", rules.prefer_ipv6, "ignoreIPv6", rules.ignore_ipv6,
                     "blockLocalAddresses", rules.block_local, "blockReservedNetworks",
                     rules.block_reserved);
}

static void add_past(json_t *view, const struct job_past *past)
{
    json_object_set_new(view, "created", json_of_time(past->created_ms));
    if (past->first_deferred_ms == 0)
        return;
    json_t *deferred = json_object();
    json_set_int(deferred, "count", past->defer_count);
    json_set_int(deferred, "first", past->first_deferred_ms);
    json_set_int(deferred, "last", past->last_deferred_ms);
    json_set_int(deferred, "next", past->due_ms);
    json_object_set_new(view, "_deferred", deferred);
}

json_t *view_of_job(const struct job *job, const char *from, const struct config *config,
                    const struct zone_config *zone)
{
    json_t *view = view_of_delivery(
        job->envelope, job->row_fields,
        (struct delivery_names){ job->id, job->seq, job->recipient, job->domain, zone->name });
    add_past(view, &job->past);
    json_object_set_new(
        view, "envelope",
        json_pack("{soso}", "from", json_of_text(from), "to", json_of_text(job->recipient)));
    json_object_set_new(view, "zoneAddressIPv4", view_of_source(job->ipv4.address, job->ipv4.name));
    json_object_set_new(view, "zoneAddressIPv6", view_of_source(job->ipv6.address, job->ipv6.name));
    json_object_set_new(view, "zoneAddress", view_of_source(job->ipv4.address, job->ipv4.name));
    json_object_set_new(
        view, "dnsOptions",
        view_of_rules(config_address_rules(config, zone, config_domain(config, job->domain))));
    return view;
}

json_t *view_of_target(const struct route *route, const struct target *target)
{
    const struct source *source =
        target->address.any.sa_family == AF_INET6 ? &route->ipv6 : &route->ipv4;
    char address[INET6_ADDRSTRLEN];
    json_t *options = json_object();
    endpoint_address(&target->address, address);
    json_set_text(options, "host", address);
    json_set_text(options, "hostname", target->name);
    json_set_int(options, "port", route->port);
    if (source->address.any.sa_family != AF_UNSPEC) {
        endpoint_address(&source->address, address);
        json_set_text(options, "localAddress", address);
    }
    json_set_text(options, "localHostname", source->name);
    return options;
}

json_t *view_of_hop(const struct hop *hop)
{
    json_t *connection = json_object();
    if (hop->name[0] == '\0')
        return connection;
    json_t *options = json_object();
    json_set_text(options, "host", hop->remote_address);
    json_set_text(options, "hostname", hop->name);
    json_set_text(options, "localAddress", hop->local_address);
    json_set_text(options, "localHostname", hop->local_name);
    json_set_text(options, "name", hop->local_name);
    json_object_set_new(connection, "options", options);
    json_object_set_new(connection, "secure", json_boolean(hop->tls_version != NULL));
    json_set_text(connection, "tlsVersion", hop->tls_version);
    return connection;
}

json_t *view_of_error(const struct result *result)
{
    json_t *error = json_object();
    json_set_text(error, "message", result->reply.cause);
    json_set_text(error, "response", result->reply.cause);
    json_set_int(error, "responseCode", result->reply.code);
    json_set_text(error, "category", result->category);
    json_set_text(error, "action", result->verdict == VERDICT_REJECTED ? "reject" : "defer");
    return error;
}

/* Printable and in one piece, so that it cannot end a command or add to one. */
static bool is_word(struct span text)
{
    return !span_has_control(text) && !span_has_any(text, " ");
}

/* Keeps a copy, as later hooks may change the view. */
static bool take_text(struct edited_job *edited, const json_t *object, const char *key,
                      bool (*is_good)(struct span text), const char **text)
{
    const json_t *value = json_object_get(object, key);
    if (!json_is_string(value) || !is_good(json_span(value)))
        return false;
    json_t *copy = json_deep_copy(value);
    json_array_append_new(edited->texts, copy);
    *text = json_string_value(copy);
    return true;
}

static bool take_source(struct edited_job *edited, const json_t *view, const char *key,
                        struct job_source *source)
{
    const json_t *given = json_object_get(view, key);
    source->name = "";
    return take_text(edited, given, "address", is_word, &source->address) &&
           (json_object_get(given, "name") == NULL ||
            take_text(edited, given, "name", is_word, &source->name));
}

const char *edited_job_read(struct edited_job *edited, const struct job *original,
                            const json_t *view)
{
    edited_job_free(edited);
    edited->texts = json_array();
    struct job *job = &edited->job;
    *job = *original;
    const json_t *envelope = json_object_get(view, "envelope");
    if (!take_text(edited, envelope, "from", path_is_safe, &edited->from))
        return "envelope.from";
    /* A sender that a hook has chosen, as core/srs does, replaces the signed return path. */
    struct envelope stored;
    if (job->return_path[0] != '\0' && envelope_decode(original->envelope, &stored) &&
        !span_equal(span_of(stored.from), span_of(edited->from)))
        job->return_path = "";
    if (!take_text(edited, envelope, "to", path_is_safe, &job->recipient) ||
        job->recipient[0] == '\0')
        return "envelope.to";
    if (!span_equal(json_span(json_object_get(view, "domain")), span_of(original->domain)) &&
        !take_text(edited, view, "domain", is_word, &job->domain))
        return "domain";
    if (!take_source(edited, view, "zoneAddressIPv4", &job->ipv4))
        return "zoneAddressIPv4";
    if (!take_source(edited, view, "zoneAddressIPv6", &job->ipv6))
        return "zoneAddressIPv6";
    return NULL;
}

void edited_job_read_fields(struct edited_job *edited, const json_t *view)
{
    bson_from_json_object(view, &edited->envelope);
    edited->job.envelope = buf_peek(&edited->envelope);
    edited->job.row_fields = SPAN("");
}

void edited_job_free(struct edited_job *edited)
{
    json_decref(edited->texts);
    buf_free(&edited->envelope);
    *edited = (struct edited_job){ 0 };
}
