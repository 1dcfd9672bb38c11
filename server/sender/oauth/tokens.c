#include "server/sender/oauth/tokens.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/sender/oauth/grant.h"

#define FIRST_PAUSE_MS SECOND_MS
#define LONGEST_PAUSE_MS MINUTE_MS
#define REPLACEMENT_GAP_MS MINUTE_MS
#define EXPIRY_MARGIN_MS (30 * SECOND_MS) /* To connect and log in. */
#define WIND_DOWN_MS (3 * SECOND_MS)

LIST_HEAD(waiter_list, token_waiter);

struct token {
    struct tokens *tokens;
    struct index_entry entry;
    struct buf key;
    const char *path; /* Of the first relay to use it, for the log. */
    struct grant grant;
    struct waiter_list waiters;

    char *text; /* NULL until the first has come. */
    int64_t asked_ms, renew_ms, usable_until_ms;
    int64_t next_replacement_ms;

    int64_t pause_ms, next_try_ms;
    char problem[sizeof((struct oauth_answer *)0)->problem];
};

struct tokens {
    struct resolver *resolver;
    X509_STORE *trusted;
    const struct index *accounts;
    struct http_client *http; /* NULL until the first request. */
    struct index by_login;
    size_t rotating;
    struct task *on_quiet;
    struct timer patience;
    bool out_of_patience;
};

/* It counts as a relay that cannot be reached, so all of its mail goes again once one login works.
 */
static struct result failure_of(const struct token *token, const struct relay_config *relay)
{
    struct result failure = result_local(FAILED_HOST, "auth", STATUS(4, 7, 0),
                                         "Authentication error: no OAuth token for %s: %s",
                                         relay->path, token->problem);
    failure.dial = DIAL_UNREACHABLE;
    return failure;
}

/* A waiter that is told may wait again, or cancel another. */
static void tell_waiters(struct token *token, bool granted, const char *shortage)
{
    struct waiter_list told = LIST_HEAD_INITIALIZER(told);
    struct token_waiter *waiter;
    while ((waiter = LIST_FIRST(&token->waiters)) != NULL) {
        LIST_REMOVE(waiter, link);
        LIST_INSERT_HEAD(&told, waiter, link);
    }
    while ((waiter = LIST_FIRST(&told)) != NULL) {
        token_done_fn *done = waiter->done;
        tokens_cancel(waiter);
        if (granted) {
            done(waiter->arg, token->text, NULL);
            continue;
        }
        struct result failure =
            shortage != NULL ? result_of_shortage(shortage) : failure_of(token, waiter->relay);
        done(waiter->arg, NULL, &failure);
    }
}

