#include "server/queue/methods.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/index.h"
#include "server/ipc/link.h"

enum {
    OPEN_QUESTIONS_LIMIT = 10000,
    BODY_LIMIT = CHANNEL_FRAME_LIMIT - (1 << 20),
};

struct method {
    struct index_entry entry;
    method_fn *run;
};

struct question {
    LIST_ENTRY(question) link;
    struct channel *channel; /* NULL if nobody waits. */
    int64_t tag;
    json_t *parameters;
};

static struct index methods;
static LIST_HEAD(, question) questions = LIST_HEAD_INITIALIZER(questions);
static size_t open_questions;

void method_add(const char *name, method_fn *run)
{
    struct method *method = xmalloc(sizeof *method);
    method->run = run;
    index_add(&methods, &method->entry, span_of(name), method);
}

void answer_with(struct question *question, const struct call_answer *answer)
{
    if (answer->body.len > BODY_LIMIT) {
        json_decref(answer->next);
        answer_error(question, 500, "The answer is too large");
        return;
    }
    if (question->channel != NULL) {
        struct buf *out = channel_begin(question->channel, LINK_ANSWER);
        wire_put_int(out, question->tag);
        wire_put_int(out, answer->status);
        wire_put_text(out, answer->content_type);
        wire_put_span(out, answer->body);
        if (answer->next != NULL)
            json_write(answer->next, out);
        channel_end(question->channel);
    }
    json_decref(answer->next);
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

void answer_error(struct question *question, int status, const char *format, ...)
{
    char text[800];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    answer_json(question, status, json_pack("{so}", "error", json_of_text(text)));
}

bool methods_take_call(struct channel *channel, struct wire *payload)
{
    int64_t tag = wire_int(payload);
    const char *name = wire_text(payload);
    if (payload->bad)
        return false;
    json_t *parameters = payload->rest.len > 0 ? json_read(payload->rest, NULL) : json_object();
    struct question *question = xmalloc(sizeof *question);
    *question = (struct question){ .channel = tag != 0 ? channel : NULL,
                                   .tag = tag,
                                   .parameters = parameters };
    LIST_INSERT_HEAD(&questions, question, link);
    const struct method *method = index_find(&methods, span_of(name));
    if (++open_questions > OPEN_QUESTIONS_LIMIT)
        answer_error(question, 503, "The queue has too many questions open");
    else if (method == NULL)
        answer_error(question, 501, "The queue has no method %s", name);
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
