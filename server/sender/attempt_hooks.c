#include "server/sender/attempt_hooks.h"

#include <string.h>

#include "server/hook/hook.h"
#include "storage/envelope.h"

enum { LONGEST_CATEGORY = 32 };

typedef void step_fn(struct attempt_hooks *hooks);

struct attempt_hooks {
    struct job original;
    json_t *delivery;
    json_t *body_hash; /* The keys of `dkim` that describe the stored body. */
    struct buf stored_header;
    struct buf *header; /* That, or the one being prepared. */
    struct edited_job fetched, prepared;
    json_t *unprepared; /* `envelope` and `dkim` before the first preparation. */
    json_t *options, *options_as_given, *connection, *error;
    struct result result;

    struct hook_run *run;
    step_fn *passed;
    hooks_next_fn *next;
    void *arg;
};

static void replace(json_t **held, json_t *value)
{
    json_decref(*held);
    *held = value;
}

static struct result local_problem(const char *problem, const char *field)
{
    return result_local(FAILED_MESSAGE, "plugin", STATUS(4, 3, 5), "A plugin %s %s", problem,
                        field);
}

static struct result objection_of(const struct hook_result *result)
{
    struct result objection = { .verdict = VERDICT_DEFERRED,
                                .category = "plugin",
                                .reply = result->failure };
    if (result->verdict == HOOK_DROPPED) {
        objection.verdict = VERDICT_DROPPED;
    } else if (objection.reply.code == 0) {
        objection.reply.code = 451;
        objection.reply.status = STATUS(4, 7, 1);
    } else if (objection.reply.code >= 500) {
        objection.verdict = VERDICT_REJECTED;
    }
    return objection;
}

static void go_on(struct attempt_hooks *hooks)
{
    hooks->next(hooks->arg, NULL);
}

static void object(struct attempt_hooks *hooks, struct result objection)
{
    hooks->result = objection;
    hooks->next(hooks->arg, &hooks->result);
}

static void on_result(void *arg, const struct hook_result *result)
{
    struct attempt_hooks *hooks = arg;
    if (result->verdict == HOOK_PASSED)
        hooks->passed(hooks);
    else
        object(hooks, objection_of(result));
}

static void begin(struct attempt_hooks *hooks, hooks_next_fn *next, void *arg)
{
    hook_cancel(&hooks->run);
    hooks->next = next;
    hooks->arg = arg;
}

/* Puts the delivery and its header into the arguments. */
static void run(struct attempt_hooks *hooks, enum hook hook, struct hook_arguments arguments,
                step_fn *passed)
{
    arguments.values[0] = hooks->delivery;
    arguments.header = hooks->header;
    hooks->passed = passed;
    if (hook_wanted(hook))
        hook_run(&hooks->run, hook, &arguments, on_result, hooks);
    else
        passed(hooks);
}

#define WITH(...) ((struct hook_arguments){ .values = { NULL, __VA_ARGS__ } })

static void copy_body_hash(json_t *to, const json_t *from)
{
    static const char *const keys[] = { "hashAlgo", "bodyHash" };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_object_del(to, keys[i]);
        json_set_text(to, keys[i], json_get_text(from, keys[i]));
    }
}

bool attempt_hooks_are_wanted(void)
{
    bool wanted = false;
    for (enum hook hook = HOOK_SENDER_FETCH; hook <= HOOK_SENDER_RESPONSE_ERROR; hook++)
        wanted |= hook_wanted(hook);
    return wanted;
}

struct attempt_hooks *attempt_hooks_new(const struct sender_process *sender, const struct job *job,
                                        const char *from)
{
    if (!attempt_hooks_are_wanted())
        return NULL;
    struct attempt_hooks *hooks = xcalloc(1, sizeof *hooks);
    hooks->original = *job;
    hooks->delivery = view_of_job(job, from, sender->config, sender->zone);
    hooks->body_hash = json_object();
    copy_body_hash(hooks->body_hash, json_object_get(hooks->delivery, "dkim"));
    hooks->header = &hooks->stored_header;
    envelope_header(job->envelope, hooks->header);
    return hooks;
}

void attempt_hooks_cancel(struct attempt_hooks *hooks)
{
    hook_cancel(&hooks->run);
}

