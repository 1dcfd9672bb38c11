#include "server/queue/dispatch/shaping.h"

#include <string.h>

#include "base/index.h"
#include "server/queue/dispatch/senders.h"
#include "server/queue/limits/leased_limit.h"
#include "server/queue/limits/rate.h"
#include "server/queue/limits/redis_sync.h"
#include "server/queue/queue.h"

enum {
    SCOPES = 2, /* The domain and the provider. */
    SWEEP_MS = 10000,
    /* A line yields to another domain after this many messages, or once it has rested this long. */
    LINE_TURN = 10,
    LINE_REST_MS = 20,
    FIRST_SLOW_GAP_MS = 100,
    LAST_SLOW_GAP_MS = 60000,
    RECOVERY_STEPS = 5, /* In each shaping.recoveryTime, which halves the gap. */
};

#define RECOVERY_STEP 0.87
/* The longest that a lifted limit can go unnoticed. */
#define BOOKING_HORIZON_MS (15 * MINUTE_MS)

/* What one address has sent to one domain or provider. The limits stay in the settings. */
struct gate {
    struct index_entry entry;
    LIST_ENTRY(gate) link;
    LIST_HEAD(, line_link) lines;
    struct leased_limit open;
    struct rate messages, connections;
    double booked_until_ms; /* For mail that was set aside. */
    double slow_gap_ms;     /* 0 unless a reply has slowed it down. */
    int64_t slowed_ms, recovered_ms;
    struct wait_list waiting;
    char key[];
};

struct line {
    int64_t id;
    struct index_entry entry;
    LIST_ENTRY(line) link;
    struct line_link {
        LIST_ENTRY(line_link) link;
        struct gate *gate;
        struct line *line;
    } links[SCOPES];
    struct sender *sender;
    enum { LINE_BUSY, LINE_IDLE, LINE_CLOSING } state;
    int64_t messages, most_messages, idle_since_ms;
    char *route; /* Jobs with the same may use it. */
};

struct scope {
    struct gate *gate; /* NULL if nothing limits it. */
    struct shaping_config limits;
    double set_gap_ms; /* Between messages, but for any slowdown. */
};

static struct index gate_index, line_index;
static LIST_HEAD(, gate) gates = LIST_HEAD_INITIALIZER(gates);
static LIST_HEAD(, line) lines = LIST_HEAD_INITIALIZER(lines);
static struct timer sweep_timer;

static double after_recovery(double gap_ms, int64_t steps)
{
    for (; gap_ms > 0 && steps > 0; steps--)
        gap_ms = gap_ms > 1 ? gap_ms * RECOVERY_STEP : 0;
    return gap_ms;
}

static int64_t recovery_step_ms(void)
{
    return queue.config->recovery_time_ms / RECOVERY_STEPS + 1;
}

static double slow_gap_ms(struct gate *gate)
{
    if (gate->slow_gap_ms > 0) {
        int64_t steps = (elapsed_ms() - gate->recovered_ms) / recovery_step_ms();
        gate->slow_gap_ms = after_recovery(gate->slow_gap_ms, steps);
        gate->recovered_ms += steps * recovery_step_ms();
    }
    return gate->slow_gap_ms;
}

static void sweep(void *arg)
{
    for (struct gate *next, *gate = LIST_FIRST(&gates); gate != NULL; gate = next) {
        next = LIST_NEXT(gate, link);
        if (gate->open.used > 0 || !wait_list_is_empty(&gate->waiting) || slow_gap_ms(gate) > 0 ||
            !rate_is_idle(&gate->messages) || !rate_is_idle(&gate->connections))
            continue;
        index_remove(&gate_index, &gate->entry);
        LIST_REMOVE(gate, link);
        leased_limit_free(&gate->open);
        free(gate);
    }
    if (!LIST_EMPTY(&gates))
        timer_start(&sweep_timer, SWEEP_MS);
}

static void line_close(struct line *line)
{
    line->state = LINE_CLOSING;
    senders_close_line(line->sender, line->id);
}

static void on_allotted(struct leased_limit *open)
{
    struct gate *gate = CONTAINER_OF(open, struct gate, open);
    const struct line_link *link;
    LIST_FOREACH (link, &gate->lines, link)
        if (link->line->state == LINE_IDLE && leased_limit_is_exceeded(open))
            line_close(link->line);
    wait_list_wake(&gate->waiting, 0);
}

static void wake_gate(void *gate)
{
    wait_list_wake(&((struct gate *)gate)->waiting, 0);
}

