/* server/queue/admin/tenant/request.h - what the routes under /tenants share. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_TENANT_REQUEST_H
#define GODWIT_SERVER_QUEUE_ADMIN_TENANT_REQUEST_H

#include "server/queue/admin/routes.h"
#include "server/queue/tenant/journal.h"

/* One request under /tenants, from its arrival to its answer. */
struct tenant_request {
    struct tenant_edit edit;
    struct question *question; /* A step may take it, to answer later, and leave NULL. */
    const json_t *parameters, *body;
    const json_t *made;          /* What request_chore() asked for, once it is done. */
    bool by_operator;            /* As opposed to a tenant's token. */
    char *name;                  /* Of the tenant in the path, in lower case. */
    const struct tenant *tenant; /* Valid during a step. */
    void (*stored)(const struct tenant_request *request); /* A step may set it. */
    bool may_create; /* Without this, a step runs only if the tenant exists. */

    json_t *(*step)(struct tenant_request *request);
    int status;
    json_t *answer, *chore;
    char *spare_key; /* The name of a private key that was stored for this request. */
    bool uses_key;   /* The change names that key. Otherwise it is removed again. */
};

/* Returns a change (see change_new()), or NULL for none. It ends by one of the three calls below,
 * whose answer is sent once the change is stored. It may run again, so it does nothing else. */
typedef json_t *tenant_step_fn(struct tenant_request *request);

/* Each takes over its JSON. They return `change`, or NULL. */
json_t *request_answer(struct tenant_request *request, json_t *answer, json_t *change);
json_t *request_refuse(struct tenant_request *request, int status, const char *format, ...)
    PRINTF_LIKE(3);
/* Has the API do slow work (server/api/chore.h), and make the request again with `made`. */
json_t *request_chore(struct tenant_request *request, json_t *chore);

struct tenant_request *tenant_request_new(struct question *question, const json_t *parameters,
                                          tenant_step_fn *step);
void tenant_change(struct question *question, const json_t *parameters, tenant_step_fn *step);
/* For a step that changes nothing. */
void tenant_read(struct question *question, const json_t *parameters, tenant_step_fn *step);

/* The page of the roster that the query asks for, as {key: [...], "cursor"}. */
json_t *roster_page(const struct tenant_request *request, const struct roster *roster,
                    const char *key, json_t *(*view)(const void *object));
bool flag_is_set(const json_t *value); /* JSON's true, or a form's. */

#endif
