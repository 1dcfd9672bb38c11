/* server/queue/admin/tenant/tenants.c - lists, makes, changes and deletes tenants. */
#include <string.h>

#include "base/random.h"
#include "proto/address.h"
#include "server/config/formats.h"
#include "server/queue/admin/action.h"
#include "server/queue/admin/tenant/request.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/mail/pause.h"

static json_t *document_view(const char *name, const json_t *document)
{
    const json_t *quota = json_object_get(document, "quota");
    return json_pack("{sssos{sO?sO?}sO?sO?sO?sb}", "name", name, "created",
                     json_of_time(json_get_int(document, "created")), "quota", "hour",
                     json_object_get(quota, "hour"), "day", json_object_get(quota, "day"), "zone",
                     json_object_get(document, "zone"), "maxSize",
                     json_object_get(document, "maxSize"), "returnDomain",
                     json_object_get(document, "returnDomain"), "forward",
                     json_is_true(json_object_get(document, "forward")));
}

static json_t *tenant_view(const void *object)
{
    const struct tenant *tenant = object;
    return document_view(tenant->name, tenant->document);
}

static json_t *page_with_owner(const char *name)
{
    const struct tenant_domain *domain = tenant_domain_covering(span_of(name));
    return json_pack("{s[o*]sn}", "tenants", domain != NULL ? tenant_view(domain->tenant) : NULL,
                     "cursor");
}

static json_t *list_tenants(struct tenant_request *request)
{
    const char *domain = query_text(request->parameters, "domain");
    if (domain[0] != '\0')
        return request_answer(request, page_with_owner(domain), NULL);
    return request_answer(request, roster_page(request, tenants_roster(), "tenants", tenant_view),
                          NULL);
}

void route_list_tenants(struct question *question, json_t *parameters)
{
    tenant_read(question, parameters, list_tenants);
}

static json_t *get_tenant(struct tenant_request *request)
{
    return request_answer(request, tenant_view(request->tenant), NULL);
}

void route_get_tenant(struct question *question, json_t *parameters)
{
    tenant_read(question, parameters, get_tenant);
}

static bool is_tenant_name(const char *name)
{
    size_t len = strlen(name);
    return len > 0 && len <= TENANT_NAME_LIMIT && strchr(".-_", name[0]) == NULL &&
           strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_") == len;
}

/* Each of these takes one field of a PUT into the document, where null removes it. It returns NULL
 * or the problem. */
static const char *take_quota(json_t *document, json_t *given)
{
    const char *period;
    json_t *count, *quota = json_object_get(document, "quota");
    if (json_is_null(given))
        json_object_clear(quota);
    else if (!json_is_object(given))
        return "quota must be an object, such as {\"hour\": 500, \"day\": 5000}";
    json_object_foreach (given, period, count) {
        if (strcmp(period, "hour") != 0 && strcmp(period, "day") != 0)
            return "quota has only \"hour\" and \"day\"";
        if (json_is_null(count))
            json_object_del(quota, period);
        else if (count_in(given, period, -1) >= 0 && count_in(given, period, -1) <= INT32_MAX)
            json_set_int(quota, period, count_in(given, period, -1));
        else
            return "A quota is a whole number of recipients, or null for none";
    }
    return NULL;
}

static const char *take_zone(json_t *document, json_t *given)
{
    if (json_is_null(given))
        json_object_del(document, "zone");
    else if (json_is_string(given) && zone_is_known(json_string_value(given)))
        json_object_set(document, "zone", given);
    else
        return "zone must be a zone of this node or of one that is running, or null";
    return NULL;
}

static const char *take_max_size(json_t *document, json_t *given)
{
    double bytes = json_number_value(given);
    uint64_t digits;
    if (span_to_u64(json_span(given), &digits))
        bytes = (double)digits;
    else if (json_is_string(given) && !size_parse(json_string_value(given), &bytes))
        bytes = 0;
    if (json_is_null(given))
        json_object_del(document, "maxSize");
    else if (bytes >= 1 && bytes < 1e15)
        json_set_int(document, "maxSize", (int64_t)bytes);
    else
        return "maxSize must be a number of bytes, a size such as \"10MB\", or null";
    return NULL;
}

