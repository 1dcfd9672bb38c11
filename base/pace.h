/* base/pace.h - spaces events evenly, with no burst after a rest. A zeroed pace is ready.
 * The gap is given each time, so a change of rate applies at once; 0 is no limit. */
#ifndef GODWIT_BASE_PACE_H
#define GODWIT_BASE_PACE_H

#include <stdint.h>

struct pace {
    double last_ms;
};

int64_t pace_wait_ms(const struct pace *pace, double gap_ms,
                     int64_t now_ms); /* 0 if an event may happen now. */
void pace_charge(struct pace *pace, double gap_ms, int64_t now_ms); /* One happens. */

#endif
