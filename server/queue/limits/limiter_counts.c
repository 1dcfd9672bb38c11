#include "server/queue/limits/limiter_counts.h"

#include <openssl/sha.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/index.h"
#include "server/ipc/methods.h"
#include "server/net/services.h"
#include "server/plugin/limiter.h"
#include "server/queue/cluster/cluster.h"

enum { COUNT_LIMIT = 200000 };

/* Keys are hashed, so that long addresses cost no more memory. */
struct name {
    unsigned char hash[SHA256_DIGEST_LENGTH];
};

struct count {
    STAILQ_ENTRY(count) link;
    struct index_entry entry;
    struct name name;
    int64_t value, since_ms;
};

static STAILQ_HEAD(, count) by_age = STAILQ_HEAD_INITIALIZER(by_age);
static struct index by_name;
static size_t kept;

static void forget_old_counts(int64_t window_ms)
{
    for (struct count *oldest; (oldest = STAILQ_FIRST(&by_age)) != NULL; kept--) {
        if (kept <= COUNT_LIMIT && elapsed_ms() - oldest->since_ms < window_ms)
            return;
        STAILQ_REMOVE_HEAD(&by_age, link);
        index_remove(&by_name, &oldest->entry);
        free(oldest);
    }
}

static struct name name_of(const char *key)
{
    struct name name;
    SHA256((const unsigned char *)key, strlen(key), name.hash);
    return name;
}

static int64_t value_of(struct name name)
{
    const struct count *count = index_find(&by_name, KEY_OF(name));
    return count != NULL ? count->value : 0;
}

static void add_to(struct name name, int64_t amount)
{
    struct count *count = index_find(&by_name, KEY_OF(name));
    if (count == NULL) {
        count = xmalloc(sizeof *count);
        *count = (struct count){ .name = name, .since_ms = elapsed_ms() };
        index_add(&by_name, &count->entry, KEY_OF(count->name), count);
        STAILQ_INSERT_TAIL(&by_age, count, link);
        kept++;
    }
    count->value += amount;
}

static void on_add(struct question *question, json_t *amounts)
{
    const struct limiter_config *settings = &services_config()->limiter;
    int64_t share = (settings->limit - 1) / (int64_t)cluster_live_nodes() + 1;
    const char *key;
    json_t *amount;
    forget_old_counts(settings->window_ms);
    json_object_foreach (amounts, key, amount) {
        if (json_integer_value(amount) < 0 ||
            json_integer_value(amount) > share - value_of(name_of(key))) {
            answer_with(question,
                        &(struct call_answer){ LIMITER_FULL, "text/plain", span_of(key), NULL });
            return;
        }
    }
    json_object_foreach (amounts, key, amount)
        add_to(name_of(key), json_integer_value(amount));
    answer_json(question, 200, json_object());
}

void limiter_counts_start(void)
{
    method_add_for(FROM_SUBMITTERS, LIMITER_METHOD, on_add);
}
