/* server/queue/admin/why.h - says why a row has not been sent yet, as this node sees it. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_WHY_H
#define GODWIT_SERVER_QUEUE_ADMIN_WHY_H

#include "base/json.h"
#include "storage/op.h"

/* A new {"code", "text", "until"}. Of several causes, it names the one that lifts last. The row
 * must have been found with its sender. */
json_t *why_it_waits(const struct found_row *found);

#endif
