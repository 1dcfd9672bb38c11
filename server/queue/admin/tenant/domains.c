/* server/queue/admin/tenant/domains.c - the routes for a tenant's domains and their DKIM keys. */
#include <ctype.h>
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "proto/dkim.h"
#include "proto/dkim_key.h"
#include "proto/pasted_address.h"
#include "server/queue/admin/tenant/request.h"
#include "server/queue/client/records.h"
#include "server/queue/tenant/domain.h"
#include "server/queue/tenant/verifier.h"

enum {
    RECORD_NAME_LIMIT = 253,
    SELECTOR_SIZE = sizeof "gw202701-0000",
};

/* The domain in the path, valid until the next call. NULL after a refusal. */
static const char *name_in_path(struct tenant_request *request)
{
    static struct buf name;
    struct span typed = span_trim(span_of(path_text(request->parameters, "domain")));
    buf_clear(&name);
    bool is_domain = domain_spell(typed, &name) && dkim_is_name(buf_peek(&name));
    const char *top = is_domain ? strrchr(buf_text(&name), '.') : NULL;
    if (span_starts(typed, "*."))
        request_refuse(request, 400, "A domain covers its subdomains: leave out the \"*.\"");
    else if (top == NULL || !isalpha((unsigned char)top[1]) ||
             pasted_domain_fault(buf_peek(&name)) != NULL)
        request_refuse(request, 400, "\"%.*s\" is not a domain such as example.com",
                       SPAN_ARG(span_head(typed, 300)));
    else
        return buf_text(&name);
    return NULL;
}

/* NULL after a refusal. */
static const struct tenant_domain *own_domain(struct tenant_request *request)
{
    const char *name = name_in_path(request);
    const struct tenant_domain *domain = name != NULL ? tenant_find_domain(name) : NULL;
    if (domain != NULL && domain->tenant == request->tenant)
        return domain;
    if (name != NULL)
        request_refuse(request, 404, "%s has no domain %s", request->name, name);
    return NULL;
}

static json_t *stored_view(const void *object)
{
    const struct tenant_domain *domain = object;
    json_t *document = domain_document(domain), *view = domain_view(domain->name, document);
    json_decref(document);
    return view;
}

static json_t *list_domains(struct tenant_request *request)
{
    return request_answer(
        request, roster_page(request, &request->tenant->domains, "domains", stored_view), NULL);
}

void route_list_domains(struct question *question, json_t *parameters)
{
    tenant_read(question, parameters, list_domains);
}

static json_t *get_domain(struct tenant_request *request)
{
    const struct tenant_domain *domain = own_domain(request);
    return domain != NULL ? request_answer(request, stored_view(domain), NULL) : NULL;
}

void route_get_domain(struct question *question, json_t *parameters)
{
    tenant_read(question, parameters, get_domain);
}

/* Takes over the document. It is stored only if `good`, and only if it has changed. */
static json_t *conclude(struct tenant_request *request, const char *name, json_t *document,
                        bool good)
{
    const struct tenant_domain *domain = tenant_find_domain(name);
    json_t *old = domain != NULL ? domain_document(domain) : NULL, *change = NULL;
    if (good && !json_equal(old, document))
        change = change_new("domain", request->name, name, json_incref(document));
    if (good)
        request_answer(request, domain_view(name, document), NULL);
    json_decref(old);
    json_decref(document);
    return change;
}

/* It is unlike any earlier one, so no resolver remembers that it was absent or another key's. */
static void invent_selector(char selector[SELECTOR_SIZE])
{
    time_t now = context_now_ms(admin_context()) / SECOND_MS;
    struct tm parts;
    char bytes[2];
    size_t len =
        strftime(selector, SELECTOR_SIZE - 2 * sizeof bytes, "gw%Y%m-", gmtime_r(&now, &parts));
    random_bytes(bytes, sizeof bytes);
    hex_write(selector + len, bytes, sizeof bytes);
}

