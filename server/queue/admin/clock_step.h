/* server/queue/admin/clock_step.h - after the clock has stepped back, retries the mail that was
 * queued or deferred before the step, which would otherwise be late by as much. Scheduled mail
 * keeps its time. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_CLOCK_STEP_H
#define GODWIT_SERVER_QUEUE_ADMIN_CLOCK_STEP_H

void clock_step_start(void);
void clock_step_stop(void);

#endif
