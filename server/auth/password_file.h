/* server/auth/password_file.h - lines of USER:HASH, where the hash is one of crypt(3)'s. */
#ifndef GODWIT_SERVER_AUTH_PASSWORD_FILE_H
#define GODWIT_SERVER_AUTH_PASSWORD_FILE_H

#include "base/buf.h"

struct password_file;

/* The caller owns the result. On failure returns NULL and appends why, never quoting the file. */
struct password_file *password_file_read(const char *path, struct buf *error);
void password_file_free(struct password_file **handle); /* Clears *handle, which may be NULL. */

/* Blocks for as long as a hash takes, whether or not the user exists. Only a user's right password
 * is remembered, as a digest, and answered at once the next time. */
bool password_file_matches(struct password_file *file, const char *user, const char *password);
/* The same for a hash from elsewhere. With NULL it is false, after as long as a usual hash takes.
 */
bool password_matches(const char *password, const char *hash);

#endif
