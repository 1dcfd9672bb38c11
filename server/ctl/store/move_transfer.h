/* server/ctl/store/move_transfer.h - one message, with some or all of its rows, on its way to the
 * target. Its rows arrive claimed, so no relay there sends them while the source has them too. */
#ifndef GODWIT_SERVER_CTL_STORE_MOVE_TRANSFER_H
#define GODWIT_SERVER_CTL_STORE_MOVE_TRANSFER_H

#include "server/ctl/store/move.h"

/* Set the first three, and zero the rest. */
struct transfer {
    struct listed_message message;
    struct span rows; /* Each a found_row. */
    bool in_target;   /* The target has a message with its id. */

    const char *refusal; /* Why it, or some of its rows, must stay. */
    bool arrives;
    struct buf leaving, arriving; /* The same rows, as each store has them. */
    int64_t row_count;
    struct buf tail; /* What is not uploaded yet of a long body. */
};

/* Uploads all but the last chunk. If `arrives` is then set, *op commits the rest, and borrows
 * from the transfer. */
bool transfer_upload(struct move *move, struct transfer *transfer, struct store_op *op);
/* With `in_target`: adds the rows that the target lacks, if it has the very same message. */
bool transfer_complete(struct move *move, struct transfer *transfer);
void transfer_free(struct transfer *transfer);

#endif
