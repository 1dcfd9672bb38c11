/* proto/author.h - checks and mends the value of a From field, without which large providers refuse
 * a message. Only what cannot be read as it was meant counts as malformed. */
#ifndef GODWIT_PROTO_AUTHOR_H
#define GODWIT_PROTO_AUTHOR_H

#include "base/buf.h"

bool author_is_well_formed(struct span value);
/* Appends the value's display name, quoted, and its address. In the place of a missing address it
 * puts the envelope's sender, or for the null sender mailer-daemon at hostname. */
void author_mend(struct buf *out, struct span value, const char *sender, const char *hostname);

#endif
