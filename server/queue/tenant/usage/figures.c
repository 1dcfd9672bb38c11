#include "server/queue/tenant/usage/figures.h"

#include <inttypes.h>
#include <string.h>

#include "server/queue/client/shared_record.h"

#define OTHERS "(others)"

/* A caller of the API may name any number of users. */
enum { UNSTORED_USERS_LIMIT = 2000, USER_NAME_LIMIT = 255 };

const char *const figure_names[FIGURES] = { "received", "refused", "delivered", "deferred",
                                            "bounced",  "failed",  "dropped",   "complaints" };

/* It exists while it has counts that are not stored. */
struct day_counts {
    struct shared_record record;
    struct index_entry entry;
    bool of_user;
    int64_t gathering[FIGURES], storing[FIGURES];
    char key[];
};

static struct index unstored;
static size_t unstored_users;

static void begin(struct shared_record *record)
{
    struct day_counts *counts = CONTAINER_OF(record, struct day_counts, record);
    memcpy(counts->storing, counts->gathering, sizeof counts->storing);
    memset(counts->gathering, 0, sizeof counts->gathering);
}

static void apply(struct shared_record *record, json_t *value)
{
    const struct day_counts *counts = CONTAINER_OF(record, struct day_counts, record);
    for (int i = 0; i < FIGURES; i++)
        if (counts->storing[i] != 0)
            json_set_int(value, figure_names[i],
                         json_get_int(value, figure_names[i]) + counts->storing[i]);
}

static void on_stored(struct shared_record *record, const json_t *value)
{
    struct day_counts *counts = CONTAINER_OF(record, struct day_counts, record);
    if (!shared_record_is_idle(record))
        return;
    index_remove(&unstored, &counts->entry);
    unstored_users -= counts->of_user;
    shared_record_end(record);
    free(counts);
}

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

static struct day_counts *counts_new(const struct queue_context *context, const char *key,
                                     bool of_user)
{
    static const struct shared_record_kind kind = { FIGURES_SHELF, begin, apply, on_stored };
    size_t size = strlen(key) + 1;
    struct day_counts *counts = xcalloc(1, sizeof *counts + size);
    memcpy(counts->key, key, size);
    counts->record =
        (struct shared_record){ .kind = &kind,
                                .context = context,
                                .key = counts->key,
                                .keep_ms =
                                    (of_user ? USER_FIGURES_DAYS : TENANT_FIGURES_DAYS) * DAY_MS };
    counts->of_user = of_user;
    unstored_users += of_user;
    index_add(&unstored, &counts->entry, span_of(counts->key), counts);
    return counts;
}

void figures_add(const struct queue_context *context, const struct tenant *tenant, const char *user,
                 enum figure figure, int64_t count)
{
    static struct buf key;
    int64_t day = context_now_ms(context) / DAY_MS;
    figures_key(day, tenant, user, &key);
    struct day_counts *counts = index_find(&unstored, buf_peek(&key));
    if (counts == NULL && tenant == NULL && unstored_users >= UNSTORED_USERS_LIMIT) {
        figures_key(day, NULL, OTHERS, &key);
        counts = index_find(&unstored, buf_peek(&key));
    }
    if (counts == NULL)
        counts = counts_new(context, buf_text(&key), tenant == NULL);
    counts->gathering[figure] += count;
    shared_record_store_soon(&counts->record);
}

void figures_sum(json_t *object, struct span value)
{
    json_t *counts = value.len > 0 ? json_read(value, NULL) : NULL;
    for (int i = 0; i < FIGURES; i++)
        json_set_int(object, figure_names[i],
                     json_get_int(object, figure_names[i]) + json_get_int(counts, figure_names[i]));
    json_decref(counts);
}
