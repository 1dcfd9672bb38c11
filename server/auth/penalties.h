/* server/auth/penalties.h - slows down the addresses that keep failing to log in.
 * Each failure adds one delay to its address's debt, which time pays off. The table has a fixed
 * size. An IPv6 /64 is one address. */
#ifndef GODWIT_SERVER_AUTH_PENALTIES_H
#define GODWIT_SERVER_AUTH_PENALTIES_H

#include "base/endpoint.h"

struct penalties;

struct penalties *penalties_new(int64_t delay_ms); /* For one process. */
int penalties_share(int64_t delay_ms);          /* For several: a descriptor, or -1 with errno. */
struct penalties *penalties_join(int fd);       /* Closes fd. On NULL, see errno. */
void penalties_free(struct penalties **handle); /* Clears *handle, which may be NULL. */

enum { PENALTY_BARRED = -1 };

/* How long to hold back the answer to a login, right or wrong; or PENALTY_BARRED for no answer. */
int64_t penalty_ms(const struct penalties *penalties, const struct endpoint *client);
void penalty_add(struct penalties *penalties, const struct endpoint *client);

#endif
