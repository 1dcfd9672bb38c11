#include "server/queue/admin/routes.h"

#include <string.h>

#include "base/log.h"
#include "server/queue/cluster/cluster.h"

const char *path_text(const json_t *parameters, const char *name)
{
    return text_in(json_object_get(parameters, "path"), name);
}

const char *query_text(const json_t *parameters, const char *name)
{
    return text_in(json_object_get(parameters, "query"), name);
}

int64_t count_in(const json_t *object, const char *name, int64_t fallback)
{
    const json_t *value = json_object_get(object, name);
    uint64_t number;
    if (value == NULL)
        return fallback;
    if (json_is_integer(value))
        return json_integer_value(value) >= 0 ? json_integer_value(value) : -1;
    return span_to_u64(json_span(value), &number) && number <= INT64_MAX ? (int64_t)number : -1;
}

bool store_is_open(struct question *question)
{
    bool open = admin_context()->opened && !store_client_down(admin_context()->writer);
    if (!open)
        answer_store_away(question);
    return open;
}

/* The cause is only logged, because it may name the database's hosts and users. */
void answer_store_away(struct question *question)
{
    answer_error(question, 503, "The store is unavailable");
}

static void answer_pending(void *question)
{
    log_event(LEVEL_WARN, "CHANGE_PENDING",
              FIELD_TEXT("cause", "the store has not confirmed a change that came by the API"));
    answer_meanwhile(question, 202,
                     json_pack("{sbss}", "pending", true, "message",
                               "The store has not confirmed this yet. What it was given takes "
                               "effect, and is logged, as soon as it answers."));
}

void answer_pending_if_late(struct question *question)
{
    question_watch(question, admin_context()->config->queue.store_timeout_ms, answer_pending);
}

bool zone_is_known(const char *name)
{
    return config_routable_zone(admin_context()->config, name) != NULL || cluster_zone_is_run(name);
}
