#include "server/queue/tlsrpt/reporting.h"

#include <zlib.h>

#include "server/queue/client/records.h"
#include "server/queue/tlsrpt/attempt.h"
#include "server/queue/tlsrpt/counting.h"
#include "server/queue/tlsrpt/day.h"

/* All nodes have stored a day's counts by then. */
#define EARLIEST_MS (10 * MINUTE_MS)
#define LATEST_MS (4 * HOUR_MS)
/* Other nodes' attempts may fail, and the clock may be set. */
#define LONGEST_REST_MS (30 * MINUTE_MS)

enum { ATTEMPTS_AT_ONCE = 16, PAGE = 100 };

static const struct queue_context *context;

static struct {
    struct timer rest;
    struct buf after; /* The last key that was dealt with. */
    bool under_way, listing, stopped;
    int64_t next_ms; /* By wall_ms(): the soonest that something is known to be due. */
} sweep;

/* Senders are to spread their reports over some hours (RFC 8460 4.1). Nodes agree on this time. */
static int64_t delay_after_midnight_ms(void)
{
    struct span from = span_of(context->config->tls_reports.from);
    uLong hash = crc32(0, (const Bytef *)from.ptr, (uInt)from.len);
    return EARLIEST_MS + (int64_t)(hash % (LATEST_MS - EARLIEST_MS));
}

static bool is_on(void)
{
    return !sweep.stopped && context->config->tls_reports.from != NULL;
}

static void on_listed(void *arg, enum store_result result, struct wire *records);

static void go_on(void)
{
    if (!sweep.under_way || sweep.listing || report_attempts_under_way() >= ATTEMPTS_AT_ONCE)
        return;
    sweep.listing = true;
    records_after(context->reader, DAY_SHELF, buf_text(&sweep.after), PAGE, 0, on_listed, &sweep);
}

static void on_attempt_ended(void)
{
    go_on();
    context->progressed();
}

static void end_sweep(void)
{
    sweep.under_way = false;
    if (is_on())
        timer_start(&sweep.rest, lesser(greater(sweep.next_ms - wall_ms(), 0), LONGEST_REST_MS));
}

/* False if the record's day is not to be reported yet, nor therefore that of any after it. */
static bool visit(const struct store_record *record)
{
    int64_t start_ms, now = wall_ms();
    const char *domain;
    if (!day_read_key(record->key, &start_ms, &domain))
        return true;
    int64_t first_ms = start_ms + DAY_MS + delay_after_midnight_ms();
    int64_t due_ms = now < first_ms ? first_ms : report_due_ms(record);
    if (due_ms <= now)
        due_ms = report_attempt(context, record, on_attempt_ended);
    sweep.next_ms = lesser(sweep.next_ms, due_ms);
    return now >= first_ms;
}

static void on_listed(void *arg, enum store_result result, struct wire *records)
{
    sweep.listing = false;
    bool goes_on = false;
    for (struct store_record record; is_on() && store_record_next(records, &record);) {
        goes_on = visit(&record);
        buf_clear(&sweep.after);
        buf_append_text(&sweep.after, record.key);
        if (!goes_on || report_attempts_under_way() >= ATTEMPTS_AT_ONCE)
            break;
    }
    if (goes_on)
        go_on();
    else
        end_sweep();
}

static void begin_sweep(void *arg)
{
    sweep.under_way = true;
    sweep.next_ms = wall_ms() + LONGEST_REST_MS;
    buf_clear(&sweep.after);
    go_on();
}

void tls_reports_configure(const struct queue_context *queue)
{
    if (context == NULL)
        timer_init(&sweep.rest, begin_sweep, NULL);
    context = queue;
    timer_stop(&sweep.rest);
    if (is_on() && context->opened && !sweep.under_way)
        timer_start(&sweep.rest, 0);
}

void tls_reports_stop(void)
{
    sweep.stopped = true;
    sweep.under_way = false;
    if (context != NULL)
        timer_stop(&sweep.rest);
    report_attempts_stop();
    tls_sessions_hurry();
}

bool tls_reports_are_busy(void)
{
    return report_attempts_under_way() > 0;
}
