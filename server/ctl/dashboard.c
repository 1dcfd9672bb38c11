#include "server/ctl/dashboard.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "server/ctl/output.h"
#include "server/ctl/table.h"
#include "server/ctl/words.h"

static const char *const counter_keys[] = { "received", "delivered", "deferred", "rejected" };
static const char *const backlog_keys[] = { "queued", "deferred", "held" };

json_t *dashboard_fetch(struct relay *relay)
{
    json_t *state = relay_ask(relay, &(struct relay_request){ .path = PATH("status") });
    json_t *query = json_pack("{ss}", "limit", "1"), *page = NULL;
    if (json_is_true(json_object_get(state, "storeAvailable")))
        page = relay_ask(relay, &(struct relay_request){ NULL, PATH("queue", "messages"), query });
    json_t *oldest = json_array_get(json_object_get(page, "rows"), 0);
    if (state != NULL)
        json_object_set(state, "oldest", oldest != NULL ? oldest : json_null());
    json_decref(query);
    json_decref(page);
    return state;
}

void dashboard_add_senders(struct relay *relay, json_t *state, const char *by)
{
    json_t *query = json_pack("{ss*}", "by", by), *top = NULL;
    if (json_is_true(json_object_get(state, "storeAvailable")))
        top = relay_ask(relay, &(struct relay_request){ NULL, PATH("top"), query });
    json_object_set(state, "senders", json_object_get(top, "senders"));
    json_decref(query);
    json_decref(top);
}

/* Rates */

static json_t *rates_of(const json_t *now, const json_t *before, int64_t ms)
{
    json_t *rates = json_object();
    for (size_t i = 0; i < COUNT_OF(counter_keys); i++) {
        int64_t growth = json_get_int(json_object_get(now, "counters"), counter_keys[i]) -
                         json_get_int(json_object_get(before, "counters"), counter_keys[i]);
        json_object_set_new(rates, counter_keys[i],
                            json_real(growth > 0 ? (double)growth * SECOND_MS / (double)ms : 0));
    }
    return rates;
}

static void add_rates_to(json_t *list, const json_t *earlier_list, int64_t ms)
{
    json_t *by_name = json_object(), *entry;
    size_t i;
    json_array_foreach (earlier_list, i, entry)
        json_object_set(by_name, text_in(entry, "name"), entry);
    json_array_foreach (list, i, entry) {
        const json_t *before = json_object_get(by_name, text_in(entry, "name"));
        json_object_set_new(entry, "rates", ms > 0 ? rates_of(entry, before, ms) : json_null());
    }
    json_decref(by_name);
}

void dashboard_add_rates(json_t *state, const json_t *earlier)
{
    bool same_run = time_in(state, "started") == time_in(earlier, "started");
    int64_t ms = same_run ? time_in(state, "time") - time_in(earlier, "time") : 0;
    add_rates_to(json_object_get(state, "zones"), json_object_get(earlier, "zones"), ms);
    add_rates_to(json_object_get(state, "providers"), json_object_get(earlier, "providers"), ms);
}

/* Rows */

static void add_flow(struct table *table, const json_t *entry, const char *key)
{
    const json_t *rates = json_object_get(entry, "rates");
    double rate = json_number_value(json_object_get(rates, key));
    if (rates == NULL)
        table_addf(table, "%" PRId64, json_get_int(json_object_get(entry, "counters"), key));
    else if (json_is_null(rates))
        table_add(table, NULL);
    else
        table_addf(table, "%.*f", rate > 0 && rate < 100, rate);
}

static void append_limit(struct buf *text, const json_t *limit, const char *what, bool is_rate)
{
    double number = json_number_value(limit);
    bool hourly = is_rate && number < 1;
    if (json_is_number(limit))
        buf_printf(text, "%s%g %s%s", buf_len(text) > 0 ? ", " : "", hourly ? number * 60 : number,
                   what,
                   hourly    ? "/h"
                   : is_rate ? "/min"
                             : "");
}

static void add_limits(struct table *table, const json_t *entry)
{
    const json_t *limits = json_object_get(entry, "limits");
    struct buf text = { 0 };
    append_limit(&text, json_object_get(limits, "connections"), "conn", false);
    append_limit(&text, json_object_get(limits, "messagesPerMinute"), "msg", true);
    append_limit(&text, json_object_get(limits, "messagesPerConnection"), "msg/conn", false);
    append_limit(&text, json_object_get(limits, "connectionsPerMinute"), "conn", true);
    table_add(table, buf_text(&text));
    buf_free(&text);
}

