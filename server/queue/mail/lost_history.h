/* server/queue/mail/lost_history.h - gives the history the QUEUED events that a crash cost it.
 *
 * The stored message has all that its event says, so a commit writes nothing more. The history is
 * stored before any row changes, so only messages whose rows are still claimed can lack theirs. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_LOST_HISTORY_H
#define GODWIT_SERVER_QUEUE_MAIL_LOST_HISTORY_H

#include "server/queue/client/context.h"

/* Call it before asking the writer to release or adopt that node's rows. */
void lost_history_recover(const struct queue_context *context, const char *node);

#endif
