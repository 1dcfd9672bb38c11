#include "server/api/test_auth.h"

#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/loop.h"
#include "server/api/access.h"
#include "server/api/api.h"

struct held_answer {
    LIST_ENTRY(held_answer) link;
    struct request *request;
    struct timer penalty;
    bool is_right;
};

static LIST_HEAD(, held_answer) held_answers;
static bool draining;

static bool is_right_login(struct span given)
{
    const struct api_config *config = &api.config->api;
    if (config->user == NULL || config->pass == NULL)
        return false;
    char *login = xasprintf("%s:%s", config->user, config->pass);
    struct buf encoded = { 0 };
    buf_append_base64(&encoded, login, strlen(login));
    bool same = secrets_equal(given, buf_peek(&encoded));
    buf_free(&encoded);
    free(login);
    return same;
}

static void answer(struct request *request, bool is_right)
{
    json_t *now = json_of_time(wall_ms());
    if (is_right) {
        reply_json(request, 200,
                   json_pack("{soso}", "user", json_of_text(api.config->api.user), "time", now));
        return;
    }
    reply_header(request, "WWW-Authenticate", "Basic realm=\"Secure Area\"");
    reply_json(request, 401, json_pack("{soss}", "time", now, "error", "Authentication required"));
}

static void answer_stopping(struct request *request)
{
    reply_error(request, 503, "The relay is restarting or stopping");
}

static void on_penalty_served(void *arg)
{
    struct held_answer *held = arg;
    answer(held->request, held->is_right);
}

static void hold_back(struct request *request, bool is_right, int64_t wait_ms)
{
    struct held_answer *held = request->state = xmalloc(sizeof *held);
    *held = (struct held_answer){ .request = request, .is_right = is_right };
    LIST_INSERT_HEAD(&held_answers, held, link);
    timer_init(&held->penalty, on_penalty_served, held);
    timer_start(&held->penalty, wait_ms);
}

static void release(struct request *request)
{
    struct held_answer *held = request->state;
    timer_stop(&held->penalty);
    LIST_REMOVE(held, link);
    free(held);
}

/* A success is held back like a failure: otherwise silence would be as good as an answer. */
static void check_login(struct request *request, struct span given)
{
    int64_t wait_ms = penalty_ms(api.penalties, &request->peer);
    if (wait_ms == PENALTY_BARRED) {
        static const char reason[] = "Too many failed logins; try again later";
        access_log_denial(request, 429, reason);
        reply_error(request, 429, "%s", reason);
        return;
    }
    bool is_right = is_right_login(given);
    if (!is_right) {
        penalty_add(api.penalties, &request->peer);
        access_log_denial(request, 401, "The user or password is wrong");
    }
    if (wait_ms == 0)
        answer(request, is_right);
    else if (draining)
        answer_stopping(request);
    else
        hold_back(request, is_right, wait_ms);
}

static void get_test_auth(struct request *request)
{
    struct span given = span_of(request_header(request, "Authorization"));
    /* Many clients ask without a login first, which is no guess. */
    if (span_is(span_cut(&given, ' '), "Basic"))
        check_login(request, span_trim(given));
    else
        answer(request, false);
}

const struct handler test_auth_handler = { .end = get_test_auth, .release = release };

void test_auth_give_up(void)
{
    draining = true;
    struct held_answer *held;
    LIST_FOREACH (held, &held_answers, link)
        answer_stopping(held->request);
}
