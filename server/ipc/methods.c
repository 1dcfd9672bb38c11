#include "server/ipc/methods.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/index.h"
#include "base/log.h"

enum {
    OPEN_QUESTIONS_LIMIT = 10000,
    BODY_LIMIT = CHANNEL_FRAME_LIMIT - (1 << 20),
};

struct method {
    struct index_entry entry;
    unsigned roles;
    method_fn *run;
};

struct question {
    LIST_ENTRY(question) link;
    struct channel *channel; /* NULL if nobody waits. */
    int64_t tag;
    json_t *parameters;
    struct timer late;
};

static struct index methods;
static LIST_HEAD(, question) questions = LIST_HEAD_INITIALIZER(questions);
static size_t open_questions;

void method_add_for(unsigned roles, const char *name, method_fn *run)
{
    struct method *method = xmalloc(sizeof *method);
    *method = (struct method){ .roles = roles, .run = run };
    index_add(&methods, &method->entry, span_of(name), method);
}

void method_add(const char *name, method_fn *run)
{
    method_add_for(FROM_API, name, run);
}

const char *question_tenant(const struct question *question)
{
    return json_get_text(question->parameters, "tenant");
}

void answer_with(struct question *question, const struct call_answer *answer)
{
    if (answer->body.len > BODY_LIMIT) {
        json_decref(answer->next);
        answer_error(question, 500, "The answer is too large");
        return;
    }
    if (question->channel != NULL)
        link_send_answer(question->channel, question->tag, answer);
    json_decref(answer->next);
    timer_stop(&question->late);
    json_decref(question->parameters);
    LIST_REMOVE(question, link);
    open_questions--;
    free(question);
}

void answer_json(struct question *question, int status, json_t *body)
{
    struct buf text = { 0 };
    json_write(body, &text);
    json_decref(body);
    answer_with(question,
                &(struct call_answer){ status, "application/json", buf_peek(&text), NULL });
    buf_free(&text);
}

void question_watch(struct question *question, int64_t after_ms, loop_fn *late)
{
    timer_stop(&question->late);
    if (late == NULL)
        return;
    timer_init(&question->late, late, question);
    timer_start(&question->late, after_ms);
}

void answer_meanwhile(struct question *question, int status, json_t *body)
{
    struct buf text = { 0 };
    json_write(body, &text);
    json_decref(body);
    if (question->channel != NULL)
        link_send_answer(
            question->channel, question->tag,
            &(struct call_answer){ status, "application/json", buf_peek(&text), NULL });
    question->channel = NULL;
    buf_free(&text);
}

void answer_error(struct question *question, int status, const char *format, ...)
{
    char text[800];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    answer_json(question, status, json_pack("{so}", "error", json_of_text(text)));
}

bool methods_take_call(struct channel *channel, enum role peer, struct wire *payload)
{
    struct call_request call;
    if (!link_read_call(payload, &call))
        return false;
    const struct method *method = index_find(&methods, span_of(call.method));
    if (((method != NULL ? method->roles : FROM_API) & 1U << peer) == 0) {
        log_error("a child called the method %.80s, which its role may not", call.method);
        return false;
    }
    json_t *parameters = call.parameters.len > 0 ? json_read(call.parameters, NULL) : json_object();
    struct question *question = xmalloc(sizeof *question);
    *question = (struct question){ .channel = call.tag != 0 ? channel : NULL,
                                   .tag = call.tag,
                                   .parameters = parameters };
    timer_init(&question->late, NULL, question);
    LIST_INSERT_HEAD(&questions, question, link);
    if (++open_questions > OPEN_QUESTIONS_LIMIT)
        answer_error(question, 503, "The queue has too many questions open");
    else if (method == NULL)
        answer_error(question, 501, "The queue has no method %s", call.method);
    else if (!json_is_object(parameters))
        answer_error(question, 400, "The parameters are nested too deeply");
    else
        method->run(question, parameters);
    return true;
}

void methods_forget(const struct channel *channel)
{
    struct question *question;
    LIST_FOREACH (question, &questions, link)
        if (question->channel == channel)
            question->channel = NULL;
}