static const char *mark_of(const json_t *entry)
{
    if (json_is_object(json_object_get(entry, "pause")))
        return "[paused] ";
    return json_is_false(json_object_get(entry, "runs")) ? "[not run] " : "";
}

static void add_traffic(struct table *table, const json_t *entry, int64_t now_ms)
{
    const json_t *backlog = json_object_get(entry, "backlog");
    bool is_zone = json_object_get(entry, "sending") != NULL;
    table_addf(table, "%s%s", mark_of(entry), text_in(entry, "name"));
    for (size_t i = is_zone ? 0 : 1; i < COUNT_OF(counter_keys); i++)
        add_flow(table, entry, counter_keys[i]);
    for (size_t i = 0; i < COUNT_OF(backlog_keys); i++)
        table_addf(table, "%" PRId64, json_get_int(backlog, backlog_keys[i]));
    table_add(table, age_words(backlog, "oldestDue", now_ms).text);
    if (is_zone)
        table_addf(table, "%" PRId64, json_get_int(entry, "sending"));
    add_limits(table, entry);
}

static void add_sender(struct table *table, const json_t *sender, int64_t now_ms)
{
    int64_t bounced = json_get_int(sender, "bounced"),
            delivered = json_get_int(sender, "delivered");
    table_addf(table, "%s%s %s", mark_of(sender), text_in(sender, "kind"), text_in(sender, "name"));
    table_addf(table, "%" PRId64, json_get_int(sender, "received"));
    table_addf(table, "%" PRId64, delivered);
    table_addf(table, "%" PRId64, bounced);
    table_addf(table, "%.1f%%", 100 * (double)bounced / (double)greater(bounced + delivered, 1));
    table_addf(table, "%" PRId64, json_get_int(sender, "refused"));
    table_addf(table, "%" PRId64, json_get_int(sender, "backlog"));
}

static void add_site(struct table *table, const json_t *site, int64_t now_ms)
{
    table_add(table, text_in(site, "name"));
    table_add(table, text_in(site, "zone"));
    table_add(table, text_in(site, "source"));
    table_addf(table, "%" PRId64, json_get_int(site, "connections"));
    table_addf(table, "%" PRId64, json_get_int(site, "window"));
    if (json_is_integer(json_object_get(site, "roundTripMs")))
        table_addf(table, "%" PRId64 "ms", json_get_int(site, "roundTripMs"));
    else
        table_add(table, NULL);
    table_addf(table, "%.1f", json_number_value(json_object_get(site, "messagesPerConnection")));
    table_add(table, text_in(site, "boundText"));
}

static void add_gate(struct table *table, const json_t *gate, int64_t now_ms)
{
    const json_t *slowed = json_object_get(gate, "slowedToPerMinute");
    table_addf(table, "%s %s", text_in(gate, "kind"), text_in(gate, "name"));
    table_add(table, text_in(gate, "source"));
    table_addf(table, "%" PRId64, json_get_int(gate, "connections"));
    if (json_is_number(slowed))
        table_addf(table, "slowed to %.1f msg/min", json_number_value(slowed));
    else
        add_limits(table, gate);
}

static void add_pause(struct table *table, const json_t *pause, int64_t now_ms)
{
    table_addf(table, "%s %s", text_in(pause, "kind"), text_in(pause, "name"));
    table_add(table, age_words(pause, "since", now_ms).text);
    table_add(table, text_in(pause, "reason"));
}

static void add_failure(struct table *table, const json_t *entry, int64_t now_ms)
{
    const json_t *failure = json_object_get(entry, "lastFailure");
    table_addf(table, "%s%s", json_object_get(entry, "sending") != NULL ? "zone " : "",
               text_in(entry, "name"));
    table_add(table, age_words(failure, "time", now_ms).text);
    table_add(table, text_in(failure, "id"));
    table_add(table, text_in(failure, "domain"));
    table_add(table, text_in(failure, "reply"));
}

/* Sections */

