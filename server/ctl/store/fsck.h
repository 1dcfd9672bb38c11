/* server/ctl/store/fsck.h - the parts of `godwitctl fsck`. What returns false has complained. */
#ifndef GODWIT_SERVER_CTL_STORE_FSCK_H
#define GODWIT_SERVER_CTL_STORE_FSCK_H

#include "server/ctl/store/direct_store.h"
#include "server/ctl/table.h"

enum problem {
    PROBLEM_NONE,
    PROBLEM_DATABASE,
    PROBLEM_LOST,
    PROBLEM_MALFORMED_ROW,
    PROBLEM_UNUSABLE_ROW,
    PROBLEM_STRANDED_ROW,
    PROBLEM_EXPIRED_MARKER,
    PROBLEM_STRAY_BODY,
    PROBLEM_ORPHAN,
    PROBLEM_NO_MESSAGE,
    PROBLEM_NO_ENVELOPE,
    PROBLEM_MALFORMED_MESSAGE,
    PROBLEM_UNREADABLE,
    PROBLEM_MISSING_CHUNK,
    PROBLEM_WRONG_LENGTH,
    PROBLEM_WRONG_HASH,
    PROBLEM_STALE_HASH,
    PROBLEM_SURPLUS,
};

struct fsck {
    struct direct_store direct;
    bool repairs, rebuilds, json;
    int64_t messages, rows, problems;
    bool unsound, beyond_repair; /* The database file is damaged; some problem has no repair. */
    int64_t given_up;            /* Messages that only wait for a relay to reject their rows. */
    struct table table;
    struct buf last_missing;
};

/* Only reports: with `repairs`, making the repair is up to the caller. id may be "". */
void fsck_report(struct fsck *fsck, enum problem problem, const char *id, const char *detail);

/* fsck_mail.c */
bool fsck_messages(struct fsck *fsck);
bool fsck_rows(struct fsck *fsck);

#endif
