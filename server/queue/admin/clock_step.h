/* server/queue/admin/clock_step.h - after the clock has stepped back, retries the mail that was
 * queued or deferred before the step, which would otherwise be late by as much. Scheduled mail
 * keeps its time. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_CLOCK_STEP_H
#define GODWIT_SERVER_QUEUE_ADMIN_CLOCK_STEP_H

#include "server/queue/client/context.h"

void clock_step_start(const struct queue_context *given);
void clock_step_stop(void);

#endif
