/* server/ctl/listing.h - prints the pages of a search as they come: as one table, or with --json as
 * an object on each line. */
#ifndef GODWIT_SERVER_CTL_LISTING_H
#define GODWIT_SERVER_CTL_LISTING_H

#include "server/ctl/relay.h"
#include "server/ctl/table.h"

/* clang-format off */
#define LIMIT_OPTION { "limit", "COUNT", "at most this many; 0 for all (100 on a terminal)" }
/* clang-format on */

struct listing_kind {
    const char *const *path;
    const char *key; /* Of the list in a page. */
    const struct column *columns;
    void (*add_row)(struct table *table, const json_t *item);
    const char *error_if_none; /* Makes finding nothing a usage error. May be NULL. */
};

/* Takes over the query. Returns the exit status. */
int listing_print(struct relay *relay, const struct arguments *arguments,
                  const struct listing_kind *kind, json_t *query);

#endif
