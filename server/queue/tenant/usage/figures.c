#include "server/queue/tenant/usage/figures.h"

#include <inttypes.h>

#include "server/queue/client/shared_counts.h"

#define OTHERS "(others)"

/* A caller of the API may name any number of users. */
enum { UNSTORED_USERS_LIMIT = 2000, USER_NAME_LIMIT = 255 };

const char *const figure_names[FIGURES] = { "received", "refused", "delivered", "deferred",
                                            "bounced",  "failed",  "dropped",   "complaints" };

static struct shared_counts of_tenants = { .shelf = FIGURES_SHELF,
                                           .names = figure_names,
                                           .name_count = FIGURES,
                                           .keep_ms = TENANT_FIGURES_DAYS * DAY_MS };
static struct shared_counts of_users = { .shelf = FIGURES_SHELF,
                                         .names = figure_names,
                                         .name_count = FIGURES,
                                         .keep_ms = USER_FIGURES_DAYS * DAY_MS };

void figures_key(int64_t day, const struct tenant *tenant, const char *user, struct buf *key)
{
    buf_clear(key);
    buf_printf(key, "%" PRId64 " ", day);
    if (tenant != NULL) {
        buf_printf(key, "tenant %s %s", tenant->name, tenant->id);
    } else if (user != NULL) {
        char name[USER_NAME_LIMIT + 1];
        span_copy(name, sizeof name, span_of(user));
        utf8_scrub(name);
        lower_case(name);
        buf_printf(key, "user %s", name);
    }
}

void figures_add(const struct queue_context *context, const struct tenant *tenant, const char *user,
                 enum figure figure, int64_t count)
{
    static struct buf key;
    int64_t day = context_now_ms(context) / DAY_MS;
    figures_key(day, tenant, user, &key);
    if (tenant == NULL && of_users.unstored_count >= UNSTORED_USERS_LIMIT &&
        !shared_counts_has_unstored(&of_users, buf_text(&key)))
        figures_key(day, NULL, OTHERS, &key);
    shared_counts_add(tenant != NULL ? &of_tenants : &of_users, context, buf_text(&key), figure,
                      count);
}

void figures_sum(json_t *object, struct span value)
{
    shared_counts_sum(&of_tenants, object, value);
}
