/* server/plugin/http_auth.c - core/http-auth has a web service check the passwords. */
#include "server/plugin/built_in.h"

#include <string.h>

#include "server/hook/hook.h"
#include "server/net/services.h"

enum { RESPONSE_LIMIT = 1 << 20 };

struct question {
    struct hook_turn *turn;
    struct http_call *call;
};

static void forget(void *waiting)
{
    struct question *question = waiting;
    http_cancel(&question->call);
    free(question);
}

static void refuse(struct hook_turn *turn)
{
    hook_refuse(turn, failure_local(FAILED_MESSAGE, 535, STATUS(5, 7, 8), "Authentication failed"));
}

/* A redirect is not followed: the password goes only where the operator said. */
static void on_response(void *arg, const struct http_response *response)
{
    struct hook_turn *turn = ((struct question *)arg)->turn;
    long status = response->status;
    forget(arg);
    if (response->error != NULL)
        hook_fail(turn, "%s: %s", response->host, response->error);
    else if (status / 100 == 2)
        hook_pass(turn);
    else if (status / 100 == 4 && status != 408 && status != 429)
        refuse(turn);
    else
        hook_fail(turn, "%s answered with status %ld", response->host, status);
}

static void ask(const char *url, struct hook_turn *turn, const char *user, const char *password)
{
    struct question *question = xcalloc(1, sizeof *question);
    struct http_request request = { .url = url,
                                    .user_agent = "godwit/" PACKAGE_VERSION,
                                    .user = user,
                                    .password = password,
                                    .timeout_ms = services_config()->http_auth.timeout_ms,
                                    .response_limit = RESPONSE_LIMIT,
                                    .local_name = true,
                                    .done = on_response,
                                    .arg = question };
    question->turn = turn;
    turn->cancel = forget;
    turn->waiting = question;
    http_get(services_http(), &question->call, &request);
}

static bool has_password_file(const char *key)
{
    const struct config *config = services_config();
    for (size_t i = 0; i < config->interface_count; i++)
        if (span_equal(span_of(config->interfaces[i].key), span_of(key)))
            return config->interfaces[i].password_file != NULL;
    return false;
}

static void on_auth(void *url, struct hook_turn *turn)
{
    const json_t *auth = turn->arguments.values[0], *session = turn->arguments.values[1];
    const char *user = json_get_text(auth, "username");
    const char *password = json_get_text(auth, "password");
    bool vouched_for = span_is(span_of(json_get_text(auth, "method")), "XCLIENT");
    if (vouched_for || has_password_file(json_get_text(session, "interface")))
        hook_pass(turn);
    else if (user == NULL || password == NULL || strchr(user, ':') != NULL)
        refuse(turn); /* In Basic authentication, a colon would end the user's name early. */
    else
        ask(url, turn, user, password);
}

bool http_auth_start(const struct config *config, const struct plugin_config *plugin,
                     enum plugin_context context, struct buf *error)
{
    if (context != CONTEXT_RECEIVER)
        return true;
    const char *url = config->http_auth.url;
    int length = (int)strcspn(url, "#");
    char separator = memchr(url, '?', (size_t)length) != NULL ? '&' : '?';
    hooks_add_plugin(plugin->key, xasprintf("%.*s%ctransport=SMTP", length, url, separator), free);
    hook_add(HOOK_SMTP_AUTH, on_auth);
    return true;
}
