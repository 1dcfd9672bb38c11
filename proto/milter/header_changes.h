/* proto/milter/header_changes.h - makes a milter's changes to a copy of a header. Whatever a value
 * holds, it stays within its field. The owner bounds the number of changes. */
#ifndef GODWIT_PROTO_MILTER_HEADER_CHANGES_H
#define GODWIT_PROTO_MILTER_HEADER_CHANGES_H

#include "proto/milter/client.h"

struct changed_header {
    struct changed_field *fields;
    size_t count, capacity;
    /* A milter's positions count the server's own Received field, which it is not shown. */
    size_t above_received;
};

/* Both headers are as in proto/header.h. */
void changed_header_init(struct changed_header *changed, struct span header);
void changed_header_write(const struct changed_header *changed, struct buf *out);
/* For MILTER_ADD_FIELD, MILTER_INSERT_FIELD and MILTER_CHANGE_FIELD. */
void changed_header_apply(struct changed_header *changed, const struct milter_reply *change);
void changed_header_free(struct changed_header *changed); /* Leaves it zeroed. */

#endif
