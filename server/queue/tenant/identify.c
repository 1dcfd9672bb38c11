#include "server/queue/tenant/identify.h"

#include <string.h>

#include "base/loop.h"
#include "server/auth/sealed_hash.h"
#include "server/ipc/methods.h"
#include "server/queue/tenant/journal.h"

enum { QUIET_NEWS_MS = 30000 }; /* A caller gives up after a minute. */

struct waiting {
    LIST_ENTRY(waiting) link;
    struct question *question;
    json_t *parameters;
    method_fn *run;
};

static LIST_HEAD(, waiting) watchers = LIST_HEAD_INITIALIZER(watchers);
static struct timer quiet;
static int64_t changes;

static struct waiting *waiting_new(struct question *question, json_t *parameters, method_fn *run)
{
    struct waiting *waiting = xmalloc(sizeof *waiting);
    *waiting = (struct waiting){ .question = question, .parameters = parameters, .run = run };
    return waiting;
}

static void answer_unsure(struct question *question)
{
    answer_error(question, 503, "The store is unavailable");
}

static void on_awaited(void *arg)
{
    struct waiting *waiting = arg;
    if (tenants_are_loaded())
        waiting->run(waiting->question, waiting->parameters);
    else
        answer_unsure(waiting->question);
    free(waiting);
}

/* If the tenants are not loaded, this runs the method again once they are. */
static bool is_loaded(struct question *question, json_t *parameters, method_fn *run)
{
    if (tenants_are_loaded())
        return true;
    tenants_await(on_awaited, waiting_new(question, parameters, run));
    return false;
}

static void tell_news(struct question *question)
{
    answer_json(question, 200,
                json_pack("{sIsbsb}", "changes", (json_int_t)changes, "tenants", tenant_count() > 0,
                          "accounts", tenants_have_accounts()));
}

static void tell_watchers(void *arg)
{
    timer_stop(&quiet);
    for (struct waiting *next, *each = LIST_FIRST(&watchers); each != NULL; each = next) {
        next = LIST_NEXT(each, link);
        tell_news(each->question);
        free(each);
    }
    LIST_INIT(&watchers);
}

static void on_change(const char *tenant)
{
    changes++;
    tell_watchers(NULL);
}

static void watch(struct question *question, json_t *parameters)
{
    if (!is_loaded(question, parameters, watch))
        return;
    if (json_object_get(parameters, "changes") == NULL ||
        json_get_int(parameters, "changes") != changes) {
        tell_news(question);
        return;
    }
    struct waiting *waiting = waiting_new(question, parameters, watch);
    LIST_INSERT_HEAD(&watchers, waiting, link);
    if (!timer_running(&quiet))
        timer_start(&quiet, QUIET_NEWS_MS);
}

/* Another node may have added what is missing here. */
static bool may_lack_something(void)
{
    return tenant_count() > 0 && !tenants_are_current();
}

static void find_login(struct question *question, json_t *parameters)
{
    if (!is_loaded(question, parameters, find_login))
        return;
    const struct tenant_login *login = tenant_find_login(text_in(parameters, "user"));
    struct buf sealed = { 0 };
    if (login != NULL && hash_seal(login->hash, &sealed))
        answer_json(question, 200,
                    json_pack("{ssss}", "user", login->name, "hash", buf_text(&sealed)));
    else if (login != NULL || may_lack_something())
        answer_unsure(question);
    else
        answer_error(question, 404, "No tenant has this login");
    buf_free(&sealed);
}

static bool still_has_hash(const struct tenant_login *login, const char *sealed)
{
    struct buf hash = { 0 };
    bool same = hash_unseal(sealed, &hash) && strcmp(buf_text(&hash), login->hash) == 0;
    buf_free(&hash);
    return same;
}

static void answer_kind(struct question *question, const char *kind)
{
    answer_json(question, 200, json_pack("{ss}", "kind", kind));
}

static struct span first_foreign(const struct tenant *tenant, struct span domains)
{
    while (domains.len > 0) {
        struct span name = span_cut(&domains, ' ');
        const struct tenant_domain *domain = tenant_domain_covering(name);
        if (domain == NULL || domain->tenant != tenant)
            return name;
    }
    return SPAN("");
}

static void answer_tenant(struct question *question, const json_t *parameters,
                          const struct tenant *tenant, bool by_account)
{
    struct span foreign = first_foreign(tenant, json_span(json_object_get(parameters, "domains")));
    if (foreign.len > 0 && !tenant->may_forward && may_lack_something()) {
        answer_unsure(question);
        return;
    }
    answer_json(question, 200,
                json_pack("{sssssssbsbsIss*so}", "kind", "tenant", "tenant", tenant->name, "id",
                          tenant->id, "byAccount", by_account, "mayForward", tenant->may_forward,
                          "maxSize", (json_int_t)tenant->max_size, "zone", tenant->zone, "foreign",
                          json_of_span(foreign)));
}

static void find(struct question *question, json_t *parameters)
{
    if (!is_loaded(question, parameters, find))
        return;
    const char *token = json_get_text(parameters, "token");
    const char *hash = json_get_text(parameters, "hash");
    const struct tenant_login *login = tenant_find_login(text_in(parameters, "user"));
    const struct tenant *tenant = NULL;
    if (token != NULL)
        tenant = tenant_of_token(token);
    else if (hash != NULL)
        tenant = login != NULL && still_has_hash(login, hash) ? login->tenant : NULL;
    else if (json_object_get(parameters, "uid") != NULL)
        tenant = tenant_of_uid((uid_t)json_get_int(parameters, "uid"));

    if (tenant != NULL)
        answer_tenant(question, parameters, tenant, token == NULL && hash == NULL);
    else if (token != NULL && may_lack_something())
        answer_unsure(question);
    else if (token != NULL || hash != NULL)
        answer_kind(question, "revoked");
    else if (json_object_get(parameters, "hidden") != NULL && tenants_have_accounts())
        answer_kind(question, "hidden");
    else if (login != NULL)
        answer_tenant(question, parameters, login->tenant, false);
    else
        answer_kind(question, "plain");
}

void identify_start(void)
{
    timer_init(&quiet, tell_watchers, NULL);
    tenants_watch(on_change);
    method_add_for(1U << ROLE_RECEIVER | FROM_API, "identity.watch", watch);
    method_add_for(1U << ROLE_RECEIVER | FROM_API, "identity.find", find);
    method_add_for(1U << ROLE_RECEIVER, "identity.login", find_login);
}
