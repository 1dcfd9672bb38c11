/* core/http-config: a web service refuses a message, or adds keys to its envelope. */
#include "base/log.h"
#include "server/hook/hook.h"
#include "server/net/services.h"
#include "server/plugin/built_in.h"
#include "server/plugin/web_request.h"

enum { ANSWER_LIMIT = 1 << 20 };

/* In the session, from MAIL until there is an envelope. */
static const char answer_key[] = "httpConfig";

struct inquiry {
    struct hook_turn *turn;
    struct web_request *request;
};

static void inquiry_free(void *arg)
{
    struct inquiry *inquiry = arg;
    web_request_cancel(&inquiry->request);
    free(inquiry);
}

static void defer_for(struct hook_turn *turn, const char *cause)
{
    log_event(LEVEL_ERROR, "HTTP_CONFIG_FAILED", FIELD_TEXT("cause", cause));
    hook_refuse(turn, failure_local(FAILED_MESSAGE, 442, STATUS(4, 3, 0),
                                    "The sender's settings are unavailable, try again later"));
}

static struct failure refusal_in(const json_t *answer)
{
    uint64_t code = (uint64_t)json_get_int(answer, "code");
    if (code == 0 && !span_to_u64(span_of(json_get_text(answer, "code")), &code))
        code = 0;
    if (code < 400 || code > 599)
        code = 550;
    const char *text = json_get_text(answer, "error");
    return failure_local(FAILED_MESSAGE, (int)code, STATUS((unsigned short)(code / 100), 7, 1),
                         "%s", text != NULL ? text : "Sender refused");
}

static void obey(struct hook_turn *turn, json_t *answer)
{
    if (json_is_truthy(json_object_get(answer, "error"))) {
        hook_refuse(turn, refusal_in(answer));
        return;
    }
    if (turn->hook == HOOK_API_MAIL)
        json_object_update(turn->arguments.values[0], answer);
    else
        json_object_set(turn->arguments.values[1], answer_key, answer);
    hook_pass(turn);
}

static void on_answer(void *arg, const struct http_response *response)
{
    struct hook_turn *turn = ((struct inquiry *)arg)->turn;
    inquiry_free(arg);
    json_t *answer = response->error == NULL ? json_read(response->body, NULL) : NULL;
    if (json_is_object(answer))
        obey(turn, answer);
    else
        defer_for(turn, response->error != NULL ? response->error : "the answer is no JSON object");
    json_decref(answer);
}

static void ask(struct hook_turn *turn, const char *sender_key)
{
    static const struct text_pair session_keys[] = {
        { "origin", "remoteAddress" },
        { "originhost", "clientHostname" },
        { "transhost", "hostNameAppearsAs" },
        { "transtype", "transmissionType" },
        { "user", "user" },
    };
    struct buf form = { 0 };
    http_form_add(&form, "from", text_in(turn->arguments.values[0], sender_key));
    for (size_t i = 0; i < COUNT_OF(session_keys); i++)
        http_form_add(&form, session_keys[i].name,
                      text_in(turn->arguments.values[1], session_keys[i].value));

    const struct http_config_config *settings = &services_config()->http_config;
    struct inquiry *inquiry = xmalloc(sizeof *inquiry);
    *inquiry = (struct inquiry){ .turn = turn };
    turn->cancel = inquiry_free;
    turn->waiting = inquiry;
    web_post(&inquiry->request,
             &(struct http_request){ .url = settings->url,
                                     .timeout_ms = settings->timeout_ms,
                                     .response_limit = ANSWER_LIMIT,
                                     .done = on_answer,
                                     .arg = inquiry },
             "application/x-www-form-urlencoded", &form);
}

static void on_mail_from(void *state, struct hook_turn *turn)
{
    json_object_del(turn->arguments.values[1], answer_key);
    ask(turn, "address");
}

static void on_data(void *state, struct hook_turn *turn)
{
    json_t *session = turn->arguments.values[1];
    json_object_update(turn->arguments.values[0], json_object_get(session, answer_key));
    json_object_del(session, answer_key);
    hook_pass(turn);
}

static void on_api_mail(void *state, struct hook_turn *turn)
{
    ask(turn, "from");
}

bool http_config_start(const struct config *config, const struct plugin_config *plugin,
                       enum plugin_context context, struct buf *error)
{
    hooks_add_plugin(plugin->key, NULL, NULL);
    if (context == CONTEXT_RECEIVER) {
        hook_add(HOOK_SMTP_MAIL_FROM, on_mail_from);
        hook_add(HOOK_SMTP_DATA, on_data);
    } else if (context == CONTEXT_MAIN) {
        hook_add(HOOK_API_MAIL, on_api_mail);
    }
    return true;
}