void attempt_hooks_free(struct attempt_hooks **handle)
{
    struct attempt_hooks *hooks = *handle;
    if (hooks == NULL)
        return;
    *handle = NULL;
    hook_cancel(&hooks->run);
    json_t *held[] = { hooks->delivery,         hooks->unprepared, hooks->options,
                       hooks->options_as_given, hooks->connection, hooks->error,
                       hooks->body_hash };
    for (size_t i = 0; i < COUNT_OF(held); i++)
        json_decref(held[i]);
    buf_free(&hooks->stored_header);
    edited_job_free(&hooks->fetched);
    edited_job_free(&hooks->prepared);
    free(hooks);
}

/* A hook may assign all of `dkim`, even from what it kept of another message. */
static void restore_body_hash(struct attempt_hooks *hooks)
{
    if (!json_is_object(json_object_get(hooks->delivery, "dkim")))
        json_object_set_new(hooks->delivery, "dkim", json_object());
    copy_body_hash(json_object_get(hooks->delivery, "dkim"), hooks->body_hash);
}

static void take_edits(struct attempt_hooks *hooks, struct edited_job *edited, bool hooks_ran)
{
    restore_body_hash(hooks);
    const char *field = edited_job_read(edited, &hooks->original, hooks->delivery);
    if (field == NULL && hooks_ran)
        edited_job_read_fields(edited, hooks->delivery);
    if (field != NULL)
        object(hooks, local_problem("left a malformed value in", field));
    else
        go_on(hooks);
}

static void after_fetch(struct attempt_hooks *hooks)
{
    if (!json_is_true(json_object_get(hooks->delivery, "isSuppressed"))) {
        take_edits(hooks, &hooks->fetched, hook_wanted(HOOK_SENDER_FETCH));
        return;
    }
    struct result dropped = { .verdict = VERDICT_DROPPED };
    failure_set_cause(&dropped.reply, SPAN("Suppressed by a plugin"));
    object(hooks, dropped);
}

void attempt_hooks_fetch(struct attempt_hooks *hooks, hooks_next_fn *next, void *arg)
{
    begin(hooks, next, arg);
    run(hooks, HOOK_SENDER_FETCH, WITH(NULL), after_fetch);
}

const struct edited_job *attempt_hooks_fetched(const struct attempt_hooks *hooks)
{
    return &hooks->fetched;
}

struct span attempt_hooks_header(const struct attempt_hooks *hooks)
{
    return buf_peek(&hooks->stored_header);
}

void attempt_hooks_connecting(struct attempt_hooks *hooks, hooks_next_fn *next, void *arg)
{
    begin(hooks, next, arg);
    hooks->header = &hooks->stored_header;
    run(hooks, HOOK_SENDER_CONNECTING, WITH(NULL), go_on);
}

/* Connections are shared by route, so a change here would reach other deliveries too. Ignoring it
 * would send mail in a way that the plugin meant to prevent. */
static void after_connect(struct attempt_hooks *hooks)
{
    if (json_equal(hooks->options, hooks->options_as_given))
        go_on(hooks);
    else
        object(hooks,
               local_problem("changed the options of sender:connect, instead of the route in",
                             hook_name(HOOK_SENDER_FETCH)));
}

void attempt_hooks_connect(struct attempt_hooks *hooks, const struct route *route,
                           const struct target *target, hooks_next_fn *next, void *arg)
{
    begin(hooks, next, arg);
    hooks->header = &hooks->stored_header;
    replace(&hooks->options, view_of_target(route, target));
    replace(&hooks->options_as_given, json_deep_copy(hooks->options));
    run(hooks, HOOK_SENDER_CONNECT, WITH(hooks->options), after_connect);
}

void attempt_hooks_tls_error(struct attempt_hooks *hooks, const struct result *error,
                             hooks_next_fn *next, void *arg)
{
    begin(hooks, next, arg);
    replace(&hooks->error, view_of_error(error));
    run(hooks, HOOK_SENDER_TLS_ERROR, WITH(hooks->options, hooks->error), go_on);
}

static void after_headers(struct attempt_hooks *hooks)
{
    take_edits(hooks, &hooks->prepared, true);
}

