#include "server/queue/tenant/registry.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "server/queue/tenant/domain.h"

/* A token's digest or a uid, as text. */
struct tenant_alias {
    char key[sizeof "uid " + 64];
    bool indexed;
    struct index_entry entry;
    struct tenant *tenant;
};

/* `tenants` also has the names of deleted tenants, and of those whose own change is yet to be read
 * because it is newer than their domains'. Neither kind has a document. */
static struct index tenants, logins, domains, aliases;
static struct roster living;
static TAILQ_HEAD(, tenant_domain) circle = TAILQ_HEAD_INITIALIZER(circle);
static size_t domain_count, account_count;

const struct tenant *tenant_find(const char *name)
{
    const struct tenant *tenant = index_find(&tenants, span_of(name));
    return tenant != NULL && tenant->document != NULL ? tenant : NULL;
}

const struct tenant_login *tenant_find_login(const char *login)
{
    char *name = xstrdup(login);
    lower_case(name);
    const struct tenant_login *found = index_find(&logins, span_of(name));
    free(name);
    return found != NULL && found->tenant->document != NULL ? found : NULL;
}

static const struct tenant *owner_of(const char *key)
{
    const struct tenant_alias *alias = index_find(&aliases, span_of(key));
    return alias != NULL ? alias->tenant : NULL;
}

const struct tenant *tenant_of_token(const char *digest)
{
    return strchr(digest, ' ') == NULL ? owner_of(digest) : NULL;
}

static void write_uid_key(struct tenant_alias *alias, int64_t uid)
{
    snprintf(alias->key, sizeof alias->key, "uid %" PRId64, uid);
}

const struct tenant *tenant_of_uid(uid_t uid)
{
    struct tenant_alias wanted;
    write_uid_key(&wanted, uid);
    return owner_of(wanted.key);
}

const struct tenant_domain *tenant_find_domain(const char *name)
{
    return index_find(&domains, span_of(name));
}

const struct tenant_domain *tenant_domain_covering(struct span domain)
{
    struct buf name = { 0 };
    const struct tenant_domain *found = NULL;
    if (domain_count > 0 && domain_spell(domain, &name)) {
        for (struct span rest = buf_peek(&name); found == NULL && rest.len > 0;
             span_cut(&rest, '.')) {
            const struct tenant_domain *each = index_find(&domains, rest);
            if (each != NULL && each->verified && each->tenant->document != NULL)
                found = each;
        }
    }
    buf_free(&name);
    return found;
}

size_t tenant_count(void)
{
    return living.count;
}

bool tenants_have_accounts(void)
{
    return account_count > 0;
}

bool tenant_was_deleted(const char *name, int64_t accepted_ms)
{
    const struct tenant *tenant = index_find(&tenants, span_of(name));
    return tenant != NULL && tenant->closed_serial != 0 &&
           (tenant->document == NULL || accepted_ms < tenant->created_ms);
}

bool tenant_mail_is_dropped(const char *name)
{
    const struct tenant *tenant = index_find(&tenants, span_of(name));
    return tenant != NULL && tenant->drops_mail;
}

const struct roster *tenants_roster(void)
{
    return &living;
}

struct tenant_domain *tenant_next_domain(void)
{
    struct tenant_domain *domain = TAILQ_FIRST(&circle);
    if (domain != NULL) {
        TAILQ_REMOVE(&circle, domain, link);
        TAILQ_INSERT_TAIL(&circle, domain, link);
    }
    return domain;
}

size_t tenant_domain_count(void)
{
    return domain_count;
}

json_t *change_new(const char *kind, const char *tenant, const char *name, json_t *value)
{
    return json_pack("{ssssss*so*}", "kind", kind, "tenant", tenant, "name", name, "value", value);
}

static void remove_login(struct tenant_login *login, const struct registry_events *events)
{
    events->outdated(login->serial);
    roster_remove(&login->tenant->logins, login);
    index_remove(&logins, &login->entry);
    free(login->name);
    free(login->hash);
    free(login);
}

