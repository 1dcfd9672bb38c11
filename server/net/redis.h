/* server/net/redis.h - a Redis connection that never blocks, finds its server through Sentinel if
 * told to, and reconnects by itself. hiredis formats commands and parses replies, and redis_link.h
 * says why it does not own the socket. */
#ifndef GODWIT_SERVER_NET_REDIS_H
#define GODWIT_SERVER_NET_REDIS_H

#include <hiredis/hiredis.h>

#include "server/net/resolver.h"

struct redis;
struct redis_call;

/* One of the two is NULL; an error reply comes as an error. After a lost connection or a timeout
 * the command may still have run. Both are valid during the call. */
typedef void redis_done_fn(void *arg, const redisReply *reply, const char *error);

/* Borrows both. It logs once when Redis goes, and once when it is back. In between, commands fail
 * at once. */
struct redis *redis_new(const struct redis_config *settings, struct resolver *resolver);
void redis_free(struct redis **handle); /* Cancels every call. Clears *handle, which may be NULL. */

/* The two arguments for a command: REDIS_WORDS(SPAN("GET"), key). */
#define REDIS_WORDS(...)                                                                           \
    (const struct span[]){ __VA_ARGS__ },                                                          \
        sizeof((const struct span[]){ __VA_ARGS__ }) / sizeof(struct span)

/* Copies the words, which may hold any bytes. Commands run in order. done runs once, from the loop,
 * unless the call is cancelled. *handle must be NULL at the start and stay where it is; it is
 * cleared before done. handle may be NULL, and so may done. */
void redis_command(struct redis *redis, struct redis_call **handle, const struct span *words,
                   size_t count, redis_done_fn *done, void *arg);
void redis_cancel(struct redis_call **handle); /* It may still run. Harmless when idle. */

#endif