static struct gate *gate_get(struct span key)
{
    struct gate *gate = index_find(&gate_index, key);
    if (gate != NULL)
        return gate;
    if (LIST_EMPTY(&gates)) {
        timer_init(&sweep_timer, sweep, NULL);
        timer_start(&sweep_timer, SWEEP_MS);
    }
    gate = xcalloc(1, sizeof *gate + key.len);
    key.ptr = memcpy(gate->key, key.ptr, key.len);
    wait_list_init(&gate->waiting);
    leased_limit_init(&gate->open, "connections", key);
    gate->open.changed = on_allotted;
    gate->messages =
        (struct rate){ .kind = "messageRate", .name = key, .answered = wake_gate, .arg = gate };
    gate->connections =
        (struct rate){ .kind = "connectionRate", .name = key, .answered = wake_gate, .arg = gate };
    index_add(&gate_index, &gate->entry, key, gate);
    LIST_INSERT_HEAD(&gates, gate, link);
    return gate;
}

static struct gate *find_gate(const char *kind, const char *name, const char *source, bool create)
{
    static struct buf key;
    if (!create && LIST_EMPTY(&gates))
        return NULL;
    buf_clear(&key);
    buf_printf(&key, "%s %s %s", kind, source, name);
    return create ? gate_get(buf_peek(&key)) : index_find(&gate_index, buf_peek(&key));
}

static bool limits_lines(const struct shaping_config *limits)
{
    return limits->connections > 0 || limits->connection_gap_ms > 0 ||
           limits->messages_per_connection > 0;
}

static struct scope scope_of(const char *kind, const char *name, const char *source,
                             const struct shaping_config *limits)
{
    struct scope scope = { 0 };
    if (limits != NULL)
        scope.limits = *limits;
    scope.gate = find_gate(kind, name, source,
                           limits_lines(&scope.limits) || scope.limits.message_gap_ms > 0);
    if (scope.gate == NULL)
        return scope;
    scope.set_gap_ms = scope.limits.message_gap_ms;
    if (slow_gap_ms(scope.gate) > scope.limits.message_gap_ms)
        scope.limits.message_gap_ms = scope.gate->slow_gap_ms;
    scope.gate->open.limit = scope.limits.connections;
    return scope;
}

static void find_scopes(const struct path *path, struct scope scopes[SCOPES])
{
    scopes[0] = scope_of("domain", path->domain, path->source,
                         &config_domain(queue.config, path->domain)->limits);
    scopes[1] = scope_of("provider", path->provider.name, path->source, path->provider.limits);
}

static void count_lines(struct gate *gate, int change)
{
    leased_limit_set_used(&gate->open, gate->open.used + change, 0);
    gate->open.step = gate->open.used > 1 ? gate->open.used : 1;
}

static void line_free(struct line *line)
{
    for (struct line_link *link = line->links; link < line->links + SCOPES; link++) {
        if (link->gate == NULL)
            continue;
        LIST_REMOVE(link, link);
        count_lines(link->gate, -1);
        wait_list_wake(&link->gate->waiting, 0);
    }
    index_remove(&line_index, &line->entry);
    LIST_REMOVE(line, link);
    free(line->route);
    free(line);
}

static struct line *line_new(const struct path *path, const struct scope *scopes, const char *route)
{
    static int64_t last_id;
    struct line *line = xcalloc(1, sizeof *line);
    line->id = ++last_id;
    line->route = xstrdup(route);
    line->most_messages = path->zone->cache_reuse_count;
    index_add(&line_index, &line->entry, KEY_OF(line->id), line);
    LIST_INSERT_HEAD(&lines, line, link);
    for (int i = 0; i < SCOPES; i++) {
        const struct shaping_config *limits = &scopes[i].limits;
        struct gate *gate = scopes[i].gate;
        if (!limits_lines(limits))
            continue;
        line->links[i] = (struct line_link){ .gate = gate, .line = line };
        LIST_INSERT_HEAD(&gate->lines, &line->links[i], link);
        count_lines(gate, 1);
        rate_charge(&gate->connections, limits->connection_gap_ms);
        if (limits->messages_per_connection > 0 &&
            limits->messages_per_connection < line->most_messages)
            line->most_messages = limits->messages_per_connection;
    }
    return line;
}

static struct line *find_idle_line(const struct gate *gate, const char *route)
{
    const struct line_link *link;
    LIST_FOREACH (link, &gate->lines, link) {
        struct line *line = link->line;
        if (line->state == LINE_IDLE && strcmp(line->route, route) == 0 &&
            sender_has_room(line->sender))
            return line;
    }
    return NULL;
}

static bool has_idle_line(const struct gate *gate)
{
    const struct line_link *link;
    LIST_FOREACH (link, &gate->lines, link)
        if (link->line->state == LINE_IDLE)
            return true;
    return false;
}

