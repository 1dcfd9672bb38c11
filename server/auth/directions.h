/* server/auth/directions.h - what godwitctl must know to reach a relay. It is made from the
 * settings, by the master that runs on them or, if none does, by godwitctl itself.
 *
 * It is a JSON object. godwitctl may be newer than the master, so these members must stay:
 *   url        The API's address; absent if there is no API.
 *   pinnedKey  The digest of the key in api.cert, in curl's form, if there is one.
 *   token      The one that may do most, if any may read. The only secret.
 *   tokenFile  api.tokenFile, if it is set.
 *   hasTokens  Whether `token` is there, or was withheld.
 *   queuePath  The embedded store's folder; absent on MongoDB. */
#ifndef GODWIT_SERVER_AUTH_DIRECTIONS_H
#define GODWIT_SERVER_AUTH_DIRECTIONS_H

#include "base/json.h"
#include "server/config/config.h"

json_t *directions_new(const struct config *config); /* Reads files. The caller owns the result. */

/* From a file in the format of api.tokenFile: the first token that may do everything, else the
 * first that may read, else NULL. The caller frees it. Errors begin with `setting`. */
char *best_token_in(const char *setting, const char *path, struct buf *errors);

#endif
