/* server/queue/tlsrpt/reporting.h - goes through the records of days that are over, and has the
 * TLS reports sent that are due. Every node does so. Without tlsReports.from it does nothing. */
#ifndef GODWIT_SERVER_QUEUE_TLSRPT_REPORTING_H
#define GODWIT_SERVER_QUEUE_TLSRPT_REPORTING_H

#include "server/queue/client/context.h"

/* Once the store has opened, and after each reload. */
void tls_reports_configure(const struct queue_context *queue);
void tls_reports_stop(void);
bool tls_reports_are_busy(void); /* A drain should wait, or a report might be sent twice. */

#endif
