/* core/milter: puts each question about a message to all the milters, in order. An SMTP client's
 * sender and recipients are asked about as they come, and an HTTP caller's with its message. */
#include "base/log.h"
#include "server/net/services.h"
#include "server/plugin/built_in.h"
#include "server/plugin/milter/changes.h"
#include "server/plugin/milter/link.h"
#include "server/plugin/milter/macros.h"

/* Of one message. */
struct filtering {
    struct hook_memory memory;
    const struct milter_config *settings; /* A receiver's or the API's settings never change. */
    json_t *macros;
    struct hook_result result; /* Once it is no pass, it stands for the rest of the message. */
    bool is_held;

    struct hook_turn *turn;
    struct milter_question question;
    size_t asked;          /* The position of the milter that has the question. */
    size_t next_recipient; /* Of an HTTP caller's. */
    struct milter_changes changes;
    char *quarantine;            /* The reason that this milter has given, if any. */
    struct milter_link *links[]; /* NULL for a milter that has left. */
};

static void hang_up(struct filtering *filtering)
{
    for (size_t i = 0; i < filtering->settings->servers.count; i++)
        milter_link_free(&filtering->links[i]);
}

static void forget_requests(struct filtering *filtering)
{
    milter_changes_free(&filtering->changes);
    free(filtering->quarantine);
    filtering->quarantine = NULL;
}

static void filtering_free(void *arg)
{
    struct filtering *filtering = arg;
    hook_forget(&filtering->memory);
    hang_up(filtering);
    forget_requests(filtering);
    json_decref(filtering->macros);
    free(filtering);
}

static void end_turn(struct filtering *filtering, struct hook_result result)
{
    struct hook_turn *turn = filtering->turn;
    bool is_last = turn->hook == HOOK_MESSAGE_REWRITE;
    filtering->turn = NULL;
    if (is_last && filtering->is_held)
        json_object_set_new(turn->arguments.values[1], "hold", json_true());
    if (is_last)
        filtering_free(filtering);
    if (result.verdict == HOOK_REFUSED)
        hook_refuse(turn, result.failure);
    else if (result.verdict == HOOK_DROPPED && is_last)
        hook_drop(turn, result.failure.cause);
    else
        hook_pass(turn);
}

static void decide(struct filtering *filtering, enum hook_verdict verdict, struct failure failure)
{
    filtering->result = (struct hook_result){ verdict, failure };
    hang_up(filtering);
    end_turn(filtering, filtering->result);
}

static void discard(struct filtering *filtering, const char *how)
{
    decide(filtering, HOOK_DROPPED,
           failure_local(FAILED_MESSAGE, 0, STATUS(0, 0, 0), "The milter %s %s",
                         filtering->settings->servers.items[filtering->asked], how));
}

static void pose_address(struct filtering *filtering, bool is_sender, const char *address,
                         json_t *parameters)
{
    filtering->question = (struct milter_question){
        .topic = is_sender ? ABOUT_SENDER : ABOUT_RECIPIENT,
        .address = address,
        .parameters = parameters,
    };
    filtering->asked = 0;
    if (is_sender)
        milter_macros_set_sender(filtering->macros, address);
    else
        milter_macros_set_recipient(filtering->macros, address);
}

static void pose_message(struct filtering *filtering)
{
    const struct hook_arguments *message = &filtering->turn->arguments;
    filtering->question = (struct milter_question){ .topic = ABOUT_MESSAGE,
                                                    .header = message->header,
                                                    .body = message->body };
    filtering->asked = 0;
}

static const json_t *recipients_of(const struct hook_turn *turn)
{
    return json_object_get(turn->arguments.values[0], "to");
}

/* False if this turn has no more. */
static bool pose_next(struct filtering *filtering)
{
    if (filtering->turn->hook != HOOK_MESSAGE_REWRITE || filtering->question.topic == ABOUT_MESSAGE)
        return false;
    json_t *to = json_array_get(recipients_of(filtering->turn), filtering->next_recipient++);
    if (to != NULL)
        pose_address(filtering, false, json_string_value(to), NULL);
    else
        pose_message(filtering);
    return true;
}

