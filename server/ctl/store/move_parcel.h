/* server/ctl/store/move_parcel.h - one message, with some or all of its rows, on its way to the
 * target. Its rows arrive claimed, so no relay there sends them while the source has them too. */
#ifndef GODWIT_SERVER_CTL_STORE_MOVE_PARCEL_H
#define GODWIT_SERVER_CTL_STORE_MOVE_PARCEL_H

#include "server/ctl/store/move.h"

/* Set the first three, and zero the rest. */
struct parcel {
    struct listed_message message;
    struct span rows; /* Each a found_row. */
    bool in_target;   /* The target has a message with its id. */

    const char *refusal; /* Why it, or some of its rows, must stay. */
    bool arrives;
    struct buf leaving, arriving; /* The same rows, as each store has them. */
    int64_t row_count;
    struct buf tail; /* What is not uploaded yet of a long body. */
};

/* Uploads all but the last chunk. If `arrives` is then set, *commit stores the rest, and borrows
 * from the parcel. */
bool parcel_upload(struct move *move, struct parcel *parcel, struct store_op *commit);
/* With `in_target`: adds the rows that the target lacks, if it has the very same message. */
bool parcel_complete(struct move *move, struct parcel *parcel);
void parcel_free(struct parcel *parcel);

#endif