static const char *problem_with_key(const char *domain, const char *selector, const json_t *body)
{
    if (!dkim_is_name(span_of(selector)))
        return "selector must have only letters, digits, '-', '_' and '.'";
    if (dkim_selector_warning(span_of(selector)) != NULL)
        return "selector is only what comes before \"._domainkey\"";
    if (strlen(selector) + strlen("._domainkey.") + strlen(domain) > RECORD_NAME_LIMIT)
        return "The selector and the domain are too long for DNS";
    const json_t *imported = json_object_get(body, "privateKey");
    if (imported != NULL && !json_is_string(imported))
        return "privateKey must be text in PEM form";
    if (imported != NULL && json_object_get(body, "type") != NULL)
        return "type is for a key that godwit makes, not for privateKey";
    return NULL;
}

/* Adds the key that the body describes and returns it. Asking again for a key that the domain has
 * changes nothing. NULL after a refusal, or while the key is being made. */
static json_t *add_key(struct tenant_request *request, const char *name, json_t *document)
{
    char selector[RECORD_NAME_LIMIT + 1];
    const char *given = json_get_text(request->body, "selector");
    json_t *imported = json_object_get(request->body, "privateKey");
    if (given != NULL)
        span_copy(selector, sizeof selector, span_trim(span_of(given)));
    else
        invent_selector(selector);
    lower_case(selector);
    const char *problem = problem_with_key(name, selector, request->body);
    if (problem != NULL)
        return request_refuse(request, 400, "%s", problem);
    json_t *key = given != NULL ? domain_key_with(document, "selector", selector) : NULL;
    if (key != NULL && imported == NULL)
        return key;
    if (request->made == NULL)
        return request_chore(request,
                             json_pack("{sssO*sO*}", "chore", "key", "privateKey", imported, "type",
                                       json_object_get(request->body, "type")));
    const char *record = text_in(request->made, "record");
    key = given != NULL ? key : domain_key_with(document, "record", record);
    if (key != NULL && strcmp(text_in(key, "record"), record) == 0)
        return key;
    if (key != NULL && json_object_get(document, "verifiedBy") != NULL)
        return request_refuse(request, 409, "The selector %s has another key: choose a new one",
                              selector);
    key = json_pack("{sssssssssI}", "selector", selector, "name", request->spare_key, "type",
                    text_in(request->made, "type"), "record", record, "created",
                    (json_int_t)context_now_ms(admin_context()));
    domain_add_key(document, key);
    request->uses_key = true;
    return key;
}

static void on_key_stored(void *arg, enum store_result result, struct wire *reply)
{
    struct tenant_request *request = arg;
    if (result == STORE_DONE)
        tenant_edit_submit(&request->edit);
    else
        request->edit.done(&request->edit, EDIT_STORE_AWAY);
}

/* A new key is stored before the change that names it, so no node knows a key that it cannot read.
 */
static void change_with_key(struct question *question, const json_t *parameters,
                            tenant_step_fn *step)
{
    struct tenant_request *request = tenant_request_new(question, parameters, step);
    if (request->made == NULL) {
        tenant_edit_submit(&request->edit);
        return;
    }
    char bytes[12];
    random_bytes(bytes, sizeof bytes);
    request->spare_key = xmalloc(2 * sizeof bytes + 1);
    hex_write(request->spare_key, bytes, sizeof bytes);
    struct store_record record = { request->spare_key, 0,
                                   json_span(json_object_get(request->made, "privateKey")) };
    record_put(admin_context()->writer, TENANT_KEY_SHELF, &record, REQUEST_TIMES_OUT, on_key_stored,
               request);
}

/* A tenant that could say this itself could send as anybody. */
static bool refuses_flag(struct tenant_request *request, const char *flag)
{
    bool refused = !request->by_operator && json_object_get(request->body, flag) != NULL;
    if (refused)
        request_refuse(request, 403, "Only the operator may set %s", flag);
    return refused;
}