/* Whoever has a line closed is first for its place. */
static struct wait make_room(struct gate *gate)
{
    struct wait wait = { .list = &gate->waiting };
    if (redis_sync_state() != REDIS_SYNC_OFF)
        wait.retry_ms = LEASED_LIMIT_RETRY_MS; /* Another node may close one. */
    const struct line_link *link;
    LIST_FOREACH (link, &gate->lines, link) {
        struct line *line = link->line;
        if (line->state != LINE_IDLE)
            continue;
        if (line->messages >= LINE_TURN || elapsed_ms() - line->idle_since_ms >= LINE_REST_MS) {
            line_close(line);
            return (struct wait){ .list = &gate->waiting, .first = true };
        }
        wait.retry_ms = LINE_REST_MS;
        wait.only_me = true;
    }
    return wait;
}

static struct admission admit_to_line(const struct path *path, const struct scope *scopes,
                                      const char *route)
{
    const struct scope *lined = limits_lines(&scopes[0].limits) ? &scopes[0] : &scopes[1];
    struct line *idle = find_idle_line(lined->gate, route);
    if (idle != NULL)
        return (struct admission){ .line = idle };
    for (const struct scope *scope = scopes; scope < scopes + SCOPES; scope++) {
        struct gate *gate = scope->gate;
        if (!limits_lines(&scope->limits))
            continue;
        int64_t wait_ms = rate_wait_ms(&gate->connections, scope->limits.connection_gap_ms);
        if (wait_ms > 0)
            return (struct admission){ .wait = { &gate->waiting, wait_ms,
                                                 .for_domain = scope == scopes,
                                                 .only_me = has_idle_line(gate) } };
        if (scope->limits.connections > 0 && !leased_limit_admits(&gate->open))
            return (struct admission){ .wait = make_room(gate) };
    }
    return (struct admission){ .line = line_new(path, scopes, route) };
}

static int64_t message_wait_ms(const struct scope *scope)
{
    return scope->gate != NULL ? rate_peek_ms(&scope->gate->messages, scope->limits.message_gap_ms)
                               : 0;
}

struct admission shaping_admit(const struct path *path)
{
    struct scope scopes[SCOPES];
    find_scopes(path, scopes);
    for (const struct scope *scope = scopes; scope < scopes + SCOPES; scope++) {
        struct gate *gate = scope->gate;
        int64_t wait_ms =
            gate != NULL ? rate_wait_ms(&gate->messages, scope->limits.message_gap_ms) : 0;
        if (wait_ms > 0)
            return (struct admission){
                .wait = { &gate->waiting, wait_ms, .for_domain = scope == scopes }, .by_rate = true
            };
    }

    struct admission admission = { 0 };
    if (limits_lines(&scopes[0].limits) || limits_lines(&scopes[1].limits)) {
        char *route = xasprintf("%s %s %s %s", path->source, path->other_source, path->domain,
                                path->zone->name);
        admission = admit_to_line(path, scopes, route);
        free(route);
        if (admission.line == NULL)
            return admission;
        admission.line->state = LINE_BUSY;
        admission.line->messages++;
    }
    for (const struct scope *scope = scopes; scope < scopes + SCOPES; scope++) {
        if (scope->gate == NULL)
            continue;
        rate_charge(&scope->gate->messages, scope->limits.message_gap_ms);
        int64_t wait_ms = message_wait_ms(scope);
        wait_list_wake(&scope->gate->waiting, wait_ms > 0 ? wait_ms : 1);
    }
    return admission;
}

int64_t shaping_peek_ms(const struct path *path)
{
    struct scope scopes[SCOPES];
    find_scopes(path, scopes);
    int64_t longest_ms = 0;
    for (const struct scope *scope = scopes; scope < scopes + SCOPES; scope++) {
        if (scope->limits.connections > 0 && leased_limit_is_exhausted(&scope->gate->open) &&
            !has_idle_line(scope->gate))
            return -1;
        if (message_wait_ms(scope) > longest_ms)
            longest_ms = message_wait_ms(scope);
    }
    return longest_ms;
}

