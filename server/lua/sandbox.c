/* server/lua/sandbox.c - keeps a script from holding up the loop. Lua calls a debug hook every few
 * instructions, which suspends or ends the run; the library loses or guards what escapes that. */
#include <lualib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "server/lua/pattern_cost.h"
#include "server/lua/script.h"

enum {
    INSTRUCTIONS_BETWEEN_LOOKS = 100,
    ELEMENTS_WORTH_A_LOOK = 10000,
    SLICE_US = 10 * 1000,
    MOST_REPEATS = 1 << 24,
};

static int64_t cpu_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t sandbox_cpu_left_us(const struct script *script)
{
    return script->cpu_left_us - (cpu_us() - script->cpu_began_us);
}

static void refuse_to_go_on(lua_State *lua, lua_Debug *where)
{
    luaL_error(lua, "the hook has ended");
}

int sandbox_exit(lua_State *lua)
{
    lua_sethook(lua, refuse_to_go_on, LUA_MASKCOUNT, 1);
    return luaL_error(lua, "the hook has ended");
}

/* Raises an error once the limit is reached, and otherwise returns whether this slice is used up.
 * Reading the CPU clock is a system call, so it is rare. */
static bool check_clock(lua_State *lua)
{
    struct script *script = script_of(lua);
    int64_t now_ms = elapsed_ms();
    if (now_ms < script->next_look_ms)
        return false;
    script->next_look_ms = now_ms + 1;
    int64_t left_us = sandbox_cpu_left_us(script);
    script->out_of_cpu = left_us < 0;
    if (script->out_of_cpu)
        sandbox_exit(lua);
    return script->cpu_left_us - left_us > SLICE_US;
}

static void on_instructions(lua_State *lua, lua_Debug *where)
{
    if (check_clock(lua) && lua_isyieldable(lua))
        lua_yield(lua, 0);
}

void sandbox_start_clock(struct script *script, lua_State *thread, int64_t cpu_left_us)
{
    script->cpu_began_us = cpu_us();
    script->cpu_left_us = cpu_left_us;
    script->next_look_ms = elapsed_ms() + 1;
    script->out_of_cpu = false;
    lua_sethook(thread, on_instructions, LUA_MASKCOUNT, INSTRUCTIONS_BETWEEN_LOOKS);
}

/* In the guard's own frame, so that its errors name the script's line. */
static int call_guarded(lua_State *lua)
{
    return lua_tocfunction(lua, lua_upvalueindex(1))(lua);
}

/* Finalizers run with the debug hook off. */
static int guard_setmetatable(lua_State *lua)
{
    if (lua_istable(lua, 2)) {
        lua_pushliteral(lua, "__gc");
        luaL_argcheck(lua, lua_rawget(lua, 2) == LUA_TNIL, 2, "__gc is not available");
        lua_pop(lua, 1);
    }
    return call_guarded(lua);
}

static int guard_rep(lua_State *lua)
{
    luaL_argcheck(lua, luaL_checkinteger(lua, 2) <= MOST_REPEATS, 2, "too many repeats");
    return call_guarded(lua);
}

/* The table library's loops run no instruction, and their length is what the table claims. */
static int call_on_elements(lua_State *lua, lua_Number count)
{
    luaL_argcheck(lua, count <= MOST_REPEATS, 1, "too many elements");
    if (count > ELEMENTS_WORTH_A_LOOK)
        check_clock(lua);
    return call_guarded(lua);
}

/* __len could tell the guard one length, and the library another. */
static lua_Integer check_length(lua_State *lua)
{
    luaL_checktype(lua, 1, LUA_TTABLE);
    luaL_argcheck(lua, luaL_getmetafield(lua, 1, "__len") == LUA_TNIL, 1,
                  "__len is not available here");
    return (lua_Integer)lua_rawlen(lua, 1);
}

static int guard_move(lua_State *lua)
{
    return call_on_elements(lua, luaL_checknumber(lua, 3) - luaL_checknumber(lua, 2));
}

static int guard_shift(lua_State *lua)
{
    return call_on_elements(lua, (lua_Number)check_length(lua));
}

static int guard_concat(lua_State *lua)
{
    lua_Number last = luaL_optnumber(lua, 4, (lua_Number)check_length(lua));
    return call_on_elements(lua, last - luaL_optnumber(lua, 3, 1));
}

static int compare_on_the_clock(lua_State *lua)
{
    check_clock(lua);
    if (lua_isnil(lua, lua_upvalueindex(1))) {
        lua_pushboolean(lua, lua_compare(lua, 1, 2, LUA_OPLT));
        return 1;
    }
    lua_pushvalue(lua, lua_upvalueindex(1));
    lua_insert(lua, 1);
    lua_call(lua, 2, 1);
    return 1;
}

static int guard_sort(lua_State *lua)
{
    lua_settop(lua, 2);
    luaL_argexpected(lua, lua_isnil(lua, 2) || lua_isfunction(lua, 2), 2, "function");
    lua_pushcclosure(lua, compare_on_the_clock, 1);
    return call_guarded(lua);
}

