/* server/system/account.h - the user and group that children run as. */
#ifndef GODWIT_SERVER_SYSTEM_ACCOUNT_H
#define GODWIT_SERVER_SYSTEM_ACCOUNT_H

#include <sys/types.h>

#include "server/config/config.h"

struct account {
    uid_t uid; /* The master's own, where the settings name none. */
    gid_t gid;
    gid_t *groups; /* NULL if there is nothing to change. */
    size_t group_count;
};

/* Takes names and numbers. On failure, appends a line to error. */
bool account_find(struct account *account, const struct config *config, struct buf *error);
/* `nobody`, in that group or else its own, and in no other. */
void account_find_nobody(struct account *account, const gid_t *gid);
void account_free(struct account *account);
/* Whether this process has the right to switch to it. If not, appends a line to error. */
bool account_within_reach(const struct account *account, struct buf *error);

/* In a child: gives up the master's privileges for good. Sets errno on failure. */
bool account_assume(const struct account *account);
/* After that: a child that is still root may open any file, and has no other capability. */
bool account_limit_root(void);

#endif
