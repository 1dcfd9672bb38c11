/* server/queue/dispatch/aside.h - keeps one source address's rate from becoming its whole pool's.
 * When a delivery's address is held back, the flow tries those behind it. If its window has filled
 * with such mail while another address is free, some goes back to the store, due when its own
 * address should have got to it. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_ASIDE_H
#define GODWIT_SERVER_QUEUE_DISPATCH_ASIDE_H

#include "server/queue/dispatch/flow.h"
#include "server/queue/dispatch/shaping.h"

enum held_mail { HELD_TRY_NEXT, HELD_WAITS, HELD_SET_ASIDE };

/* For a delivery, out of its window, that was refused. It may shorten the admission's wait. */
enum held_mail aside_judge(const struct delivery *delivery, const struct path *path,
                           struct admission *refusal);
void aside_note_admitted(struct flow *flow, const char *source);
void aside_note_ended(struct flow *flow, const char *source); /* That address may be free now. */

#endif
