/* server/queue/mail/issued_ids.h - the ids under which one receiver may upload.
 *
 * A receiver makes its own ids. If it could name that of a queued message, it could have that
 * message sent to a recipient of its choice, or removed. So it reports each id as it makes it. They
 * must rise, and bear the mark of its first, which it reports before it hears from any client. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_ISSUED_IDS_H
#define GODWIT_SERVER_QUEUE_MAIL_ISSUED_IDS_H

#include "base/index.h"
#include "server/intake/upload.h"

/* Starts zeroed. */
struct issued_ids {
    struct index unused;
    size_t count;
    char last[QUEUE_ID_SIZE];
};

bool issued_ids_add(struct issued_ids *ids, const char *id);  /* False if it breaks the rules. */
bool issued_ids_take(struct issued_ids *ids, const char *id); /* True once for each added id. */
void issued_ids_free(struct issued_ids *ids);

#endif
