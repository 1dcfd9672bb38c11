/* server/lua/script.h - one script's interpreter. Only server/lua/ uses this.
 *
 * Lua raises errors by longjmp, and any call that allocates may raise one. So all such calls are
 * made inside a run or a protected call, and a function that scripts call keeps what it allocates
 * in script_scratch() or script_hold(), or in a run. */
#ifndef GODWIT_SERVER_LUA_SCRIPT_H
#define GODWIT_SERVER_LUA_SCRIPT_H

#include <lauxlib.h>

#include "base/loop.h"
#include "base/memo.h"
#include "server/hook/hook.h"

struct script_limits {
    int64_t time_ms, cpu_ms, memory;
};

struct functions {
    int reference; /* To a list in the registry, unless count is 0. */
    int count;
};

struct script {
    size_t references;
    char *key;
    lua_State *lua;
    struct script_limits limits;
    size_t memory;
    bool on_trial; /* Loaded only to find errors, so it logs nothing. */
    struct functions handlers[HOOKS], analyzers, routes;
    struct memo cache;
    struct buf scratch;
    json_t *held;

    /* What is executing now. */
    struct run *run; /* NULL while the script loads. */
    int64_t cpu_began_us, cpu_left_us, next_look_ms;
    bool out_of_cpu;
};

/* script.c */

/* Runs the source, which `path` names in errors. On failure returns NULL and appends a line. */
struct script *script_load(const char *key, const char *path, struct span source, json_t *options,
                           struct script_limits limits, bool on_trial, struct buf *error);
void script_release(void *arg);
struct script *script_of(lua_State *lua);

/* Both last until the next use by any function of the script. */
struct buf *script_scratch(lua_State *lua);         /* Empty. */
json_t *script_hold(lua_State *lua, json_t *value); /* Takes it over. */

struct span check_span(lua_State *lua, int index);
const char *check_text(lua_State *lua, int index); /* Without NUL. */
void push_span(lua_State *lua, struct span text);
void push_lower_case(lua_State *lua, struct span text); /* Uses script_scratch(). */
const char *error_text(lua_State *lua); /* For the error on top of the stack. Raises nothing. */

/* sandbox.c: the standard library, less what could block, and the CPU limit. */

void sandbox_open(lua_State *lua);
void sandbox_start_clock(struct script *script, lua_State *thread, int64_t cpu_left_us);
int64_t sandbox_cpu_left_us(const struct script *script);
/* Leaves the script for good, in a way that pcall cannot undo. Use as `return sandbox_exit()`. */
int sandbox_exit(lua_State *lua);

/* values.c */

void push_json(lua_State *lua, const json_t *value); /* A null member of an object is left out. */
/* Changes the object in place to match the table. Raises nothing: it returns NULL, or the problem
 * as static text. */
const char *update_json(lua_State *lua, int index, json_t *object);
json_t *check_json(lua_State *lua, int index); /* Held as by script_hold(). */
void mark_as_array(lua_State *lua);            /* The table on top, even while it is empty. */

/* headers.c */

/* Pushes an object that edits *header until the result is set to NULL. */
struct buf **push_header(lua_State *lua, struct buf *header);

/* Each adds its functions to the table on top of the stack. */
void open_app(lua_State *lua);
void open_helpers(lua_State *lua);
void open_waits(lua_State *lua);

#endif
