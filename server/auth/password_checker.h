/* server/auth/password_checker.h - checks passwords in a process of its own, one at a time and in
 * order, because a good hash takes longer than a loop may wait. A dead process is replaced. Only
 * that process holds the password file; see password_worker.h. */
#ifndef GODWIT_SERVER_AUTH_PASSWORD_CHECKER_H
#define GODWIT_SERVER_AUTH_PASSWORD_CHECKER_H

#include <stdbool.h>

struct password_checker;
struct password_check;

/* After child_listen(). The process starts at once, or else with the first check. */
struct password_checker *password_checker_new(bool at_once);
/* No check may be open. Clears *handle, which may be NULL. */
void password_checker_free(struct password_checker **handle);

enum password_verdict { PASSWORD_RIGHT, PASSWORD_WRONG, PASSWORD_UNCHECKED };

typedef void password_done_fn(void *arg, enum password_verdict verdict);

/* Checks against the sealed `hash` or, if that is NULL, the user's in the file. Copies the texts,
 * of at most CREDENTIAL_LIMIT bytes. done runs once, from the loop, unless the check is cancelled.
 * *handle must be NULL at the start and stay where it is; it is cleared before done. On false, too
 * many are waiting and nothing was started. */
bool password_check_start(struct password_checker *checker, struct password_check **handle,
                          const char *user, const char *password, const char *hash,
                          password_done_fn *done, void *arg);
void password_check_cancel(struct password_check **handle); /* Harmless when nothing is pending. */

#endif
