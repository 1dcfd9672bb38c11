/* server/queue/mail/purge.h - finishes a delete whose marker stands, one slice in each batch, so
 * that a huge message holds up nothing. Each slice extends the marker. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_PURGE_H
#define GODWIT_SERVER_QUEUE_MAIL_PURGE_H

#include "storage/op.h"

void purge_start(const char *id, struct store_key file); /* Copies id. */

#endif
