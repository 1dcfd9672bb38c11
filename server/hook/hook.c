#include "server/hook/hook.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/loop.h"

enum { ANNOUNCEMENT_LIMIT = 10000 };

struct plugin {
    struct plugin *earlier;
    char *key;
    void *state;
    void (*close)(void *state);
};

struct handler {
    hook_handler_fn *run;
    const struct plugin *plugin;
};

/* The handlers of one reading of the settings. */
struct handler_set {
    size_t references;
    struct plugin *last_plugin;
    struct handler *handlers[HOOKS];
    size_t counts[HOOKS];
};

struct hook_run {
    struct hook_turn turn;
    struct handler_set *set;
    size_t position;
    struct hook_result result;
    struct task proceed;
    struct hook_run **handle;
    hook_done_fn *done;
    void *arg;
};

struct announcement {
    LIST_ENTRY(announcement) link;
    struct hook_run *run;
    struct buf header;
};

static struct handler_set *current;
static struct index memories_by_session;

static struct {
    LIST_HEAD(, announcement) open;
    size_t count;
    bool overflowing;
    void (*quiet)(void);
} announcements;

const char *hook_name(enum hook hook)
{
    static const char *const names[HOOKS] = {
        [HOOK_SMTP_INIT] = "smtp:init",
        [HOOK_SMTP_CONNECT] = "smtp:connect",
        [HOOK_SMTP_SNI] = "smtp:sni",
        [HOOK_SMTP_AUTH] = "smtp:auth",
        [HOOK_SMTP_MAIL_FROM] = "smtp:mail_from",
        [HOOK_SMTP_RCPT_TO] = "smtp:rcpt_to",
        [HOOK_SMTP_DATA] = "smtp:data",
        [HOOK_API_MAIL] = "api:mail",
        [HOOK_MESSAGE_STORE] = "message:store",
        [HOOK_MESSAGE_HEADERS] = "message:headers",
        [HOOK_MESSAGE_QUEUE] = "message:queue",
        [HOOK_QUEUE_ROUTE] = "queue:route",
        [HOOK_QUEUE_RELEASE] = "queue:release",
        [HOOK_QUEUE_BOUNCE] = "queue:bounce",
        [HOOK_QUEUE_DELAYED] = "queue:delayed",
        [HOOK_SENDER_FETCH] = "sender:fetch",
        [HOOK_SENDER_CONNECTING] = "sender:connecting",
        [HOOK_SENDER_CONNECT] = "sender:connect",
        [HOOK_SENDER_CONNECTED] = "sender:connected",
        [HOOK_SENDER_TLS_ERROR] = "sender:tlserror",
        [HOOK_SENDER_CONNECTION] = "sender:connection",
        [HOOK_SENDER_HEADERS] = "sender:headers",
        [HOOK_SENDER_DELIVERED] = "sender:delivered",
        [HOOK_SENDER_RESPONSE_ERROR] = "sender:responseError",
        [HOOK_LOG_ENTRY] = "log:entry",
        [HOOK_MESSAGE_REWRITE] = "message:rewrite",
    };
    return names[hook];
}

bool hook_wanted(enum hook hook)
{
    return current != NULL && current->counts[hook] > 0;
}

static void set_release(struct handler_set *set)
{
    if (set == NULL || --set->references > 0)
        return;
    for (struct plugin *plugin; (plugin = set->last_plugin) != NULL; free(plugin)) {
        set->last_plugin = plugin->earlier;
        if (plugin->close != NULL)
            plugin->close(plugin->state);
        free(plugin->key);
    }
    for (int hook = 0; hook < HOOKS; hook++)
        free(set->handlers[hook]);
    free(set);
}

static void proceed(void *arg)
{
    struct hook_run *run = arg;
    enum hook hook = run->turn.hook;
    if (run->result.verdict == HOOK_PASSED && run->position < run->set->counts[hook]) {
        const struct handler *handler = &run->set->handlers[hook][run->position];
        handler->run(handler->plugin->state, &run->turn);
        return;
    }
    struct hook_run ended = *run;
    hook_cancel(run->handle);
    ended.done(ended.arg, &ended.result);
}

void hook_run(struct hook_run **handle, enum hook hook, const struct hook_arguments *arguments,
              hook_done_fn *done, void *arg)
{
    assert(*handle == NULL);
    if (current == NULL)
        hooks_begin();
    struct hook_run *run = *handle = xmalloc(sizeof *run);
    *run = (struct hook_run){ .turn = { .hook = hook, .arguments = *arguments },
                              .set = current,
                              .handle = handle,
                              .done = done,
                              .arg = arg };
    current->references++;
    for (int i = 0; i < HOOK_VALUES; i++)
        json_incref(arguments->values[i]);
    task_init(&run->proceed, proceed, run);
    task_schedule(&run->proceed);
}

void hook_cancel(struct hook_run **handle)
{
    struct hook_run *run = *handle;
    if (run == NULL)
        return;
    *handle = NULL;
    if (run->turn.cancel != NULL)
        run->turn.cancel(run->turn.waiting);
    task_cancel(&run->proceed);
    for (int i = 0; i < HOOK_VALUES; i++)
        json_decref(run->turn.arguments.values[i]);
    set_release(run->set);
    free(run);
}