/* The milter would hang up, which with onFailure = "accept" would let the message past it. */
static bool has_oversized_field(struct span header)
{
    for (struct header_field field; header_next(&header, &field);)
        if (field.line.len >= MILTER_DATA_LIMIT)
            return true;
    return false;
}

static void ask(void *arg);

static void ask_about_message(struct filtering *filtering)
{
    const struct milter_question *question = &filtering->question;
    struct failure refusal;
    if (spool_is_lost(question->body, &refusal))
        decide(filtering, HOOK_REFUSED, refusal);
    else if (has_oversized_field(buf_peek(question->header)))
        decide(filtering, HOOK_REFUSED,
               failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                             "A header field of 64 KiB or more cannot be filtered"));
    else if (question->body->has_long_line)
        spool_wrap(question->body, question->header, ask, filtering);
    else
        milter_link_ask(filtering->links[filtering->asked], question);
}

static void ask(void *arg)
{
    struct filtering *filtering = arg;
    size_t count = filtering->settings->servers.count;
    do {
        while (filtering->asked < count && filtering->links[filtering->asked] == NULL)
            filtering->asked++;
    } while (filtering->asked == count && pose_next(filtering));
    if (filtering->asked == count)
        end_turn(filtering, filtering->result);
    else if (filtering->question.topic == ABOUT_MESSAGE)
        ask_about_message(filtering);
    else
        milter_link_ask(filtering->links[filtering->asked], &filtering->question);
}

static void go_to_next_milter(struct filtering *filtering, bool has_left)
{
    if (has_left)
        milter_link_free(&filtering->links[filtering->asked]);
    forget_requests(filtering);
    filtering->asked++;
    ask(filtering);
}

static void take_fault(struct filtering *filtering, struct span cause)
{
    const struct milter_config *settings = filtering->settings;
    log_event(LEVEL_ERROR, "SCAN_FAILED", FIELD_TEXT("id", json_get_text(filtering->macros, "i")),
              FIELD_TEXT("scanner", "milter"),
              FIELD_TEXT("milter", settings->servers.items[filtering->asked]),
              FIELD_TEXT("action", settings->on_failure), FIELD_SPAN("cause", cause));
    if (span_is(span_of(settings->on_failure), "accept"))
        go_to_next_milter(filtering, true);
    else
        decide(filtering, HOOK_REFUSED,
               failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                             "The message could not be filtered, try again later"));
}

/* An HTTP reply cannot refuse one recipient, and a caller might not notice that one is missing. */
static void take_refusal(struct filtering *filtering, struct failure refusal)
{
    forget_requests(filtering);
    if (filtering->question.topic != ABOUT_RECIPIENT)
        decide(filtering, HOOK_REFUSED, refusal);
    else if (filtering->turn->hook == HOOK_SMTP_RCPT_TO)
        end_turn(filtering, (struct hook_result){ HOOK_REFUSED, refusal });
    else
        decide(filtering, HOOK_REFUSED,
               failure_local(FAILED_MESSAGE, refusal.code, refusal.status, "<%s>: %s",
                             filtering->question.address, refusal.cause));
}

static void take_pass(struct filtering *filtering, bool wants_no_more)
{
    struct failure refusal;
    if (filtering->quarantine != NULL) {
        filtering->is_held = true;
        log_event(LEVEL_INFO, "QUARANTINED",
                  FIELD_TEXT("id", json_get_text(filtering->macros, "i")),
                  FIELD_TEXT("milter", filtering->settings->servers.items[filtering->asked]),
                  FIELD_TEXT("reason", filtering->quarantine));
    }
    if (filtering->question.topic != ABOUT_MESSAGE) {
        go_to_next_milter(filtering, wants_no_more);
        return;
    }
    if (spool_is_lost(filtering->question.body, &refusal)) {
        decide(filtering, HOOK_REFUSED, refusal);
        return;
    }
    milter_changes_make(&filtering->changes, &filtering->turn->arguments);
    if (json_array_size(recipients_of(filtering->turn)) == 0)
        discard(filtering, "removed every recipient");
    else
        go_to_next_milter(filtering, true);
}

