/* server/dkim/signer.h - chooses the keys for a message and signs it. The master makes a signer
 * while it can read the key files, and each sender inherits a copy. */
#ifndef GODWIT_SERVER_DKIM_SIGNER_H
#define GODWIT_SERVER_DKIM_SIGNER_H

#include "proto/failure.h"
#include "server/config/config.h"
#include "server/ipc/link.h"

struct signer;

/* Borrows config. On failure returns NULL and appends one line for each error. */
struct signer *signer_new(const struct config *config, struct buf *errors);
void signer_free(struct signer **handle); /* Clears *handle, which may be NULL. */

/* In both, first_chunk is the start of the job's body, and on false *why is a cause to defer. */

/* Finds out cheaply, before a connection is made, whether the keys for the job are usable. */
bool signer_check(struct signer *signer, const struct job *job, struct span first_chunk,
                  struct failure *why);
/* Puts the signatures in front of header, which is final and as in proto/header.h. */
bool signer_sign(struct signer *signer, const struct job *job, struct span first_chunk,
                 struct buf *header, struct failure *why);

#endif
