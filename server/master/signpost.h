/* server/master/signpost.h - tells godwitctl how to reach this relay, whatever has become of the
 * settings on disk; see server/auth/directions.h. Only root and the master's own account are told
 * a token. */
#ifndef GODWIT_SERVER_MASTER_SIGNPOST_H
#define GODWIT_SERVER_MASTER_SIGNPOST_H

#include "server/master/generation.h"

/* Needs the loop. On failure, error gets a line. */
bool signpost_listen(const struct config_source *source, struct buf *error);
void signpost_point_to(const struct generation *generation); /* When it comes into force. */

#endif