static void add_login(struct tenant *tenant, const char *name, const json_t *value, int64_t serial)
{
    struct tenant_login *login = xmalloc(sizeof *login);
    *login = (struct tenant_login){ .name = xstrdup(name),
                                    .hash = xstrdup(text_in(value, "hash")),
                                    .tenant = tenant,
                                    .created_ms = json_get_int(value, "created"),
                                    .serial = serial };
    index_add(&logins, &login->entry, span_of(login->name), login);
    roster_add(&tenant->logins, login->name, login);
}

/* `successor` is the domain's next document, or NULL. */
static void remove_domain(struct tenant_domain *domain, const json_t *successor,
                          const struct registry_events *events)
{
    size_t i;
    json_t *key, *document = domain_document(domain);
    json_array_foreach (json_object_get(document, "keys"), i, key)
        if (domain_key_with(successor, "name", text_in(key, "name")) == NULL)
            events->key_unused(text_in(key, "name"));
    json_decref(document);
    events->outdated(domain->serial);
    roster_remove(&domain->tenant->domains, domain);
    index_remove(&domains, &domain->entry);
    TAILQ_REMOVE(&circle, domain, link);
    domain_count--;
    free(domain->name);
    free(domain->selector);
    free(domain->key_name);
    free(domain->change);
    free(domain);
}

/* The change is kept as text, which takes a fraction of the memory. */
static void add_domain(struct tenant *tenant, const json_t *change, struct span text,
                       int64_t serial)
{
    const json_t *value = json_object_get(change, "value");
    const json_t *key = domain_key_with(value, "state", "active");
    const char *verified_by = text_in(value, "verifiedBy");
    struct tenant_domain *domain = xmalloc(sizeof *domain);
    *domain = (struct tenant_domain){
        .name = xstrdup(text_in(change, "name")),
        .tenant = tenant,
        .verified = verified_by[0] != '\0',
        .selector = xstrdup(text_in(key, "selector")),
        .key_name = xstrdup(text_in(key, "name")),
        .key_is_ed25519 = strcmp(text_in(key, "type"), "ed25519") == 0,
        .change = span_dup(text),
        .awaits_dns = domain_awaits_dns(value),
        .vouched_for = strcmp(verified_by, "operator") == 0,
        .serial = serial,
        .changed_ms = json_get_int(change, "at"),
    };
    index_add(&domains, &domain->entry, span_of(domain->name), domain);
    roster_add(&tenant->domains, domain->name, domain);
    TAILQ_INSERT_TAIL(&circle, domain, link);
    domain_count++;
}

static void unindex_alias(struct tenant_alias *alias)
{
    if (alias == NULL || !alias->indexed)
        return;
    index_remove(&aliases, &alias->entry);
    alias->indexed = false;
    account_count -= span_starts(span_of(alias->key), "uid ");
}

static void index_alias(struct tenant *tenant, struct tenant_alias *alias)
{
    unindex_alias(index_find(&aliases, span_of(alias->key)));
    index_add(&aliases, &alias->entry, span_of(alias->key), alias);
    alias->indexed = true;
    alias->tenant = tenant;
    account_count += span_starts(span_of(alias->key), "uid ");
}

static void add_aliases(struct tenant *tenant)
{
    size_t i;
    const json_t *item, *tokens = json_object_get(tenant->document, "tokens");
    const json_t *accounts = json_object_get(tenant->document, "accounts");
    tenant->alias_count = json_array_size(tokens) + json_array_size(accounts);
    if (tenant->alias_count == 0)
        return;
    struct tenant_alias *next = tenant->aliases = xcalloc(tenant->alias_count, sizeof *next);
    json_array_foreach (tokens, i, item) {
        span_copy(next->key, sizeof next->key, span_of(text_in(item, "digest")));
        index_alias(tenant, next++);
    }
    json_array_foreach (accounts, i, item) {
        write_uid_key(next, json_get_int(item, "uid"));
        index_alias(tenant, next++);
    }
}

static int64_t quota_of(const json_t *document, const char *period)
{
    const json_t *count = json_object_get(json_object_get(document, "quota"), period);
    return json_is_integer(count) ? json_integer_value(count) : -1;
}

