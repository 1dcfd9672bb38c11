/* server/auth/sealed_hash.h - encrypts the hash of a tenant's login for its way from the queue
 * process, through a receiver, to the password checker. Only the two ends have the key, so a
 * receiver can have a password checked, but cannot take the hash away to crack it. */
#ifndef GODWIT_SERVER_AUTH_SEALED_HASH_H
#define GODWIT_SERVER_AUTH_SEALED_HASH_H

#include "base/buf.h"

/* For the master. The key lasts as long as it does, so a session outlives a reload. */
struct span sealed_hash_key(void);
bool sealed_hash_use_key(struct span bytes); /* For a child. False if that is no key. */

/* Each appends text, or returns false. One hash always gives the same sealed text. */
bool hash_seal(const char *hash, struct buf *sealed);
bool hash_unseal(const char *sealed, struct buf *hash);

#endif
