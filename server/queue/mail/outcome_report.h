/* server/queue/mail/outcome_report.h - tells of an outcome: its event, its metrics and its hook.
 * Call these before asking for the row to change, with a loaded delivery. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_OUTCOME_REPORT_H
#define GODWIT_SERVER_QUEUE_MAIL_OUTCOME_REPORT_H

#include "base/log.h"
#include "server/ipc/link.h"
#include "server/queue/mail/delivery.h"

void report_final(enum verdict verdict, /* Delivered or rejected. */
                  const struct delivery *delivery, const struct outcome *outcome);
void report_deferred(const struct delivery *delivery, const struct outcome *outcome,
                     int64_t wait_ms);
void report_postponed(const struct delivery *delivery, const char *why);
/* `more` is as for outcome_dropped(). */
void report_dropped(const struct delivery *delivery, enum log_level level, const char *event,
                    struct log_field why, const struct log_field *more);

#endif
