/* server/queue/mail/unsubscription.h - makes the one-click links (RFC 8058) of mail that names a
 * list, and acts on those that come back. The secret is that of return paths. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_UNSUBSCRIPTION_H
#define GODWIT_SERVER_QUEUE_MAIL_UNSUBSCRIPTION_H

#include "server/queue/mail/delivery.h"

void unsubscription_start(const struct queue_context *queue);

/* Both take a loaded delivery. The second writes "" if it gets no link. */
bool unsubscription_is_offered(const struct delivery *delivery);
void unsubscription_write_url(const struct delivery *delivery, const char *secret, char *url,
                              size_t size);

#endif
