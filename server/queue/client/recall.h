/* server/queue/client/recall.h - reads a shelf back at start. It goes down the writer's lane, so no
 * mail is claimed or accepted before the first page, which is as long as a reply may be, is seen.
 */
#ifndef GODWIT_SERVER_QUEUE_CLIENT_RECALL_H
#define GODWIT_SERVER_QUEUE_CLIENT_RECALL_H

#include "storage/op.h"

struct recall {
    const char *shelf;
    bool (*each)(const struct store_record *record); /* False if no more are wanted. */
};

void recall_from(struct recall *recall, const char *first_key); /* Borrows recall for good. */

#endif
