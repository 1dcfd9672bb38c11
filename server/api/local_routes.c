/* server/api/local_routes.c - the routes that need nothing from the queue process. */
#include <string.h>

#include "server/api/api.h"
#include "server/api/form.h"
#include "server/api/router.h"
#include "server/config/settings.h"

enum { BOUNCES_KEPT = 150, BOUNCE_FIELD_LIMIT = 4096 };

static json_t *bounces;

static void get_health(struct request *request)
{
    reply_json(request, 200, json_pack("{ss}", "status", "ok"));
}

static void get_access(struct request *request)
{
    const struct identity *tenant = request_tenant(request);
    if (tenant != NULL)
        reply_json(request, 200,
                   json_pack("{ssssso}", "scope", "tenant", "tenant", tenant->tenant, "routes",
                             router_list_for_tenants()));
    else
        reply_json(request, 200,
                   json_pack("{ss}", "scope", request->scopes == SCOPE_ALL ? "all" : "read"));
}

static void get_zones(struct request *request)
{
    json_t *query = request_query(request);
    struct span flag = json_span(json_object_get(query, "includeDisabled"));
    bool all = span_starts(flag, "true") || span_starts(flag, "yes") || span_starts(flag, "1");
    json_decref(query);

    const struct toml *zones = node_at(api.config->tree, "zones");
    const char **names = xcalloc(toml_count(zones) + 1, sizeof *names);
    size_t count = 0;
    for (const struct toml *zone = toml_first(zones); zone != NULL; zone = toml_next(zone))
        if (all || !node_is_on(node_at(zone, "disabled")))
            names[count++] = zone->key.ptr;
    qsort(names, count, sizeof *names, compare_texts);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_pack("{so}", "name", json_of_text(names[i])));
    free(names);
    reply_json(request, 200, list);
}

static json_t *bounce_of(const json_t *form)
{
    static const char *const keys[] = { "id",       "to",   "returnPath", "seq",
                                        "category", "time", "response",   "fbl" };
    json_t *bounce = json_object();
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = json_object_get(form, keys[i]);
        if (json_is_string(value))
            json_object_set_new(bounce, keys[i],
                                json_of_span(span_head(json_span(value), BOUNCE_FIELD_LIMIT)));
        else if (json_is_number(value) || json_is_boolean(value))
            json_object_set(bounce, keys[i], value);
    }
    return bounce;
}

static void post_bounce(struct request *request)
{
    json_t *form = form_read(request);
    if (form == NULL)
        return;
    json_t *bounce = bounce_of(form);
    json_decref(form);
    if (bounces == NULL)
        bounces = json_array();
    if (json_array_size(bounces) == BOUNCES_KEPT)
        json_array_remove(bounces, 0);
    json_array_append_new(bounces, bounce);
    json_t *id = json_object_get(bounce, "id");
    reply_json(request, 202, id != NULL ? json_incref(id) : json_null());
}

static void get_bounces(struct request *request)
{
    if (request_hold(request, 0))
        reply_json(
            request, 200,
            json_pack("{so}", "bounces", bounces != NULL ? json_incref(bounces) : json_array()));
}

const struct handler health_handler = { .end = get_health };
const struct handler access_handler = { .end = get_access };
const struct handler zones_handler = { .end = get_zones };
const struct handler report_bounce_handler = { .end = post_bounce };
const struct handler bounces_handler = { .end = get_bounces };
