/* server/queue/mail/reports.h - answers the interface for reports (server/ipc/report_calls.h). It
 * ties a late bounce or a complaint to its delivery, and draws the consequences once among all
 * nodes. It answers when they are durable, so a crash may repeat them but loses none.
 *
 * A reading comes from a process that strangers talk to. It may choose among the consequences for a
 * delivery whose token it shows, and never names an address to suppress or to write to. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_REPORTS_H
#define GODWIT_SERVER_QUEUE_MAIL_REPORTS_H

#include "server/queue/client/context.h"

void reports_start(const struct queue_context *queue);

#endif
