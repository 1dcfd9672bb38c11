/* server/ctl/locate.h - where the relay's API is, and how to be let in. */
#ifndef GODWIT_SERVER_CTL_LOCATE_H
#define GODWIT_SERVER_CTL_LOCATE_H

#include "server/ctl/command.h"

struct location {
    char *url;           /* Owned; no slash ends it. */
    const char *source;  /* Where that came from, for people. */
    bool local;          /* No proxy may come between. */
    char *token;         /* Owned, or NULL. */
    const char *ca_file; /* Or NULL. */
    char *pinned_key;    /* Owned, or NULL: the digest of the key in api.cert, in curl's form. */
};

/* Returns an exit status, and complains unless that is success. Free *location either way. What
 * the settings hold is used only for the address that they name. */
int locate(const struct arguments *arguments, struct location *location);
void location_free(struct location *location);

#endif