static const char *take_return_domain(json_t *document, json_t *given)
{
    struct buf domain = { 0 };
    struct span text = span_trim(json_span(given));
    if (text.len > 0 && text.ptr[text.len - 1] == '.')
        text.len--;
    bool is_domain = span_has_any(text, ".") && address_store_domain(text, &domain) &&
                     check_own_name(buf_text(&domain)) == NULL;
    bool is_new = is_domain && !span_is(buf_peek(&domain), text_in(document, "returnDomain"));
    if (is_domain)
        json_set_text(document, "returnDomain", buf_text(&domain));
    else
        json_object_del(document, "returnDomain");
    buf_free(&domain);
    if (is_new && !admin_context()->config->takes_reports)
        return "No interface would take the bounces of that domain: first set the relay's own "
               "returnDomain, or smtpInterfaces.reports.reports = true";
    return is_domain || json_is_null(given)
               ? NULL
               : "returnDomain must be a domain, such as \"bounces.example.com\", or null";
}

static const char *take_forward(json_t *document, json_t *given)
{
    json_object_set_new(document, "forward", json_boolean(flag_is_set(given)));
    return NULL;
}

static json_t *new_document(void)
{
    char bytes[TENANT_ID_SIZE / 2], id[TENANT_ID_SIZE];
    random_bytes(bytes, sizeof bytes);
    hex_write(id, bytes, sizeof bytes);
    return json_pack("{sssIs{}s[]s[]}", "id", id, "created",
                     (json_int_t)context_now_ms(admin_context()), "quota", "tokens", "accounts");
}

static json_t *put_tenant(struct tenant_request *request)
{
    static const struct {
        const char *name;
        const char *(*take)(json_t *document, json_t *given);
    } fields[] = { { "quota", take_quota },
                   { "zone", take_zone },
                   { "maxSize", take_max_size },
                   { "returnDomain", take_return_domain },
                   { "forward", take_forward } };
    if (!is_tenant_name(request->name))
        return request_refuse(request, 400,
                              "A tenant's name has up to %d letters, digits, '.', '-' and '_', and "
                              "begins with a letter or digit",
                              TENANT_NAME_LIMIT);
    const json_t *old = request->tenant != NULL ? request->tenant->document : NULL;
    json_t *document = old != NULL ? json_deep_copy(old) : new_document();
    const char *problem = NULL;
    for (size_t i = 0; problem == NULL && i < COUNT_OF(fields); i++) {
        json_t *given = json_object_get(request->body, fields[i].name);
        problem = given != NULL ? fields[i].take(document, given) : NULL;
    }
    json_t *change = NULL;
    if (problem != NULL)
        request_refuse(request, 400, "%s", problem);
    else
        request_answer(request, document_view(request->name, document), NULL);
    if (problem == NULL && !json_equal(document, old))
        change = change_new("tenant", request->name, NULL, json_incref(document));
    json_decref(document);
    return change;
}

void route_put_tenant(struct question *question, json_t *parameters)
{
    struct tenant_request *request = tenant_request_new(question, parameters, put_tenant);
    request->may_create = true;
    tenant_edit_submit(&request->edit);
}

/* A deleted tenant's mail ends when it is due (mail/orphan.h), so this only saves the wait. Other
 * nodes must have heard of the deletion first, or they would send the mail. */
static void hasten_mail(const struct tenant_request *request)
{
    static const struct order order = { VERB_RETRY, .reason = "Its tenant was deleted" };
    const struct queue_context *context = admin_context();
    struct action *action =
        action_new_internal(&order, cluster_live_nodes() > 1 ? TENANTS_SPREAD_MS : 0);
    if (action == NULL)
        return;
    action->own_text = xstrdup(request->name);
    action->finder.search.filter = (struct row_filter){ .tenant = action->own_text,
                                                        .created_until_ms = context_now_ms(context),
                                                        .states = ROW_DEFERRED };
}

static json_t *delete_tenant(struct tenant_request *request)
{
    json_t *change = change_new("tenant", request->name, NULL, NULL);
    const char *fate = json_get_text(request->body, "mail");
    /* A paused tenant's mail is probably spam, and bouncing that would be a second flood. */
    if (fate != NULL ? strcmp(fate, "delete") == 0 : pause_find("tenant", request->name) != NULL)
        json_object_set_new(change, "dropMail", json_true());
    request->stored = hasten_mail;
    return request_answer(request, json_pack("{ss}", "deleted", request->name), change);
}

void route_delete_tenant(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, delete_tenant);
}
