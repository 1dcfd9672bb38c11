/* server/queue/mail/ingest_report.h - the event for a message that has been stored. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_INGEST_REPORT_H
#define GODWIT_SERVER_QUEUE_MAIL_INGEST_REPORT_H

#include "server/event/event.h"
#include "server/queue/mail/delivery.h"

/* Gives publish QUEUED, or STORED if there are no deliveries. The message must be loaded. */
void report_queued(const struct message *message, struct span header,
                   const struct deliveries *deliveries, void (*publish)(const struct event *event));

#endif
