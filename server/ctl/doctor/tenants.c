/* server/ctl/doctor/tenants.c - asks the running relay, which alone knows its tenants, whose a
 * domain is. */
#include <string.h>

#include "server/ctl/doctor/doctor.h"
#include "server/ctl/relay.h"

enum { ANSWER_WAIT_S = 5 };

static json_t *closest_verified(struct relay *relay, const char *tenant, const char *domain)
{
    for (const char *at = domain; strchr(at, '.') != NULL; at = strchr(at, '.') + 1) {
        json_t *view = relay_ask(
            relay, &(struct relay_request){ .path = PATH("tenants", tenant, "domains", at) });
        if (json_is_true(json_object_get(view, "verified")))
            return view;
        json_decref(view);
    }
    return NULL;
}

struct tenancy tenancy_of(const struct doctor *doctor, const char *domain)
{
    struct tenancy tenancy = { 0 };
    struct relay relay = { .timeout_seconds = ANSWER_WAIT_S };
    if (doctor->config->api.enabled && locate(doctor->arguments, &relay.location) == EXIT_SUCCESS) {
        relay.transfer = must_allocate(curl_easy_init());
        json_t *query = json_pack("{ss}", "domain", domain);
        json_t *page = relay_ask(&relay, &(struct relay_request){ NULL, PATH("tenants"), query });
        tenancy.is_known = page != NULL;
        tenancy.tenant = json_incref(json_array_get(json_object_get(page, "tenants"), 0));
        if (tenancy.tenant != NULL)
            tenancy.domain = closest_verified(&relay, text_in(tenancy.tenant, "name"), domain);
        json_decref(page);
        json_decref(query);
        curl_easy_cleanup(relay.transfer);
    }
    location_free(&relay.location);
    buf_free(&relay.cause);
    return tenancy;
}

void tenancy_free(struct tenancy *tenancy)
{
    json_decref(tenancy->tenant);
    json_decref(tenancy->domain);
}
