/* server/ctl/status.c - the relay's state, once or live. */
#include <poll.h>

#include "base/clock.h"
#include "server/ctl/dashboard.h"
#include "server/ctl/output.h"
#include "server/ctl/screen.h"
#include "server/ctl/words.h"

#define RANKINGS "volume|bounces|backlog"

enum { USUAL_INTERVAL_MS = 2000 };

static void print_state(json_t *state, bool as_json)
{
    struct buf lines = { 0 };
    if (as_json)
        print_json(state);
    else
        dashboard_render(state, window_size().width, SIZE_MAX, &lines);
    fputs(buf_text(&lines), stdout);
    buf_free(&lines);
}

static int status(struct relay *relay, const struct arguments *arguments)
{
    json_t *state = dashboard_fetch(relay);
    if (state == NULL)
        return relay->status;
    print_state(state, option_given(arguments, "json"));
    bool working = json_is_true(json_object_get(state, "storeAvailable"));
    json_decref(state);
    return working ? EXIT_SUCCESS : EXIT_PARTLY;
}

const struct command status_command = {
    .name = "status",
    .summary = "show counts, backlogs, limits and failures by zone and provider",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = status,
};

struct top {
    const char *by;
    struct relay *relay;
    int64_t interval_ms, frames_left;
    json_t *state;      /* The last that came. */
    struct buf trouble; /* Why no newer one did. */
    struct screen screen;
    bool quitting;
};

static void sample(struct top *top)
{
    json_t *state = dashboard_fetch(top->relay);
    buf_clear(&top->trouble);
    if (state == NULL) {
        buf_append(&top->trouble, buf_peek(&top->relay->cause));
        return;
    }
    dashboard_add_rates(state, top->state);
    dashboard_add_senders(top->relay, state, top->by);
    json_decref(top->state);
    top->state = state;
}

static void draw(struct top *top)
{
    struct window window = window_size();
    struct buf lines = { 0 };
    if (buf_len(&top->trouble) > 0) {
        buf_append_text(&lines, "STALE: ");
        text_append(&lines, buf_peek(&top->trouble), SIZE_MAX);
        buf_append_byte(&lines, '\n');
        window.height--;
    }
    dashboard_render(top->state, window.width, window.height, &lines);
    screen_draw(buf_peek(&lines));
    buf_free(&lines);
}

/* False once it is time to quit. */
static bool attend(struct top *top, int64_t timeout_ms)
{
    enum screen_event event = top->quitting ? SCREEN_QUIT : screen_wait(&top->screen, timeout_ms);
    if (event == SCREEN_REDRAW)
        draw(top);
    top->quitting = event == SCREEN_QUIT;
    return !top->quitting;
}

static bool attend_meanwhile(void *top)
{
    return attend(top, 0);
}

static void run_on_screen(struct top *top)
{
    top->relay->keep_waiting = attend_meanwhile;
    top->relay->arg = top;
    while (!top->quitting) {
        draw(top);
        for (int64_t left = top->interval_ms, due = elapsed_ms() + left;
             left > 0 && attend(top, left);)
            left = due - elapsed_ms();
        if (!top->quitting)
            sample(top);
    }
    screen_close(&top->screen);
}

/* Returns the exit status of the last frame. */
static int run_in_pipe(struct top *top, bool as_json)
{
    for (;; sample(top)) {
        bool fresh = buf_len(&top->trouble) == 0;
        if (fresh)
            print_state(top->state, as_json);
        if (--top->frames_left == 0)
            return fresh ? EXIT_SUCCESS : top->relay->status;
        if (!fresh)
            complain("%s", buf_text(&top->trouble));
        else if (!as_json)
            putchar('\n');
        if (fflush(stdout) != 0)
            return EXIT_FAILURE;
        poll(NULL, 0, (int)top->interval_ms);
    }
}

static bool read_interval(const char *text, int64_t *interval_ms)
{
    char *end;
    double seconds = strtod(text, &end);
    bool valid = *end == '\0' && seconds >= 0.1 && seconds <= 3600;
    if (valid)
        *interval_ms = (int64_t)(seconds * SECOND_MS);
    return valid;
}

static int watch(struct relay *relay, const struct arguments *arguments)
{
    struct top top = { .relay = relay, .interval_ms = USUAL_INTERVAL_MS, .frames_left = INT64_MAX };
    const char *interval = option_text(arguments, "interval");
    bool as_json = option_given(arguments, "json");
    if (interval != NULL && !read_interval(interval, &top.interval_ms))
        return usage_error(arguments, "--interval takes seconds, from 0.1 to 3600");
    if (!option_number(arguments, "count", 1, INT32_MAX, &top.frames_left))
        return EXIT_USAGE;
    top.by = option_text(arguments, "by");
    if (top.by != NULL && !lists(RANKINGS, '|', span_of(top.by)))
        return usage_error(arguments, "--by takes volume, bounces or backlog");
    int result = EXIT_SUCCESS;
    sample(&top);
    if (top.state == NULL)
        result = relay->status;
    else if (!as_json && !option_given(arguments, "count") && screen_open(&top.screen))
        run_on_screen(&top);
    else
        result = run_in_pipe(&top, as_json);
    json_decref(top.state);
    buf_free(&top.trouble);
    return result;
}

const struct command top_command = {
    .name = "top",
    .summary = "watch the status live, with rates and who is sending",
    .details = "The key q ends it.\n",
    .options = { OPTIONS({ "interval", "SECONDS", "between updates (2)" },
                         { "by", RANKINGS, "rank tenants and logins by this (volume)" },
                         { "count", "COUNT", "print this many updates, one below the other" },
                         JSON_OPTION),
                 relay_options },
    .with_relay = watch,
};