/* A slowdown will have eased by the time that is booked. */
int64_t shaping_book_ms(const struct path *path)
{
    struct scope scopes[SCOPES];
    find_scopes(path, scopes);
    const struct scope *slower =
        &scopes[scopes[1].limits.message_gap_ms > scopes[0].limits.message_gap_ms];
    struct gate *gate = slower->gate;
    if (gate == NULL)
        return 0;
    double now = (double)elapsed_ms();
    double ahead_ms = gate->booked_until_ms > now ? gate->booked_until_ms - now : 0;
    if (ahead_ms >= BOOKING_HORIZON_MS)
        return BOOKING_HORIZON_MS;
    double gap_ms = after_recovery(gate->slow_gap_ms, (int64_t)ahead_ms / recovery_step_ms());
    ahead_ms += gap_ms > slower->set_gap_ms ? gap_ms : slower->set_gap_ms;
    gate->booked_until_ms = now + ahead_ms;
    return ahead_ms < BOOKING_HORIZON_MS ? (int64_t)ahead_ms + 1 : BOOKING_HORIZON_MS;
}

/* Replies to attempts that began before the last slowdown say nothing about the new rate. */
void shaping_slow_down(const struct path *path, int64_t began_ms)
{
    struct gate *gate = find_gate("provider", path->provider.name, path->source, true);
    if (began_ms <= gate->slowed_ms)
        return;
    struct scope scope =
        scope_of("provider", path->provider.name, path->source, path->provider.limits);
    double gap_ms = 2 * scope.limits.message_gap_ms;
    gate->slow_gap_ms = gap_ms < FIRST_SLOW_GAP_MS  ? FIRST_SLOW_GAP_MS
                        : gap_ms < LAST_SLOW_GAP_MS ? gap_ms
                                                    : LAST_SLOW_GAP_MS;
    gate->slowed_ms = gate->recovered_ms = elapsed_ms();
    rate_charge(&gate->messages, gate->slow_gap_ms);
    redis_sync_tell_slowdown(gate->entry.key, (int64_t)gate->slow_gap_ms);
    log_event(LEVEL_INFO, "SLOWDOWN", FIELD_TEXT("provider", path->provider.name),
              FIELD_TEXT("ip", null_if_empty(path->source)),
              FIELD_INT("perMinute", MINUTE_MS / gate->slow_gap_ms));
}

void shaping_hear_slowdown(struct span key, double gap_ms, int64_t age_ms)
{
    gap_ms = after_recovery(gap_ms < LAST_SLOW_GAP_MS ? gap_ms : LAST_SLOW_GAP_MS,
                            age_ms / recovery_step_ms());
    struct gate *gate = gap_ms > 0 && key.len > 0 ? gate_get(key) : NULL;
    if (gate == NULL || gap_ms <= slow_gap_ms(gate))
        return;
    gate->slow_gap_ms = gap_ms;
    gate->recovered_ms = elapsed_ms() - age_ms % recovery_step_ms();
    gate->slowed_ms = elapsed_ms(); /* What began until now, began at the old rate. */
}

void shaping_each_gate(void (*visit)(void *arg, const struct gate_view *gate), void *arg)
{
    struct gate *gate;
    LIST_FOREACH (gate, &gates, link) {
        struct gate_view view = { .name = gate->entry.key,
                                  .connections = gate->open.used,
                                  .slow_gap_ms = slow_gap_ms(gate),
                                  .waiting = &gate->waiting };
        view.kind = span_cut(&view.name, ' ');
        view.source = span_cut(&view.name, ' ');
        visit(arg, &view);
    }
}

int64_t line_id(const struct line *line)
{
    return line != NULL ? line->id : 0;
}

struct sender *line_sender(const struct line *line)
{
    return line != NULL ? line->sender : NULL;
}

void line_assign(struct line *line, struct sender *sender)
{
    line->sender = sender;
}

static bool is_surplus(const struct line *line)
{
    for (const struct line_link *link = line->links; link < line->links + SCOPES; link++)
        if (link->gate != NULL && leased_limit_is_exceeded(&link->gate->open))
            return true;
    return false;
}

/* After a failure the connection may be on its way out. */
void line_job_over(struct line *line, bool delivered)
{
    if (!delivered || line->messages >= line->most_messages || is_surplus(line)) {
        line_close(line);
        return;
    }
    line->state = LINE_IDLE;
    line->idle_since_ms = elapsed_ms();
    for (struct line_link *link = line->links; link < line->links + SCOPES; link++)
        if (link->gate != NULL)
            wait_list_wake(&link->gate->waiting, 0);
}

/* If a job crossed the news, its sender returns the job and says so again. */
void line_closed(const struct sender *sender, int64_t id)
{
    struct line *line = index_find(&line_index, KEY_OF(id));
    if (line != NULL && line->sender == sender && line->state != LINE_BUSY)
        line_free(line);
}

void lines_forget(const struct sender *sender)
{
    for (struct line *next, *line = LIST_FIRST(&lines); line != NULL; line = next) {
        next = LIST_NEXT(line, link);
        if (line->sender == sender)
            line_free(line);
    }
}