struct failure hook_refusal(const struct hook_result *result, int code,
                            struct enhanced_status status, const char *cause)
{
    struct failure refusal = result->failure;
    if (refusal.code < 400 || refusal.code > 599)
        refusal.code = code;
    if (refusal.status.class != refusal.code / 100) {
        refusal.status = status;
        refusal.status.class = (unsigned short)(refusal.code / 100);
    }
    if (refusal.cause[0] == '\0')
        failure_set_cause(&refusal, span_of(cause));
    return refusal;
}

static void announcement_end(void *arg, const struct hook_result *result)
{
    struct announcement *announcement = arg;
    hook_cancel(&announcement->run);
    LIST_REMOVE(announcement, link);
    buf_free(&announcement->header);
    free(announcement);
    if (--announcements.count > 0)
        return;
    announcements.overflowing = false;
    if (announcements.quiet != NULL)
        announcements.quiet();
}

void hook_announce(enum hook hook, const struct hook_arguments *arguments)
{
    if (announcements.count >= ANNOUNCEMENT_LIMIT) {
        if (!announcements.overflowing)
            log_warn("%d hooks are still running, so more such as %s are left out",
                     ANNOUNCEMENT_LIMIT, hook_name(hook));
        announcements.overflowing = true;
        return;
    }
    struct announcement *announcement = xcalloc(1, sizeof *announcement);
    struct hook_arguments own = *arguments;
    if (own.header != NULL) {
        buf_append(&announcement->header, buf_peek(own.header));
        own.header = &announcement->header;
    }
    LIST_INSERT_HEAD(&announcements.open, announcement, link);
    announcements.count++;
    hook_run(&announcement->run, hook, &own, announcement_end, announcement);
}

size_t hooks_announcing(void)
{
    return announcements.count;
}

void hooks_when_quiet(void (*quiet)(void))
{
    announcements.quiet = quiet;
}

static void end_turn(struct hook_turn *turn, enum hook_verdict verdict, struct failure failure)
{
    struct hook_run *run = CONTAINER_OF(turn, struct hook_run, turn);
    turn->cancel = NULL;
    turn->waiting = NULL;
    run->result = (struct hook_result){ verdict, failure };
    run->position++;
    task_schedule(&run->proceed);
}

void hook_pass(struct hook_turn *turn)
{
    end_turn(turn, HOOK_PASSED, (struct failure){ 0 });
}

void hook_refuse(struct hook_turn *turn, struct failure refusal)
{
    end_turn(turn, HOOK_REFUSED, refusal);
}

void hook_drop(struct hook_turn *turn, const char *reason)
{
    struct failure failure = { .scope = FAILED_MESSAGE };
    failure_set_cause(&failure, span_of(reason));
    end_turn(turn, HOOK_DROPPED, failure);
}

struct hook_result hook_failure(const char *hook, const char *plugin, const char *cause)
{
    /* Events feed log:entry, so its own failure must not be one. */
    log_event(span_is(span_of(hook), hook_name(HOOK_LOG_ENTRY)) ? LEVEL_WARN : LEVEL_ERROR,
              "HOOK_FAILED", FIELD_TEXT("hook", hook), FIELD_TEXT("plugin", plugin),
              FIELD_TEXT("cause", cause));
    struct failure failure = failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                           "A local check could not be made, try again later");
    return (struct hook_result){ HOOK_FAILED, failure };
}

void hook_fail(struct hook_turn *turn, const char *format, ...)
{
    const struct hook_run *run = CONTAINER_OF(turn, struct hook_run, turn);
    char cause[800];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    const char *plugin = run->set->handlers[turn->hook][run->position].plugin->key;
    end_turn(turn, HOOK_FAILED, hook_failure(hook_name(turn->hook), plugin, cause).failure);
}

void hook_remember(struct hook_memory *memory, const json_t *session, void *state,
                   void (*ended)(void *state))
{
    *memory = (struct hook_memory){ .session = (uintptr_t)session, .state = state, .ended = ended };
    index_add(&memories_by_session, &memory->entry, KEY_OF(memory->session), memory);
}

static struct hook_memory *memory_of(const json_t *session)
{
    uintptr_t key = (uintptr_t)session;
    return index_find(&memories_by_session, KEY_OF(key));
}

void *hook_recall(const json_t *session)
{
    const struct hook_memory *memory = memory_of(session);
    return memory != NULL ? memory->state : NULL;
}

void hook_forget(struct hook_memory *memory)
{
    if (memory->session != 0)
        index_remove(&memories_by_session, &memory->entry);
    memory->session = 0;
}

void hook_end_transaction(const json_t *session)
{
    const struct hook_memory *memory = memory_of(session);
    if (memory != NULL)
        memory->ended(memory->state);
}

void hooks_begin(void)
{
    set_release(current);
    current = xcalloc(1, sizeof *current);
    current->references = 1;
}

void hooks_end(void)
{
    announcements.quiet = NULL;
    while (!LIST_EMPTY(&announcements.open))
        announcement_end(LIST_FIRST(&announcements.open), NULL);
    set_release(current);
    current = NULL;
}

void hooks_add_plugin(const char *key, void *state, void (*close)(void *state))
{
    struct plugin *plugin = xmalloc(sizeof *plugin);
    *plugin = (struct plugin){ current->last_plugin, xstrdup(key), state, close };
    current->last_plugin = plugin;
}

void hook_add(enum hook hook, hook_handler_fn *handler)
{
    size_t position = current->counts[hook]++;
    current->handlers[hook] =
        xreallocarray(current->handlers[hook], position + 1, sizeof(struct handler));
    current->handlers[hook][position] = (struct handler){ handler, current->last_plugin };
}
