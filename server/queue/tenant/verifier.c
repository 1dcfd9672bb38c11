#include "server/queue/tenant/verifier.h"

#include <string.h>

#include "base/log.h"
#include "base/loop.h"
#include "base/random.h"
#include "server/net/resolver.h"
#include "server/queue/tenant/domain.h"

enum {
    BACKGROUND_LIMIT = 16, /* Checks at a time, and so in a second. */
    TENANT_LIMIT = 16,
    CHECKS_LIMIT = 256,
    SCANNED_EACH_SECOND = 5000,
    KEYS = 2, /* The pending and the active one. */
};

struct check {
    struct tenant_edit edit;
    LIST_ENTRY(check) link;
    char *domain, *tenant;
    json_t *document, *problems;
    struct key_check {
        struct check *check;
        const json_t *key; /* In the document, or NULL. */
        struct lookup *lookup;
        enum sighting sighting;
    } keys[KEYS];
    verified_fn *done; /* NULL in the background. */
    void *arg;
};

static const struct queue_context *context;
static struct resolver *resolver;
static LIST_HEAD(, check) checks = LIST_HEAD_INITIALIZER(checks);
static size_t check_count;
static struct timer tick;
static bool stopped;

/* It has no cache, or a record that was just published would not be seen. */
static void configure_resolver(void)
{
    struct config uncached = *context->config;
    struct buf error = { 0 };
    uncached.dns_caching = false;
    if (resolver == NULL)
        resolver = resolver_new(&uncached, &error);
    else
        resolver_configure(resolver, &uncached, &error);
    if (buf_len(&error) > 0)
        log_error("tenants' domains cannot be looked up: %s", buf_text(&error));
    buf_free(&error);
}

static json_t *decide(struct tenant_edit *edit)
{
    struct check *check = CONTAINER_OF(edit, struct check, edit);
    const struct tenant_domain *domain = tenant_find_domain(check->domain);
    if (domain == NULL)
        return NULL;
    json_t *before = domain_document(domain), *after = json_deep_copy(before);
    for (size_t i = 0; i < KEYS; i++)
        if (check->keys[i].key != NULL)
            domain_note_sighting(after, text_in(check->keys[i].key, "name"),
                                 check->keys[i].sighting, context_now_ms(context));
    json_t *change = json_equal(before, after) ? NULL
                                               : change_new("domain", domain->tenant->name,
                                                            domain->name, json_incref(after));
    json_decref(before);
    json_decref(after);
    return change;
}

static void finish(struct tenant_edit *edit, enum edit_outcome outcome)
{
    struct check *check = CONTAINER_OF(edit, struct check, edit);
    const struct tenant_domain *domain = tenant_find_domain(check->domain);
    if (outcome == EDIT_STORED && domain != NULL)
        log_event(json_array_size(check->problems) > 0 ? LEVEL_WARN : LEVEL_INFO, "DOMAIN_CHECKED",
                  FIELD_TEXT("tenant", domain->tenant->name), FIELD_TEXT("domain", domain->name),
                  FIELD_BOOL("verified", domain->verified),
                  FIELD_TEXT("selector", domain->selector),
                  FIELD_SPAN("problem", json_span(json_array_get(check->problems, 0))));
    LIST_REMOVE(check, link);
    check_count--;
    if (check->done != NULL)
        check->done(check->arg, outcome, check->problems);
    json_decref(check->document);
    json_decref(check->problems);
    free(check->domain);
    free(check->tenant);
    free(check);
}

static bool is_looking_up(const struct check *check)
{
    return check->keys[0].lookup != NULL || check->keys[1].lookup != NULL;
}

/* Most checks change nothing, and those do not trouble the store. */
static void conclude(struct check *check)
{
    json_t *change = decide(&check->edit);
    if (change != NULL)
        tenant_edit_submit(&check->edit);
    else
        finish(&check->edit, EDIT_DECLINED);
    json_decref(change);
}

static void on_answer(void *arg, const struct dns_answer *answer)
{
    struct key_check *key = arg;
    const char *problem;
    key->sighting = domain_judge_answer(key->key, answer, &problem);
    if (problem != NULL) {
        char *name = domain_record_name(key->check->domain, key->key);
        json_array_append_new(key->check->problems, json_sprintf("%s: %s", name, problem));
        free(name);
    }
    if (!is_looking_up(key->check))
        conclude(key->check);
}

static size_t checks_of(const struct tenant *tenant)
{
    size_t count = 0;
    const struct check *check;
    LIST_FOREACH (check, &checks, link)
        count += check->done != NULL && strcmp(check->tenant, tenant->name) == 0;
    return count;
}

bool verify_domain(const struct tenant_domain *domain, verified_fn *done, void *arg)
{
    static const char *const states[KEYS] = { "pending", "active" };
    if (resolver == NULL)
        configure_resolver();
    if (resolver == NULL || stopped || check_count >= CHECKS_LIMIT ||
        checks_of(domain->tenant) >= TENANT_LIMIT)
        return false;
    struct check *check = xmalloc(sizeof *check);
    *check = (struct check){ .edit = { .decide = decide, .done = finish },
                             .domain = xstrdup(domain->name),
                             .tenant = xstrdup(domain->tenant->name),
                             .document = domain_document(domain),
                             .problems = json_array(),
                             .done = done,
                             .arg = arg };
    LIST_INSERT_HEAD(&checks, check, link);
    check_count++;
    for (size_t i = 0; i < KEYS; i++) {
        struct key_check *key = &check->keys[i];
        key->check = check;
        key->key = domain_key_with(check->document, "state", states[i]);
        if (key->key == NULL)
            continue;
        char *name = domain_record_name(domain->name, key->key);
        resolver_find(resolver, &key->lookup, DNS_TXT, name, on_answer, key);
        free(name);
    }
    if (!is_looking_up(check))
        conclude(check);
    return true;
}

/* A record that is awaited is looked for hourly at least, until a week has passed. */
static int64_t interval_ms(const struct tenant_domain *domain)
{
    int64_t age_ms = context_now_ms(context) - domain->changed_ms;
    if (!domain->awaits_dns || age_ms > 7 * DAY_MS)
        return DAY_MS;
    return lesser(greater(age_ms / 4, SECOND_MS), HOUR_MS);
}

static void on_tick(void *arg)
{
    int64_t now_ms = elapsed_ms();
    size_t count = tenants_are_current() ? tenant_domain_count() : 0;
    for (size_t i = 0; i < count && i < SCANNED_EACH_SECOND && check_count < BACKGROUND_LIMIT;
         i++) {
        struct tenant_domain *domain = tenant_next_domain();
        if ((domain->vouched_for && !domain->awaits_dns) || domain->check_at_ms > now_ms)
            continue;
        /* The first check comes at a random time, so that a start does not check all at once. */
        bool is_first = domain->check_at_ms == 0;
        int64_t wait_ms = interval_ms(domain);
        domain->check_at_ms = now_ms + (is_first ? random_below((uint32_t)wait_ms) : wait_ms);
        if (!is_first)
            verify_domain(domain, NULL, NULL);
    }
    if (tenant_count() > 0)
        timer_start(&tick, SECOND_MS);
}

static void on_tenant_changed(const char *name)
{
    if (tenant_count() > 0 && !stopped && !timer_running(&tick))
        timer_start(&tick, SECOND_MS);
}

void verifier_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&tick, on_tick, NULL);
    tenants_watch(on_tenant_changed);
}

void verifier_configure(void)
{
    if (resolver != NULL)
        configure_resolver();
}

void verifier_stop(void)
{
    stopped = true;
    timer_stop(&tick);
}
