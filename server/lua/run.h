/* server/lua/run.h - one call of a script's handlers, in a coroutine of its own. */
#ifndef GODWIT_SERVER_LUA_RUN_H
#define GODWIT_SERVER_LUA_RUN_H

#include "server/lua/script.h"
#include "server/net/services.h"

/* A failed run has no result, and a problem in its place. */
typedef void run_done_fn(void *arg, const struct hook_result *result, const char *problem);

struct run_request {
    struct script *script;
    enum hook hook;  /* HOOKS for an API route. */
    int functions;   /* In the registry: a list. */
    int first, last; /* Those of it to call, in turn; from 1. */
    /* Borrowed. Unless the run fails, objects among them take the script's changes. */
    struct hook_arguments arguments;
    lua_CFunction extra_argument; /* May be NULL. */
    run_done_fn *done;
    void *arg;
};

struct run {
    struct run_request request;
    struct run **handle;
    lua_State *thread;
    int thread_reference, values_reference;
    struct buf **header;
    struct hook_result result;
    int64_t cpu_left_us;
    struct timer deadline, pause;

    /* What it waits for; see waits.c. */
    bool waiting;
    const void *answer;
    const char *error;
    struct http_call *http;
    struct redis_call *redis;
    struct lookup *lookup;
};

/* `done` runs once, perhaps before this returns, unless the run is cancelled. *handle must stay
 * where it is; it is cleared before `done`. */
void run_start(struct run **handle, const struct run_request *request);
void run_cancel(struct run **handle); /* Harmless when nothing is pending. */
void run_resume(void *arg);           /* A run whose wait is over. May end it. */
void run_renew_limits(struct run *run);

/* For functions that scripts call. */

struct run *check_run(lua_State *lua); /* Raises an error while the script loads. */
struct run *check_run_can_wait(lua_State *lua);
int run_wait(lua_State *lua, lua_KFunction then); /* Use as `return run_wait()`. */

#endif
