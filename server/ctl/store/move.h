/* server/ctl/store/move.h - the parts of `godwitctl move`. Nothing leaves the source before the
 * target has it durably, and the stores themselves are the only record of how far a move has come.
 * What returns false has complained. */
#ifndef GODWIT_SERVER_CTL_STORE_MOVE_H
#define GODWIT_SERVER_CTL_STORE_MOVE_H

#include "server/ctl/store/direct_store.h"

struct move {
    struct direct_store source, target;
    bool ignores_locks;
    int64_t messages, rows, records, suppressions; /* Moved by this run. */
    int64_t tenant_offset; /* Added to the serial number of each change to a tenant. */
    bool skips_tenants;    /* The source has only deleted ones, and the target has its own. */
};

/* move_mail.c */
bool move_source_is_unused(struct move *move);
bool move_mail(struct move *move); /* Complains of what it has to leave, and goes on. */

/* move_tenants.c: sets tenant_offset and skips_tenants. */
bool move_place_tenants(struct move *move);

/* move_lists.c: the records and the suppression list. They hold for the mail in either store, so
 * they are copied before it moves, and dropped afterwards. */
bool move_lists(struct move *move, bool drop);

#endif
