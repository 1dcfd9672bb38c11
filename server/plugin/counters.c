/* server/plugin/counters.c - modules/zonemta-delivery-counters keeps daily counts in Redis, under
 * the keys that ZMTA Webadmin reads. */
#include "server/plugin/built_in.h"

#include <time.h>

#include "base/clock.h"
#include "server/hook/hook.h"
#include "server/net/services.h"

#define KEPT_SECONDS SPAN("172800")

struct counting {
    struct hook_turn *turn;
    struct redis_call *call;
};

static char *todays_key(const char *name, const char *zone)
{
    const char *prefix = services_config()->events.counter_prefix;
    time_t now = wall_ms() / SECOND_MS;
    struct tm parts;
    char day[16];
    strftime(day, sizeof day, "%Y/%m/%d", gmtime_r(&now, &parts));
    return xasprintf("%s%s%s%s^%s", prefix != NULL ? prefix : "", prefix != NULL ? "_" : "", name,
                     zone, day);
}

static void on_counted(void *arg, const redisReply *reply, const char *error)
{
    struct hook_turn *turn = ((struct counting *)arg)->turn;
    free(arg);
    hook_pass(turn);
}

static void cancel(void *arg)
{
    redis_cancel(&((struct counting *)arg)->call);
    free(arg);
}

/* The turn lasts until Redis has answered, so that a stop loses no count. */
static void on_release(void *state, struct hook_turn *turn)
{
    const json_t *data = turn->arguments.values[1], *status = json_object_get(data, "status");
    struct redis *redis = status != NULL ? services_redis() : NULL;
    if (redis == NULL) {
        hook_pass(turn);
        return;
    }
    bool delivered = json_is_truthy(json_object_get(status, "delivered"));
    char *count = todays_key(delivered ? "delivered_" : "bounced_",
                             json_string_value(turn->arguments.values[0]));
    char *ranking = todays_key("domains", "");
    struct span domain = span_of(json_get_text(data, "domain"));
    struct counting *counting = xmalloc(sizeof *counting);
    *counting = (struct counting){ .turn = turn };
    turn->cancel = cancel;
    turn->waiting = counting;
    redis_command(redis, NULL, REDIS_WORDS(SPAN("INCR"), span_of(count)), NULL, NULL);
    redis_command(redis, NULL, REDIS_WORDS(SPAN("EXPIRE"), span_of(count), KEPT_SECONDS), NULL,
                  NULL);
    redis_command(redis, NULL, REDIS_WORDS(SPAN("ZINCRBY"), span_of(ranking), SPAN("1"), domain),
                  NULL, NULL);
    redis_command(redis, &counting->call,
                  REDIS_WORDS(SPAN("EXPIRE"), span_of(ranking), KEPT_SECONDS), on_counted,
                  counting);
    free(count);
    free(ranking);
}

bool counters_start(const struct config *config, const struct plugin_config *plugin,
                    enum plugin_context context, struct buf *error)
{
    if (context == CONTEXT_MAIN && config->redis.enabled) {
        hooks_add_plugin(plugin->key, NULL, NULL);
        hook_add(HOOK_QUEUE_RELEASE, on_release);
    }
    return true;
}