/* clang-format off */
#define NUMBER(text, rank) { .title = (text), .right = true, .dispensable = (rank) }
#define NAME(text) { .title = (text), .cut_to = 16 }
#define OUTCOMES(unit) NUMBER("SENT" unit, 0), NUMBER("DEFER" unit, 4), NUMBER("FAIL" unit, 5)
#define BACKLOG NUMBER("DUE", 0), NUMBER("LATER", 1), NUMBER("HELD", 3), NUMBER("OLDEST", 2)
#define LIMITS { .title = "LIMITS", .cut_to = 8, .dispensable = 7 }
#define ZONE_COLUMNS(unit) \
    COLUMNS(NAME("ZONE"), NUMBER("IN" unit, 6), OUTCOMES(unit), BACKLOG, NUMBER("BUSY", 8), LIMITS)
#define PROVIDER_COLUMNS(unit) COLUMNS(NAME("PROVIDER"), OUTCOMES(unit), BACKLOG, LIMITS)
#define SENDER_COLUMNS \
    COLUMNS(NAME("SINCE YESTERDAY"), NUMBER("IN", 0), NUMBER("SENT", 2), NUMBER("BOUNCED", 0), \
            NUMBER("RATE", 1), NUMBER("REFUSED", 3), NUMBER("BACKLOG", 0))
#define SITE_COLUMNS \
    COLUMNS(NAME("SITE"), { .title = "ZONE", .dispensable = 4 }, \
            { .title = "SOURCE", .dispensable = 5 }, NUMBER("CONN", 0), NUMBER("WINDOW", 1), \
            NUMBER("RTT", 2), NUMBER("MSG/CONN", 3), { .title = "BOUND BY", .cut_to = 24 })
#define GATE_COLUMNS \
    COLUMNS(NAME("AT A LIMIT"), { .title = "SOURCE", .dispensable = 1 }, NUMBER("CONN", 2), \
            NAME("LIMIT"))
#define PAUSE_COLUMNS COLUMNS(NAME("PAUSED"), NUMBER("FOR", 0), NAME("REASON"))
#define FAILURE_COLUMNS \
    COLUMNS(NAME("LAST FAILURE"), NUMBER("AGO", 0), { .title = "ID", .dispensable = 2 }, \
            { .title = "DOMAIN", .cut_to = 16, .dispensable = 1 }, { .title = "REPLY", .cut_to = 36 })
/* clang-format on */

enum { SECTIONS = 7, SECTION_OVERHEAD = 2 };

struct section {
    const struct column *columns;
    void (*add_row)(struct table *table, const json_t *entry, int64_t now_ms);
    json_t *entries; /* Owned. */
    size_t shown;
};

static double weight_of(const json_t *entry)
{
    double weight = 0;
    for (size_t i = 0; i < COUNT_OF(backlog_keys); i++)
        weight += (double)json_get_int(json_object_get(entry, "backlog"), backlog_keys[i]);
    for (size_t i = 0; i < COUNT_OF(counter_keys); i++)
        weight +=
            json_number_value(json_object_get(json_object_get(entry, "rates"), counter_keys[i]));
    return weight;
}

static int busiest_first(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    double lead = weight_of(b) - weight_of(a);
    return lead > 0 ? 1 : lead < 0 ? -1 : strcmp(text_in(a, "name"), text_in(b, "name"));
}

static int latest_failure_first(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    int order = strcmp(text_in(json_object_get(b, "lastFailure"), "time"),
                       text_in(json_object_get(a, "lastFailure"), "time"));
    return order != 0 ? order : strcmp(text_in(a, "name"), text_in(b, "name"));
}

static bool is_in_force(const json_t *gate)
{
    return json_is_true(json_object_get(gate, "holdsMail")) ||
           json_is_number(json_object_get(gate, "slowedToPerMinute"));
}

static bool has_failed(const json_t *entry)
{
    return json_is_object(json_object_get(entry, "lastFailure"));
}

/* Appends to `chosen`, which it returns. A NULL test chooses all. */
static json_t *choose(json_t *chosen, const json_t *list, bool (*test)(const json_t *entry))
{
    size_t i;
    json_t *entry;
    json_array_foreach (list, i, entry)
        if (test == NULL || test(entry))
            json_array_append(chosen, entry);
    return chosen;
}

/* Takes rows from the longest section, and from the last of equals. */
static void fit_sections(struct section sections[SECTIONS], size_t height)
{
    for (size_t i = 0; i < SECTIONS; i++)
        sections[i].shown = json_array_size(sections[i].entries);
    for (;;) {
        struct section *longest = sections;
        size_t lines = 0;
        for (struct section *each = sections; each < sections + SECTIONS; each++) {
            lines += each->shown > 0 ? each->shown + SECTION_OVERHEAD : 0;
            longest = each->shown >= longest->shown ? each : longest;
        }
        if (lines <= height)
            return;
        longest->shown--;
    }
}

