/* modules/zonemta-limiter: counts recipients as they come, and defers those over the limit. Over
 * SMTP each RCPT is judged by itself; over HTTP, all of a message's recipients at once. */
#include <inttypes.h>

#include "base/log.h"
#include "server/hook/hook.h"
#include "server/ipc/call.h"
#include "server/net/services.h"
#include "server/plugin/built_in.h"
#include "server/plugin/limiter.h"

/* As LIMITER_METHOD, for the whole cluster. ARGV is the limit, the window and the amounts. */
static const char script[] =
    "for i, key in ipairs(KEYS) do\n"
    "  if (redis.call('GET', key) or 0) + ARGV[i + 2] > tonumber(ARGV[1]) then return key end\n"
    "end\n"
    "for i, key in ipairs(KEYS) do\n"
    "  redis.call('INCRBY', key, ARGV[i + 2])\n"
    "  if redis.call('PTTL', key) < 0 then redis.call('PEXPIRE', key, ARGV[2]) end\n"
    "end\n"
    "return 0\n";

struct tally {
    struct hook_turn *turn;
    json_t *amounts; /* By key. */
    struct redis_call *command;
    struct call *call;
};

static void tally_free(void *arg)
{
    struct tally *tally = arg;
    redis_cancel(&tally->command);
    call_cancel(&tally->call);
    json_decref(tally->amounts);
    free(tally);
}

/* full_key is empty if all had room. */
static void conclude(struct tally *tally, struct span full_key)
{
    const struct limiter_config *settings = &services_config()->limiter;
    if (full_key.len > 0)
        log_event(LEVEL_WARN, "RATE_LIMITED", FIELD_SPAN("key", full_key),
                  FIELD_INT("limit", settings->limit),
                  FIELD_TEXT("action", settings->debug ? "accept" : "defer"));
    if (full_key.len == 0 || settings->debug)
        hook_pass(tally->turn);
    else
        hook_refuse(tally->turn, failure_local(FAILED_RECIPIENT, 451, STATUS(4, 7, 1),
                                               "Sending limit reached, try again later"));
    tally_free(tally);
}

static void on_queue_answer(void *arg, const struct call_answer *answer)
{
    struct tally *tally = arg;
    if (answer->status == 200 || answer->status == LIMITER_FULL) {
        conclude(tally, answer->status == LIMITER_FULL ? answer->body : SPAN(""));
        return;
    }
    hook_fail(tally->turn, "the queue could not count: %.*s", SPAN_ARG(answer->body));
    tally_free(tally);
}

static void count_in_queue(struct tally *tally)
{
    call_queue(&tally->call, LIMITER_METHOD, json_incref(tally->amounts), on_queue_answer, tally);
}

static void on_redis_reply(void *arg, const redisReply *reply, const char *error)
{
    static bool warned;
    if (reply != NULL) {
        warned = false;
        conclude(arg, (struct span){ reply->str, reply->len });
        return;
    }
    if (!warned)
        log_warn("the limiter counts on this node alone, as Redis failed: %s", error);
    warned = true;
    count_in_queue(arg);
}

static struct span number_word(json_t *kept, int64_t number)
{
    json_t *word = json_sprintf("%" PRId64, number);
    json_array_append_new(kept, word);
    return json_span(word);
}

static void count_in_redis(struct tally *tally, struct redis *redis)
{
    const struct limiter_config *settings = &services_config()->limiter;
    size_t keys = json_object_size(tally->amounts), count = 0;
    struct span *words = xcalloc(2 * keys + 5, sizeof *words);
    json_t *numbers = json_array();
    const char *key;
    json_t *amount;
    words[count++] = SPAN("EVAL");
    words[count++] = span_of(script);
    words[count++] = number_word(numbers, (int64_t)keys);
    json_object_foreach (tally->amounts, key, amount)
        words[count++] = span_of(key);
    words[count++] = number_word(numbers, settings->limit);
    words[count++] = number_word(numbers, settings->window_ms);
    json_object_foreach (tally->amounts, key, amount)
        words[count++] = number_word(numbers, json_integer_value(amount));
    redis_command(redis, &tally->command, words, count, on_redis_reply, tally);
    json_decref(numbers);
    free(words);
}

/* Takes over amounts. */
static void count(struct hook_turn *turn, json_t *amounts)
{
    if (json_object_size(amounts) == 0) {
        json_decref(amounts);
        hook_pass(turn);
        return;
    }
    struct tally *tally = xmalloc(sizeof *tally);
    *tally = (struct tally){ .turn = turn, .amounts = amounts };
    turn->cancel = tally_free;
    turn->waiting = tally;
    if (services_redis() != NULL)
        count_in_redis(tally, services_redis());
    else
        count_in_queue(tally);
}

/* Takes over name. Case does not make another count. */
static void add_one(json_t *amounts, const char *kind, char *name)
{
    const struct limiter_config *settings = &services_config()->limiter;
    lower_case(name);
    char *key = xasprintf("%.*s%s:%s", SPAN_ARG(span_of(settings->prefix)), kind, name);
    if (text_list_has(&settings->per, span_of(kind)))
        json_set_int(amounts, key, json_get_int(amounts, key) + 1);
    free(key);
    free(name);
}

/* One recipient may get any number of bounces. */
static void add_recipient(json_t *amounts, struct span user, struct span from, struct span to)
{
    if (user.len > 0)
        add_one(amounts, "user", span_dup(user));
    if (from.len > 0)
        add_one(amounts, "pair", xasprintf("%.*s:%.*s", SPAN_ARG(from), SPAN_ARG(to)));
}

static struct span text_at(const json_t *object, const char *key)
{
    return json_span(json_object_get(object, key));
}

static void on_rcpt_to(void *state, struct hook_turn *turn)
{
    const json_t *session = turn->arguments.values[1];
    const json_t *sender = json_object_get(json_object_get(session, "envelope"), "mailFrom");
    json_t *amounts = json_object();
    add_recipient(amounts, text_at(session, "user"), text_at(sender, "address"),
                  text_at(turn->arguments.values[0], "address"));
    count(turn, amounts);
}

static void on_queue(void *state, struct hook_turn *turn)
{
    const json_t *envelope = turn->arguments.values[0];
    const json_t *to = json_object_get(envelope, "to");
    json_t *amounts = json_object();
    bool is_notice = span_is(text_at(envelope, "interface"), "bounce"); /* May have a sender. */
    for (size_t i = 0; !is_notice && i < json_array_size(to); i++)
        add_recipient(amounts, text_at(envelope, "user"), text_at(envelope, "from"),
                      json_span(json_array_get(to, i)));
    count(turn, amounts);
}

bool limiter_start(const struct config *config, const struct plugin_config *plugin,
                   enum plugin_context context, struct buf *error)
{
    hooks_add_plugin(plugin->key, NULL, NULL);
    if (context == CONTEXT_RECEIVER)
        hook_add(HOOK_SMTP_RCPT_TO, on_rcpt_to);
    else
        hook_add(HOOK_MESSAGE_QUEUE, on_queue);
    return true;
}
