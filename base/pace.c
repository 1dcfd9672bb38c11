#include "base/pace.h"

/* Timers fire late. Making up for this much keeps a high rate from falling short. */
enum { CATCH_UP_MS = 10 };

int64_t pace_wait_ms(const struct pace *pace, double gap_ms, int64_t now_ms)
{
    if (gap_ms <= 0 || pace->last_ms == 0)
        return 0;
    double wait_ms = pace->last_ms + gap_ms - (double)now_ms;
    return wait_ms > 0 ? (int64_t)wait_ms + ((double)(int64_t)wait_ms < wait_ms) : 0;
}

void pace_charge(struct pace *pace, double gap_ms, int64_t now_ms)
{
    if (gap_ms <= 0)
        return;
    double now = (double)now_ms, due = pace->last_ms + gap_ms;
    pace->last_ms = due <= now && now - due < CATCH_UP_MS ? due : now;
}