static void on_answered(void *arg, const struct milter_reply *answer)
{
    struct filtering *filtering = arg;
    if (answer->kind == MILTER_FAULT)
        take_fault(filtering, answer->text);
    else if (answer->kind == MILTER_REFUSE)
        take_refusal(filtering, answer->refusal);
    else if (answer->kind == MILTER_DISCARD)
        discard(filtering, "discarded it");
    else
        take_pass(filtering, answer->kind == MILTER_ACCEPT);
}

static const char *on_requested(void *arg, const struct milter_reply *request)
{
    struct filtering *filtering = arg;
    if (request->kind != MILTER_QUARANTINE)
        return milter_changes_add(&filtering->changes, &filtering->turn->arguments, request);
    free(filtering->quarantine);
    filtering->quarantine = span_dup(span_head(request->text, 500));
    return NULL;
}

static struct filtering *filtering_new(const json_t *session, const json_t *envelope)
{
    static const struct milter_link_events events = { on_requested, on_answered };
    const struct milter_config *settings = &services_config()->milter;
    size_t count = settings->servers.count;
    struct filtering *filtering =
        xcalloc(1, sizeof *filtering + count * sizeof(struct milter_link *));
    filtering->settings = settings;
    filtering->macros = milter_macros_new(session, envelope);
    for (size_t i = 0; i < count; i++)
        filtering->links[i] = milter_link_new(settings->servers.items[i], filtering->macros,
                                              settings->timeout_ms, &events, filtering);
    return filtering;
}

static void take_turn(struct filtering *filtering, struct hook_turn *turn)
{
    filtering->turn = turn;
    turn->cancel = filtering_free;
    turn->waiting = filtering;
}

static void ask_about_offer(struct filtering *filtering, struct hook_turn *turn)
{
    const json_t *offer = turn->arguments.values[0];
    take_turn(filtering, turn);
    pose_address(filtering, turn->hook == HOOK_SMTP_MAIL_FROM, text_in(offer, "address"),
                 json_object_get(offer, "args"));
    ask(filtering);
}

static void on_transaction_end(void *arg)
{
    struct filtering *filtering = arg;
    if (filtering->turn != NULL)
        hook_refuse(filtering->turn, (struct failure){ .code = 451 });
    filtering_free(filtering);
}

static void on_mail_from(void *state, struct hook_turn *turn)
{
    const json_t *session = turn->arguments.values[1];
    struct filtering *filtering = filtering_new(session, NULL);
    hook_remember(&filtering->memory, session, filtering, on_transaction_end);
    ask_about_offer(filtering, turn);
}

static void on_rcpt_to(void *state, struct hook_turn *turn)
{
    struct filtering *filtering = hook_recall(turn->arguments.values[1]);
    if (filtering != NULL)
        ask_about_offer(filtering, turn);
    else
        hook_pass(turn);
}

static void on_rewrite(void *state, struct hook_turn *turn)
{
    const json_t *envelope = turn->arguments.values[0], *session = turn->arguments.values[2];
    if (json_array_size(recipients_of(turn)) == 0) {
        hook_pass(turn); /* Intake refuses it. */
        return;
    }
    struct filtering *begun = hook_recall(session);
    struct filtering *filtering = begun != NULL ? begun : filtering_new(session, envelope);
    take_turn(filtering, turn);
    if (begun != NULL)
        pose_message(filtering);
    else
        pose_address(filtering, true, text_in(envelope, "from"), NULL);
    ask(filtering);
}

/* The API describes its caller only if this hook has a handler. */
static void on_api_mail(void *state, struct hook_turn *turn)
{
    hook_pass(turn);
}

bool milter_start(const struct config *config, const struct plugin_config *plugin,
                  enum plugin_context context, struct buf *error)
{
    if (!milters_run_in(config, context))
        return true;
    hooks_add_plugin(plugin->key, NULL, NULL);
    hook_add(HOOK_SMTP_MAIL_FROM, on_mail_from);
    hook_add(HOOK_SMTP_RCPT_TO, on_rcpt_to);
    hook_add(HOOK_API_MAIL, on_api_mail);
    hook_add(HOOK_MESSAGE_REWRITE, on_rewrite);
    return true;
}
