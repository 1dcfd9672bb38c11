#include "server/queue/limits/rate.h"

#include "base/clock.h"
#include "server/queue/limits/redis_sync.h"

enum {
    BOOKING_MS = 100, /* The most that a node books at once. */
    HORIZON_MS = 500, /* How far ahead a booking may begin, and so what a dead node can waste. */
    CATCH_UP_MS = 50, /* Times that passed this recently are still given out. */
    KEEP_MS = 1000,   /* A booked time may be used this much later. */
    ANSWER_MS = 100,  /* The wait while Redis has not answered. */
};

/* The key holds the last time that was booked. Replies how many it booked and when the first is,
 * or else when to ask again. */
static const char book_script[] = REDIS_SYNC_NOW
    "local gap, count, horizon = ARGV[2] / 1000, tonumber(ARGV[3]), tonumber(ARGV[4]) "
    "local first = (redis.call('GET', KEYS[1]) or 0) + gap "
    "if first < now - ARGV[5] then first = now end "
    "if first > now + horizon then return {0, math.ceil(first - now - horizon)} end "
    "local last = first + (count - 1) * gap "
    "redis.call('SET', KEYS[1], string.format('%.3f', last), "
    "           'PX', math.ceil(last + gap - now) + horizon) "
    "return {count, math.floor(first - now)}";

static void on_booked(void *arg, const redisReply *reply, const char *error)
{
    struct rate *rate = arg;
    int64_t answer[2];
    if (redis_sync_read(reply, error, answer, COUNT_OF(answer))) {
        rate->booked = answer[0];
        if (rate->booked > 0)
            rate->next_ms = (double)(elapsed_ms() + answer[1]);
        else
            rate->ask_at_ms = elapsed_ms() + answer[1];
    }
    rate->answered(rate->arg);
}

static void book(struct rate *rate, double gap_ms)
{
    bool kept_up = (double)elapsed_ms() < rate->next_ms + BOOKING_MS;
    int64_t count = kept_up ? 2 * rate->last_booking : 1, most = (int64_t)(BOOKING_MS / gap_ms);
    rate->last_booking = greater(lesser(count, most), 1);
    rate->gap_ms = gap_ms;
    struct redis_sync_script script = { book_script,
                                        rate->kind,
                                        rate->name,
                                        { (int64_t)(gap_ms * 1000), rate->last_booking, HORIZON_MS,
                                          CATCH_UP_MS } };
    redis_sync_run(&script, &rate->call, on_booked, rate);
}

static void drop_stale_bookings(struct rate *rate, double gap_ms)
{
    if (gap_ms != rate->gap_ms)
        rate->ask_at_ms = 0;
    if (gap_ms > rate->gap_ms || (double)elapsed_ms() > rate->next_ms + gap_ms + KEEP_MS)
        rate->booked = 0;
}

int64_t rate_wait_ms(struct rate *rate, double gap_ms)
{
    int64_t own_ms = pace_wait_ms(&rate->pace, gap_ms * (double)redis_sync_divisor(), elapsed_ms());
    if (gap_ms <= 0 || redis_sync_state() != REDIS_SYNC_ON)
        return own_ms;
    if (rate->call == NULL) {
        drop_stale_bookings(rate, gap_ms);
        if (rate->booked == 0 && elapsed_ms() >= rate->ask_at_ms)
            book(rate, gap_ms);
    }
    int64_t shared_ms = rate->call != NULL ? ANSWER_MS
                        : rate->booked > 0 ? (int64_t)rate->next_ms - elapsed_ms()
                                           : rate->ask_at_ms - elapsed_ms();
    return shared_ms > own_ms ? shared_ms : own_ms;
}

void rate_charge(struct rate *rate, double gap_ms)
{
    double own_gap_ms = gap_ms * (double)redis_sync_divisor();
    pace_charge(&rate->pace, own_gap_ms, elapsed_ms());
    rate->busy_until_ms = greater(rate->busy_until_ms, elapsed_ms() + (int64_t)own_gap_ms);
    if (rate->booked > 0) {
        rate->booked--;
        rate->next_ms += rate->gap_ms;
    }
}

bool rate_is_idle(const struct rate *rate)
{
    return rate->call == NULL && elapsed_ms() >= rate->busy_until_ms;
}