static void set_document(struct tenant *tenant, json_t *document, int64_t serial,
                         const struct registry_events *events)
{
    if (tenant->document != NULL)
        events->outdated(tenant->serial);
    if (tenant->document == NULL && document != NULL)
        roster_add(&living, tenant->name, tenant);
    else if (tenant->document != NULL && document == NULL)
        roster_remove(&living, tenant);
    for (size_t i = 0; i < tenant->alias_count; i++)
        unindex_alias(&tenant->aliases[i]);
    free(tenant->aliases);
    tenant->aliases = NULL;
    json_decref(tenant->document);

    tenant->document = json_incref(document);
    tenant->serial = serial;
    span_copy(tenant->id, sizeof tenant->id, span_of(text_in(document, "id")));
    tenant->created_ms = json_get_int(document, "created");
    tenant->quota_hour = quota_of(document, "hour");
    tenant->quota_day = quota_of(document, "day");
    tenant->max_size = json_get_int(document, "maxSize");
    tenant->zone = json_get_text(document, "zone");
    tenant->may_forward = json_is_true(json_object_get(document, "forward"));
    add_aliases(tenant);
}

/* The last deletion of each name stays in the journal, so that its mail is always recognised. */
static void close_tenant(struct tenant *tenant, int64_t serial,
                         const struct registry_events *events)
{
    for (size_t i = tenant->logins.count; i-- > 0;)
        remove_login(tenant->logins.entries[i].object, events);
    for (size_t i = tenant->domains.count; i-- > 0;)
        remove_domain(tenant->domains.entries[i].object, NULL, events);
    roster_free(&tenant->logins);
    roster_free(&tenant->domains);
    set_document(tenant, NULL, serial, events);
    if (tenant->closed_serial != 0)
        events->outdated(tenant->closed_serial);
    tenant->closed_serial = serial;
}

static struct tenant *tenant_named(const char *name)
{
    struct tenant *tenant = index_find(&tenants, span_of(name));
    if (tenant == NULL) {
        tenant = xcalloc(1, sizeof *tenant);
        tenant->name = xstrdup(name);
        index_add(&tenants, &tenant->entry, span_of(tenant->name), tenant);
    }
    return tenant;
}

bool registry_apply(int64_t serial, const json_t *change, struct span text,
                    const struct registry_events *events)
{
    const char *kind = text_in(change, "kind"), *name = text_in(change, "name");
    json_t *value = json_object_get(change, "value");
    if (text_in(change, "tenant")[0] == '\0' || (value != NULL && !json_is_object(value)))
        return false;
    struct tenant *tenant = tenant_named(text_in(change, "tenant"));
    if (strcmp(kind, "tenant") == 0) {
        if (value != NULL) {
            set_document(tenant, value, serial, events);
        } else {
            close_tenant(tenant, serial, events);
            tenant->drops_mail = json_is_true(json_object_get(change, "dropMail"));
        }
    } else if (strcmp(kind, "login") == 0) {
        struct tenant_login *old = index_find(&logins, span_of(name));
        if (old != NULL)
            remove_login(old, events);
        if (value != NULL)
            add_login(tenant, name, value, serial);
    } else if (strcmp(kind, "domain") == 0) {
        struct tenant_domain *old = index_find(&domains, span_of(name));
        if (old != NULL)
            remove_domain(old, value, events);
        if (value != NULL)
            add_domain(tenant, change, text, serial);
    } else {
        return false;
    }
    if (value == NULL && serial != tenant->closed_serial)
        events->outdated(serial);
    events->changed(tenant->name);
    return true;
}

static void ignore_serial(int64_t serial)
{
}

static void ignore_name(const char *name)
{
}

void registry_clear(void)
{
    static const struct registry_events unheard = { ignore_serial, ignore_name, ignore_name };
    for (struct tenant *tenant; (tenant = index_any(&tenants)) != NULL;) {
        close_tenant(tenant, 0, &unheard);
        index_remove(&tenants, &tenant->entry);
        free(tenant->name);
        free(tenant);
    }
    roster_free(&living);
}