static void on_answer(void *arg, const struct oauth_answer *answer, const char *shortage)
{
    struct token *token = arg;
    token->tokens->rotating -= token->grant.login->refresh_token != NULL;
    task_schedule(token->tokens->on_quiet);
    if (answer->access_token != NULL) {
        int64_t life_ms = answer->lifetime_ms;
        free(token->text);
        token->text = xstrdup(answer->access_token);
        token->renew_ms = token->asked_ms + life_ms / 2;
        token->usable_until_ms = token->asked_ms + life_ms - lesser(life_ms / 20, EXPIRY_MARGIN_MS);
        token->pause_ms = 0;
    } else if (shortage == NULL) {
        memcpy(token->problem, answer->problem, sizeof token->problem);
        token->pause_ms = lesser(greater(2 * token->pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
        token->next_try_ms = elapsed_ms() + token->pause_ms;
        log_event(LEVEL_WARN, "OAUTH_FAILED", FIELD_TEXT("relay", token->path),
                  FIELD_TEXT("cause", token->problem));
    }
    if (answer->access_token == NULL)
        token->next_replacement_ms = 0;
    tell_waiters(token, answer->access_token != NULL, shortage);
}

static void ask_if_idle(struct token *token)
{
    struct tokens *tokens = token->tokens;
    if (grant_is_busy(&token->grant))
        return;
    if (tokens->http == NULL)
        tokens->http = http_client_new(tokens->resolver, tokens->trusted);
    token->grant.http = tokens->http;
    token->asked_ms = elapsed_ms();
    tokens->rotating += token->grant.login->refresh_token != NULL;
    grant_ask(&token->grant);
}

/* Only a service account's token is for one user. */
static struct token *token_for(struct tokens *tokens, const struct relay_config *relay)
{
    const struct relay_login *login = &relay->login;
    const char *account = login->service_account;
    const char *parts[] = { login->token_url,
                            login->client_id,
                            login->client_secret,
                            login->refresh_token,
                            login->scope,
                            account,
                            account != NULL ? login->user : NULL };
    struct buf key = { 0 };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        wire_put_text(&key, parts[i]);
    struct token *token = index_find(&tokens->by_login, buf_peek(&key));
    if (token != NULL) {
        buf_free(&key);
        return token;
    }
    token = xmalloc(sizeof *token);
    *token = (struct token){ .tokens = tokens,
                             .key = key,
                             .path = relay->path,
                             .grant = { .login = login, .done = on_answer, .arg = token } };
    if (account != NULL)
        token->grant.account = index_find(tokens->accounts, span_of(account));
    index_add(&tokens->by_login, &token->entry, buf_peek(&token->key), token);
    return token;
}

static bool is_current(const struct token *token, const char *text)
{
    return text != NULL && span_equal(span_of(token->text), span_of(text));
}

/* A refused token stays in use meanwhile, as the fault may lie with one of the logins that share
 * it. */
void tokens_get(struct tokens *tokens, struct token_waiter *waiter,
                const struct relay_config *relay, const char *refused, token_done_fn *done,
                void *arg)
{
    struct token *token = token_for(tokens, relay);
    int64_t now_ms = elapsed_ms();
    bool may_ask = now_ms >= token->next_try_ms;
    if (now_ms < token->usable_until_ms && !is_current(token, refused)) {
        if (now_ms >= token->renew_ms && may_ask)
            ask_if_idle(token);
        done(arg, token->text, NULL);
    } else if (may_ask) {
        if (is_current(token, refused))
            token->next_replacement_ms = now_ms + REPLACEMENT_GAP_MS;
        *waiter = (struct token_waiter){ .relay = relay, .done = done, .arg = arg };
        LIST_INSERT_HEAD(&token->waiters, waiter, link);
        ask_if_idle(token);
    } else {
        struct result failure = failure_of(token, relay);
        done(arg, NULL, &failure);
    }
}

void tokens_cancel(struct token_waiter *waiter)
{
    if (waiter->done != NULL)
        LIST_REMOVE(waiter, link);
    waiter->done = NULL;
}

bool tokens_can_replace(struct tokens *tokens, const struct relay_config *relay,
                        const char *refused)
{
    const struct token *token = token_for(tokens, relay);
    return !is_current(token, refused) || grant_is_busy(&token->grant) ||
           elapsed_ms() >= token->next_replacement_ms;
}

bool tokens_are_rotating(const struct tokens *tokens)
{
    return tokens->rotating > 0 && !tokens->out_of_patience;
}

static void on_patience_over(void *arg)
{
    struct tokens *tokens = arg;
    tokens->out_of_patience = true;
    task_schedule(tokens->on_quiet);
}

void tokens_wind_down(struct tokens *tokens)
{
    timer_start(&tokens->patience, WIND_DOWN_MS);
}

struct tokens *tokens_new(struct resolver *resolver, X509_STORE *trusted,
                          const struct index *accounts, struct task *on_quiet)
{
    struct tokens *tokens = xmalloc(sizeof *tokens);
    *tokens = (struct tokens){
        .resolver = resolver, .trusted = trusted, .accounts = accounts, .on_quiet = on_quiet
    };
    timer_init(&tokens->patience, on_patience_over, tokens);
    return tokens;
}

void tokens_free(struct tokens **handle)
{
    struct tokens *tokens = *handle;
    for (struct token *token; (token = index_any(&tokens->by_login)) != NULL;) {
        index_remove(&tokens->by_login, &token->entry);
        grant_clear(&token->grant);
        buf_free(&token->key);
        free(token->text);
        free(token);
    }
    timer_stop(&tokens->patience);
    http_client_free(&tokens->http);
    free(tokens);
    *handle = NULL;
}
