/* server/queue/mail/compaction.h - gives memory and disk space back soon after mail has left, a
 * slice in each batch. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_COMPACTION_H
#define GODWIT_SERVER_QUEUE_MAIL_COMPACTION_H

#include "server/queue/client/store_client.h"

void compaction_start(struct store_client *writer);
void compaction_note_removal(void);
void compaction_run(void); /* Does not wait for a quiet moment. */
void compaction_stop(void);

#endif
