/* server/queue/mail/purge.h - finishes a delete whose marker stands, one slice in each batch, so
 * that a huge message holds up nothing. Each slice extends the marker. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_PURGE_H
#define GODWIT_SERVER_QUEUE_MAIL_PURGE_H

#include "server/queue/client/store_client.h"

void purge_start(struct store_client *writer, const char *id,
                 struct store_key file); /* Copies id. */

#endif