static void on_pattern_steps(void *lua)
{
    check_clock(lua);
}

static int rehearse_and_call(lua_State *lua, enum pattern_use use, lua_Integer start)
{
    struct span text = check_span(lua, 1);
    size_t from_end = (size_t)0 - (size_t)start;
    if (start > 0)
        text = span_skip(text, (size_t)start - 1);
    else if (start < 0 && from_end < text.len)
        text = span_skip(text, text.len - from_end);
    pattern_rehearse(text, check_span(lua, 2), use, on_pattern_steps, lua);
    return call_guarded(lua);
}

static int guard_find(lua_State *lua)
{
    return rehearse_and_call(lua, lua_toboolean(lua, 4) ? PATTERN_PLAIN : PATTERN_FIRST,
                             luaL_optinteger(lua, 3, 1));
}

static int guard_match(lua_State *lua)
{
    return rehearse_and_call(lua, PATTERN_FIRST, luaL_optinteger(lua, 3, 1));
}

static int guard_gmatch(lua_State *lua)
{
    return rehearse_and_call(lua, PATTERN_ITERATED, luaL_optinteger(lua, 3, 1));
}

static int guard_gsub(lua_State *lua)
{
    return rehearse_and_call(lua, PATTERN_REPLACED, 1);
}

static int after_xpcall(lua_State *lua, int status, lua_KContext unused)
{
    bool good = status == LUA_OK || status == LUA_YIELD;
    if (!good)
        lua_pcall(lua, 1, 1, 0);
    lua_pushboolean(lua, good);
    if (good)
        lua_replace(lua, 1);
    else
        lua_insert(lua, 1);
    return lua_gettop(lua);
}

/* The standard one runs its handler where the error arose, which may be inside the debug hook. */
static int xpcall_after_unwinding(lua_State *lua)
{
    luaL_checktype(lua, 2, LUA_TFUNCTION);
    lua_pushvalue(lua, 2);
    lua_insert(lua, 1);
    lua_remove(lua, 3);
    return after_xpcall(lua, lua_pcallk(lua, lua_gettop(lua) - 2, LUA_MULTRET, 0, 0, after_xpcall),
                        0);
}

/* A NULL guard removes the function. */
static const struct change {
    const char *library, *name;
    lua_CFunction guard;
} changes[] = {
    { LUA_GNAME, "setmetatable", guard_setmetatable },
    { LUA_GNAME, "xpcall", xpcall_after_unwinding },
    { LUA_GNAME, "collectgarbage", NULL },
    { LUA_GNAME, "dofile", NULL },
    { LUA_GNAME, "load", NULL },
    { LUA_GNAME, "loadfile", NULL },
    { LUA_GNAME, "print", NULL },
    { LUA_GNAME, "warn", NULL },
    { LUA_STRLIBNAME, "dump", NULL },
    { LUA_STRLIBNAME, "find", guard_find },
    { LUA_STRLIBNAME, "gmatch", guard_gmatch },
    { LUA_STRLIBNAME, "gsub", guard_gsub },
    { LUA_STRLIBNAME, "match", guard_match },
    { LUA_STRLIBNAME, "rep", guard_rep },
    { LUA_TABLIBNAME, "concat", guard_concat },
    { LUA_TABLIBNAME, "insert", guard_shift },
    { LUA_TABLIBNAME, "move", guard_move },
    { LUA_TABLIBNAME, "remove", guard_shift },
    { LUA_TABLIBNAME, "sort", guard_sort },
};

static void open_os(lua_State *lua)
{
    static const char *const kept[] = { "date", "difftime", "time" };
    luaopen_os(lua);
    lua_newtable(lua);
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        lua_getfield(lua, -2, kept[i]);
        lua_setfield(lua, -2, kept[i]);
    }
    lua_setglobal(lua, LUA_OSLIBNAME);
    lua_pop(lua, 1);
}

void sandbox_open(lua_State *lua)
{
    static const luaL_Reg libraries[] = {
        { LUA_GNAME, luaopen_base },       { LUA_STRLIBNAME, luaopen_string },
        { LUA_TABLIBNAME, luaopen_table }, { LUA_MATHLIBNAME, luaopen_math },
        { LUA_UTF8LIBNAME, luaopen_utf8 },
    };
    for (size_t i = 0; i < COUNT_OF(libraries); i++) {
        luaL_requiref(lua, libraries[i].name, libraries[i].func, true);
        lua_pop(lua, 1);
    }
    open_os(lua);
    for (const struct change *change = changes; change < changes + COUNT_OF(changes); change++) {
        lua_getglobal(lua, change->library);
        if (change->guard != NULL) {
            lua_getfield(lua, -1, change->name);
            lua_pushcclosure(lua, change->guard, 1);
        } else {
            lua_pushnil(lua);
        }
        lua_setfield(lua, -2, change->name);
        lua_pop(lua, 1);
    }
}