static void run_headers(struct attempt_hooks *hooks)
{
    run(hooks, HOOK_SENDER_HEADERS, WITH(hooks->connection), after_headers);
}

static void run_connection(struct attempt_hooks *hooks)
{
    run(hooks, HOOK_SENDER_CONNECTION, WITH(hooks->connection), run_headers);
}

/* Or a second host would get an address that was rewritten twice, and each signature twice. */
static void undo_earlier_preparation(struct attempt_hooks *hooks)
{
    if (hooks->unprepared != NULL) {
        json_object_update_new(hooks->delivery, json_deep_copy(hooks->unprepared));
        return;
    }
    static const char *const keys[] = { "envelope", "dkim" };
    hooks->unprepared = json_object();
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set_new(hooks->unprepared, keys[i],
                            json_deep_copy(json_object_get(hooks->delivery, keys[i])));
}

void attempt_hooks_prepare(struct attempt_hooks *hooks, const struct hop *hop, bool reused,
                           struct buf *header, hooks_next_fn *next, void *arg)
{
    begin(hooks, next, arg);
    undo_earlier_preparation(hooks);
    hooks->header = header;
    replace(&hooks->connection, hop != NULL ? view_of_hop(hop) : json_object());
    if (hop == NULL) {
        run_headers(hooks);
        return;
    }
    json_set_text(hooks->delivery, "mxHostname", hop->name);
    json_object_set_new(hooks->delivery, "zoneAddress",
                        view_of_source(hop->local_address, hop->local_name));
    if (reused)
        run_connection(hooks);
    else
        run(hooks, HOOK_SENDER_CONNECTED,
            WITH(hooks->connection, hooks->options, json_boolean(hop->tls_version != NULL)),
            run_connection);
}

const struct edited_job *attempt_hooks_prepared(const struct attempt_hooks *hooks)
{
    return &hooks->prepared;
}

/* The outcome does not wait for it, so that a slow hook cannot lead to a second delivery. */
static void announce_delivery(struct attempt_hooks *hooks)
{
    const char *to = hooks->prepared.job.recipient;
    json_t *info = json_pack("{s[o]s[]s{sos[o]}so}", "accepted", json_of_text(to), "rejected",
                             "envelope", "from", json_of_text(hooks->prepared.from), "to",
                             json_of_text(to), "response", json_of_text(hooks->result.reply.cause));
    json_set_int(info, "messageSize",
                 (int64_t)buf_len(hooks->header) + 2 + hooks->original.body_length);
    hook_announce(
        HOOK_SENDER_DELIVERED,
        &(struct hook_arguments){ .values = { hooks->delivery, info }, .header = hooks->header });
    json_decref(info);
}

/* It is a label in the metrics. */
static bool is_category(const char *text)
{
    return text != NULL && text[0] != '\0' && strlen(text) <= LONGEST_CATEGORY &&
           text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_-")] == '\0';
}

static void after_response_error(struct attempt_hooks *hooks)
{
    struct result result = hooks->result;
    struct span action = span_of(json_get_text(hooks->error, "action"));
    const char *category = json_get_text(hooks->error, "category");
    result.verdict = span_is(action, "reject") ? VERDICT_REJECTED : VERDICT_DEFERRED;
    result.slow_down &= result.verdict == VERDICT_DEFERRED;
    if (is_category(category))
        result.category = category;
    bool known = span_is(action, "reject") || span_is(action, "defer");
    object(hooks, known ? result : local_problem("left a malformed value in", "action"));
}

void attempt_hooks_conclude(struct attempt_hooks *hooks, const struct result *result,
                            const struct hop *hop, hooks_next_fn *next, void *arg)
{
    begin(hooks, next, arg);
    struct result own = hooks->result = *result;
    if (own.verdict == VERDICT_DELIVERED && hook_wanted(HOOK_SENDER_DELIVERED))
        announce_delivery(hooks);
    if (own.verdict != VERDICT_DEFERRED && own.verdict != VERDICT_REJECTED) {
        object(hooks, own);
        return;
    }
    replace(&hooks->connection, view_of_hop(hop));
    replace(&hooks->error, view_of_error(&own));
    run(hooks, HOOK_SENDER_RESPONSE_ERROR, WITH(hooks->connection, hooks->error),
        after_response_error);
}
