#include "server/lua/run.h"

#include <stdio.h>

struct run *check_run(lua_State *lua)
{
    struct run *run = script_of(lua)->run;
    if (run == NULL)
        luaL_error(lua, "this works only inside a hook");
    return run;
}

struct run *check_run_can_wait(lua_State *lua)
{
    struct run *run = check_run(lua);
    if (run->result.verdict != HOOK_PASSED || script_of(lua)->out_of_cpu)
        sandbox_exit(lua);
    if (!lua_isyieldable(lua))
        luaL_error(lua, "cannot wait inside a callback of table.sort, string.gsub or the like");
    return run;
}

int run_wait(lua_State *lua, lua_KFunction then)
{
    script_of(lua)->run->waiting = true;
    return lua_yieldk(lua, 0, 0, then);
}

/* An explicit nil is more often a look-up that missed than a pass. */
static void judge_results(lua_State *lua, struct run *run, int count)
{
    bool is_login = run->request.hook == HOOK_SMTP_AUTH;
    bool is_boolean = count > 0 && lua_isboolean(lua, -count);
    if ((count == 0 && !is_login) || (is_boolean && lua_toboolean(lua, -count)))
        return;
    if (is_login && is_boolean && count == 1) {
        run->result.verdict = HOOK_REFUSED;
        failure_set_cause(&run->result.failure, SPAN("Authentication failed"));
        sandbox_exit(lua);
    }
    int first = lua_gettop(lua) - count + 1;
    const char *what = count > 0 ? luaL_tolstring(lua, first, NULL) : "nothing";
    const char *why = count > 1 && lua_isstring(lua, first + 1) ? lua_tostring(lua, first + 1) : "";
    luaL_error(lua, "the handler returned %s%s%s; to pass, return true%s", what,
               why[0] != '\0' ? ", " : "", why, is_login ? "" : " or nothing");
}

enum { FUNCTIONS_AT = 1, VALUES_AT, RESULTS_AFTER = VALUES_AT };
enum { CONSTANTS_KEY = 0 }; /* Among the values, which count from 1. */

static int call_handlers(lua_State *lua, int status, lua_KContext called)
{
    struct run *run = script_of(lua)->run;
    for (;; called++) {
        if (called >= run->request.first)
            judge_results(lua, run, lua_gettop(lua) - RESULTS_AFTER);
        if (called == run->request.last)
            return 0;
        lua_settop(lua, RESULTS_AFTER);
        lua_rawgeti(lua, FUNCTIONS_AT, called + 1);
        int count = (int)lua_rawlen(lua, VALUES_AT);
        for (int i = 1; i <= count; i++)
            lua_rawgeti(lua, VALUES_AT, i);
        lua_callk(lua, count, LUA_MULTRET, called + 1, call_handlers);
    }
}

/* The runs share one table. It is held weakly, so it is made again at most once a collection. */
static void push_constants(lua_State *lua, const struct hook_constants *constants)
{
    if (!luaL_getsubtable(lua, LUA_REGISTRYINDEX, "constants")) {
        lua_createtable(lua, 0, 1);
        lua_pushliteral(lua, "v");
        lua_setfield(lua, -2, "__mode");
        lua_setmetatable(lua, -2);
    }
    if (lua_rawgeti(lua, -1, constants->serial) == LUA_TNIL) {
        lua_pop(lua, 1);
        push_json(lua, constants->keys);
        lua_pushvalue(lua, -1);
        lua_rawseti(lua, -3, constants->serial);
    }
    lua_remove(lua, -2);
}

/* To the table on top. */
static void add_constants(lua_State *lua, const struct hook_constants *constants)
{
    int table = lua_gettop(lua);
    push_constants(lua, constants);
    for (lua_pushnil(lua); lua_next(lua, table + 1);) {
        lua_pushvalue(lua, -2);
        lua_insert(lua, -2);
        lua_rawset(lua, table);
    }
    lua_rawseti(lua, VALUES_AT, CONSTANTS_KEY);
}

/* From the table on top, which has the values below it. Allocates nothing, so raises nothing. */
static void remove_constants(lua_State *lua)
{
    int table = lua_gettop(lua);
    if (lua_rawgeti(lua, table - 1, CONSTANTS_KEY) == LUA_TTABLE) {
        for (lua_pushnil(lua); lua_next(lua, table + 1); lua_pop(lua, 1)) {
            lua_pushvalue(lua, -2);
            lua_pushnil(lua);
            lua_rawset(lua, table);
        }
    }
    lua_pop(lua, 1);
}