static void render_section(const struct section *section, int64_t now_ms, size_t width,
                           struct buf *out)
{
    struct column columns[COLUMN_LIMIT + 1] = { 0 };
    for (size_t i = 0; section->columns[i].title != NULL; i++)
        columns[i] = section->columns[i];
    size_t left_out = json_array_size(section->entries) - section->shown;
    char *title = xasprintf("%s (+%zu)", columns[0].title, left_out);
    columns[0].title = left_out > 0 ? title : columns[0].title;
    struct table table = { .columns = columns };
    for (size_t i = 0; i < section->shown; i++)
        section->add_row(&table, json_array_get(section->entries, i), now_ms);
    buf_append_text(out, section->shown > 0 ? "\n" : "");
    table_render(&table, width, out);
    free(title);
}

/* Returns how many lines that took. */
static size_t render_heading(const json_t *state, int64_t now_ms, size_t width, struct buf *out)
{
    const json_t *oldest = json_object_get(state, "oldest");
    const json_t *dead = json_array_get(json_object_get(state, "deadNodes"), 0);
    struct buf line = { 0 };
    buf_printf(&line, "Node %s, up %s, at %s", text_in(state, "node"),
               age_words(state, "started", now_ms).text, time_words(now_ms).text);
    text_append(out, buf_peek(&line), width);
    buf_append_byte(out, '\n');
    buf_clear(&line);
    if (!json_is_true(json_object_get(state, "storeAvailable")))
        buf_append_text(&line, "THE STORE IS UNAVAILABLE");
    else if (json_get_text(state, "shortage") != NULL)
        buf_printf(&line, "MAIL IS HELD UP. %s", text_in(state, "shortage"));
    else if (dead != NULL)
        buf_printf(&line, "THE NODE %s IS DEAD: see godwitctl nodes", text_in(dead, "id"));
    else if (time_in(state, "counted") == 0)
        buf_append_text(&line, "The queue is still being counted");
    else if (json_is_object(oldest))
        buf_printf(&line, "The oldest message is %s, from %s ago", text_in(oldest, "id"),
                   age_words(oldest, "created", now_ms).text);
    else
        buf_append_text(&line, "The store is available");
    text_append(out, buf_peek(&line), width);
    buf_append_byte(out, '\n');
    buf_free(&line);
    return 2;
}

void dashboard_render(json_t *state, size_t width, size_t height, struct buf *out)
{
    const json_t *zones = json_object_get(state, "zones");
    const json_t *providers = json_object_get(state, "providers");
    bool rates = json_object_get(json_array_get(zones, 0), "rates") != NULL;
    int64_t now_ms = time_in(state, "time");
    struct section sections[SECTIONS] = {
        { rates ? ZONE_COLUMNS("/s") : ZONE_COLUMNS(""), add_traffic,
          sort_json(choose(json_array(), zones, NULL), busiest_first), 0 },
        { rates ? PROVIDER_COLUMNS("/s") : PROVIDER_COLUMNS(""), add_traffic,
          sort_json(choose(json_array(), providers, NULL), busiest_first), 0 },
        { SENDER_COLUMNS, add_sender, choose(json_array(), json_object_get(state, "senders"), NULL),
          0 },
        { SITE_COLUMNS, add_site, choose(json_array(), json_object_get(state, "sites"), NULL), 0 },
        { GATE_COLUMNS, add_gate,
          choose(json_array(), json_object_get(state, "shaping"), is_in_force), 0 },
        { PAUSE_COLUMNS, add_pause, choose(json_array(), json_object_get(state, "pauses"), NULL),
          0 },
        { FAILURE_COLUMNS, add_failure,
          sort_json(choose(choose(json_array(), zones, has_failed), providers, has_failed),
                    latest_failure_first),
          0 },
    };
    size_t used = render_heading(state, now_ms, width, out);
    fit_sections(sections, height > used ? height - used : 0);
    for (size_t i = 0; i < SECTIONS; i++) {
        render_section(&sections[i], now_ms, width, out);
        json_decref(sections[i].entries);
    }
}