static json_t *put_domain(struct tenant_request *request)
{
    const char *name = name_in_path(request);
    if (name == NULL || refuses_flag(request, "verified"))
        return NULL;
    const struct tenant_domain *old = tenant_find_domain(name);
    if (old != NULL && old->tenant != request->tenant)
        return request_refuse(request, 409, "The domain %s belongs to %s", name,
                              request->by_operator ? old->tenant->name : "another tenant");
    json_t *document =
        old != NULL ? domain_document(old)
                    : json_pack("{sI}", "created", (json_int_t)context_now_ms(admin_context()));
    const char *type = json_get_text(request->body, "type");
    bool needs_key = old == NULL || json_object_get(request->body, "privateKey") != NULL ||
                     json_object_get(request->body, "selector") != NULL ||
                     (type != NULL && domain_key_with(document, "type", type) == NULL);
    bool good = !needs_key || add_key(request, name, document) != NULL;
    const json_t *verified = json_object_get(request->body, "verified");
    if (verified != NULL)
        json_object_del(document, "missingSince");
    if (flag_is_set(verified))
        json_set_text(document, "verifiedBy", "operator");
    else if (verified != NULL)
        json_object_del(document, "verifiedBy");
    return conclude(request, name, document, good);
}

void route_put_domain(struct question *question, json_t *parameters)
{
    change_with_key(question, parameters, put_domain);
}

static json_t *delete_domain(struct tenant_request *request)
{
    const struct tenant_domain *domain = own_domain(request);
    if (domain == NULL)
        return NULL;
    return request_answer(request, json_pack("{ss}", "deleted", domain->name),
                          change_new("domain", request->name, domain->name, NULL));
}

void route_delete_domain(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, delete_domain);
}

static json_t *rotate_key(struct tenant_request *request)
{
    const struct tenant_domain *domain = own_domain(request);
    if (domain == NULL || refuses_flag(request, "active"))
        return NULL;
    json_t *document = domain_document(domain), *key = add_key(request, domain->name, document);
    if (key != NULL && flag_is_set(json_object_get(request->body, "active")))
        domain_activate_key(document, key);
    return conclude(request, domain->name, document, key != NULL);
}

void route_add_key(struct question *question, json_t *parameters)
{
    change_with_key(question, parameters, rotate_key);
}

static json_t *delete_key(struct tenant_request *request)
{
    const struct tenant_domain *domain = own_domain(request);
    if (domain == NULL)
        return NULL;
    char selector[RECORD_NAME_LIMIT + 1];
    span_copy(selector, sizeof selector, span_of(path_text(request->parameters, "selector")));
    lower_case(selector);
    json_t *document = domain_document(domain);
    const json_t *key = domain_key_with(document, "selector", selector);
    bool good = key != NULL && strcmp(text_in(key, "state"), "active") != 0;
    if (good)
        domain_remove_key(document, key);
    else if (key != NULL)
        request_refuse(request, 409, "That key signs the domain's mail: rotate it first");
    else
        request_refuse(request, 404, "%s has no key with the selector %s", domain->name, selector);
    return conclude(request, domain->name, document, good);
}

void route_delete_key(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, delete_key);
}

static void on_verified(void *arg, enum edit_outcome outcome, json_t *problems)
{
    struct tenant_request *request = arg;
    request->tenant = tenant_find(request->name);
    get_domain(request);
    if (request->status == 200)
        json_object_set(request->answer, "problems", problems);
    request->edit.done(&request->edit, outcome);
}

/* The answer waits for DNS, so it gets a request of its own. */
static json_t *start_verifying(struct tenant_request *request)
{
    const struct tenant_domain *domain = own_domain(request);
    if (domain == NULL)
        return NULL;
    struct tenant_request *waiting =
        tenant_request_new(request->question, request->parameters, get_domain);
    request->question = NULL;
    if (!verify_domain(domain, on_verified, waiting)) {
        request_refuse(waiting, 503, "Too many domains are being verified; try again");
        waiting->edit.done(&waiting->edit, EDIT_DECLINED);
    }
    return NULL;
}

void route_verify_domain(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, start_verifying);
}