static void push_values(lua_State *lua, struct run *run)
{
    const struct hook_arguments *arguments = &run->request.arguments;
    int count = 0;
    lua_createtable(lua, HOOK_VALUES, 1);
    lua_pushvalue(lua, -1);
    run->values_reference = luaL_ref(lua, LUA_REGISTRYINDEX);
    for (; count < HOOK_VALUES && arguments->values[count] != NULL; count++) {
        push_json(lua, arguments->values[count]);
        if (count == 0 && arguments->constants != NULL)
            add_constants(lua, arguments->constants);
        if (count == 0 && arguments->header != NULL) {
            struct buf **header = push_header(lua, arguments->header);
            lua_pushvalue(lua, -1);
            lua_setfield(lua, VALUES_AT, "header"); /* Keeps it, whatever the script does. */
            run->header = header;
            lua_setfield(lua, -2, "headers");
        }
        lua_rawseti(lua, VALUES_AT, count + 1);
    }
    if (run->request.extra_argument != NULL) {
        lua_pushlightuserdata(lua, run);
        lua_pushcclosure(lua, run->request.extra_argument, 1);
        lua_rawseti(lua, VALUES_AT, count + 1);
    }
}

static int enter(lua_State *lua)
{
    struct run *run = script_of(lua)->run;
    lua_rawgeti(lua, LUA_REGISTRYINDEX, run->request.functions);
    push_values(lua, run);
    return call_handlers(lua, LUA_OK, run->request.first - 1);
}

static const char *write_back(struct run *run)
{
    lua_State *lua = run->request.script->lua;
    json_t *const *values = run->request.arguments.values;
    const char *problem = NULL;
    lua_rawgeti(lua, LUA_REGISTRYINDEX, run->values_reference);
    for (int i = 0; i < HOOK_VALUES && problem == NULL; i++) {
        lua_rawgeti(lua, -1, i + 1);
        if (i == 0)
            remove_constants(lua);
        if (json_is_object(values[i]))
            problem = update_json(lua, -1, values[i]);
        lua_pop(lua, 1);
    }
    lua_pop(lua, 1);
    return problem;
}

void run_cancel(struct run **handle)
{
    struct run *run = *handle;
    if (run == NULL)
        return;
    *handle = NULL;
    struct script *script = run->request.script;
    timer_stop(&run->deadline);
    timer_stop(&run->pause);
    http_cancel(&run->http);
    redis_cancel(&run->redis);
    lookup_cancel(&run->lookup);
    if (run->header != NULL)
        *run->header = NULL;
    luaL_unref(script->lua, LUA_REGISTRYINDEX, run->values_reference);
    luaL_unref(script->lua, LUA_REGISTRYINDEX, run->thread_reference);
    script_hold(script->lua, NULL);
    buf_free(&script->scratch);
    script_release(script);
    free(run);
}

static void fail(struct run *run, const char *opening, const char *cause)
{
    struct run_request request = run->request;
    char problem[600];
    snprintf(problem, sizeof problem, "%s%s", opening, cause);
    run_cancel(run->handle);
    request.done(request.arg, NULL, problem);
}

static void finish(struct run *run)
{
    const char *problem = write_back(run);
    if (problem != NULL) {
        fail(run, "it left in an argument ", problem);
        return;
    }
    struct run_request request = run->request;
    struct hook_result result = run->result;
    run_cancel(run->handle);
    request.done(request.arg, &result, NULL);
}

void run_resume(void *arg)
{
    struct run *run = arg;
    struct script *script = run->request.script;
    int results;
    run->waiting = false;
    script->run = run;
    sandbox_start_clock(script, run->thread, run->cpu_left_us);
    int status = lua_resume(run->thread, NULL, 0, &results);
    script->run = NULL;
    if (run->result.verdict != HOOK_PASSED || (status == LUA_OK && !script->out_of_cpu)) {
        finish(run);
    } else if (status != LUA_YIELD) {
        fail(run, "", error_text(run->thread));
    } else {
        run->cpu_left_us = sandbox_cpu_left_us(script);
        if (!run->waiting)
            timer_start(&run->pause, 1); /* Its slice is over: other mail goes first. */
    }
}

static void on_deadline(void *run)
{
    fail(run, "", "it took longer than hooks.timeout");
}

void run_renew_limits(struct run *run)
{
    struct script *script = run->request.script;
    run->cpu_left_us = script->limits.cpu_ms * 1000;
    if (script->run == run)
        sandbox_start_clock(script, run->thread, run->cpu_left_us);
    timer_start(&run->deadline, script->limits.time_ms);
}

static int make_thread(lua_State *lua)
{
    struct run *run = lua_touserdata(lua, 1);
    run->thread = lua_newthread(lua);
    run->thread_reference = luaL_ref(lua, LUA_REGISTRYINDEX);
    lua_pushcfunction(run->thread, enter);
    return 0;
}

void run_start(struct run **handle, const struct run_request *request)
{
    struct run *run = *handle = xmalloc(sizeof *run);
    *run = (struct run){ .request = *request,
                         .handle = handle,
                         .thread_reference = LUA_NOREF,
                         .values_reference = LUA_NOREF };
    request->script->references++;
    timer_init(&run->deadline, on_deadline, run);
    timer_init(&run->pause, run_resume, run);
    lua_State *lua = request->script->lua;
    lua_pushcfunction(lua, make_thread);
    lua_pushlightuserdata(lua, run);
    if (lua_pcall(lua, 1, 0, 0) != LUA_OK) {
        lua_pop(lua, 1);
        fail(run, "", "it needs more memory than hooks.memoryLimit");
        return;
    }
    run_renew_limits(run);
    run_resume(run);
}
