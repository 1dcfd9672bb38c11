/* server/lua/app.c - the functions of `app` that add hooks, decide and log. */
#include <ctype.h>
#include <string.h>

#include "server/event/event.h"
#include "server/lua/routes.h"
#include "server/lua/run.h"

enum { MOST_ROUTES = 100, MOST_EVENT_FIELDS = 32, LONGEST_EVENT_NAME = 64, LONGEST_LOGGED = 4096 };

static int add_function(lua_State *lua, struct functions *list, int index)
{
    luaL_checktype(lua, index, LUA_TFUNCTION);
    if (script_of(lua)->run != NULL)
        return luaL_error(lua, "hooks can be added only while the script loads");
    if (list->count == 0) {
        lua_newtable(lua);
        list->reference = luaL_ref(lua, LUA_REGISTRYINDEX);
    }
    lua_rawgeti(lua, LUA_REGISTRYINDEX, list->reference);
    lua_pushvalue(lua, index);
    lua_rawseti(lua, -2, list->count + 1);
    list->count++;
    return 0;
}

static int app_add_hook(lua_State *lua)
{
    const char *name = check_text(lua, 1);
    for (enum hook hook = 0; hook < SCRIPT_HOOKS; hook++) {
        if (span_is(span_of(name), hook_name(hook)))
            return add_function(lua, &script_of(lua)->handlers[hook], 2);
    }
    return luaL_error(lua, "there is no hook named \"%s\"", name);
}

static int app_add_analyzer_hook(lua_State *lua)
{
    return add_function(lua, &script_of(lua)->analyzers, 1);
}

static int app_add_api(lua_State *lua)
{
    static const char *const verbs[] = { "GET", "POST", "PUT", "DELETE", NULL };
    struct script *script = script_of(lua);
    const char *verb = verbs[luaL_checkoption(lua, 1, NULL, verbs)];
    const char *path = check_text(lua, 2);
    luaL_argcheck(lua, path[0] == '/', 2, "a path starts with '/'");
    luaL_argcheck(lua, script->routes.count < MOST_ROUTES, 2, "too many routes");
    add_function(lua, &script->routes, 3);
    script_route_add(script, verb, path, script->routes.count);
    return 0;
}

static bool take_number(struct span *text, char separator, uint64_t most, unsigned short *number)
{
    uint64_t value;
    if (!span_to_u64(span_cut(text, separator), &value) || value > most)
        return false;
    *number = (unsigned short)value;
    return true;
}

/* As "550 5.7.1 No". The status may be left out, or both numbers. */
static struct failure read_refusal(struct span text)
{
    struct failure refusal = { .scope = FAILED_MESSAGE };
    struct span rest = text;
    unsigned short code;
    if (take_number(&rest, ' ', 599, &code) && code >= 400) {
        struct enhanced_status status;
        text = rest;
        refusal.code = code;
        refusal.status = STATUS(code / 100, 7, code == 535 ? 8 : 1);
        if (take_number(&rest, '.', 5, &status.class) &&
            take_number(&rest, '.', 999, &status.subject) &&
            take_number(&rest, ' ', 999, &status.detail)) {
            refusal.status = STATUS(code / 100, status.subject, status.detail);
            text = rest;
        }
    }
    failure_set_cause(&refusal, text.len > 0 ? text : SPAN("Refused"));
    return refusal;
}

/* ZoneMTA's functions take the text last, after three arguments for the log. */
static struct span verdict_text(lua_State *lua, const char *fallback)
{
    return lua_type(lua, -1) == LUA_TSTRING ? check_span(lua, -1) : span_of(fallback);
}

/* It ends the hook there and then, so that a forgotten `return` is no pass. */
static int decide(lua_State *lua, struct hook_result result)
{
    struct run *run = check_run(lua);
    if (run->result.verdict == HOOK_PASSED)
        run->result = result;
    return sandbox_exit(lua);
}

static int app_reject(lua_State *lua)
{
    return decide(lua, (struct hook_result){ HOOK_REFUSED, read_refusal(verdict_text(lua, "")) });
}

static int app_drop(lua_State *lua)
{
    struct hook_result result = { HOOK_DROPPED, { .scope = FAILED_MESSAGE } };
    failure_set_cause(&result.failure, verdict_text(lua, "Dropped by a plugin"));
    return decide(lua, result);
}

static int log_at_level(lua_State *lua)
{
    enum log_level level = (enum log_level)lua_tointeger(lua, lua_upvalueindex(1));
    const struct script *script = script_of(lua);
    if (script->on_trial || !log_enabled(level))
        return 0;
    int count = lua_gettop(lua);
    luaL_Buffer line;
    luaL_buffinit(lua, &line);
    for (int i = 1; i <= count; i++) {
        luaL_addstring(&line, i > 1 ? " " : "");
        luaL_tolstring(lua, i, NULL);
        luaL_addvalue(&line);
    }
    luaL_pushresult(&line);
    log_event(level, "PLUGIN", FIELD_TEXT("plugin", script->key),
              FIELD_SPAN("message", check_span(lua, -1)));
    return 0;
}

static void push_logger(lua_State *lua)
{
    static const struct {
        const char *name;
        enum log_level level;
    } levels[] = { { "error", LEVEL_ERROR },
                   { "warn", LEVEL_WARN },
                   { "info", LEVEL_INFO },
                   { "verbose", LEVEL_DEBUG },
                   { "debug", LEVEL_DEBUG } };
    lua_newtable(lua);
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        lua_pushinteger(lua, levels[i].level);
        lua_pushcclosure(lua, log_at_level, 1);
        lua_setfield(lua, -2, levels[i].name);
    }
}

/* The log writes names and keys unquoted. */
static bool is_event_word(struct span word)
{
    bool good = word.len > 0 && word.len <= LONGEST_EVENT_NAME;
    for (size_t i = 0; good && i < word.len; i++)
        good = isalnum((unsigned char)word.ptr[i]) || word.ptr[i] == '_' || word.ptr[i] == '-';
    return good;
}

/* For the key and value on top of the stack. */
static struct log_field check_event_field(lua_State *lua)
{
    luaL_argcheck(lua, lua_type(lua, -2) == LUA_TSTRING && is_event_word(check_span(lua, -2)), 4,
                  "keys are letters, digits, '_' and '-'");
    const char *key = lua_tostring(lua, -2);
    if (lua_isinteger(lua, -1))
        return FIELD_INT(key, lua_tointeger(lua, -1));
    if (lua_isboolean(lua, -1))
        return FIELD_TEXT(key, lua_toboolean(lua, -1) ? "true" : "false");
    luaL_argcheck(lua, lua_type(lua, -1) == LUA_TSTRING, 4,
                  "values are strings, integers or booleans");
    return FIELD_SPAN(key, span_head(check_span(lua, -1), LONGEST_LOGGED));
}

static int app_remotelog(lua_State *lua)
{
    if (check_run(lua)->request.hook == HOOK_LOG_ENTRY)
        return luaL_error(lua, "an event from log:entry would run that hook without end");
    struct log_field fields[MOST_EVENT_FIELDS + 3] = {
        FIELD_TEXT("id", lua_toboolean(lua, 1) ? check_text(lua, 1) : NULL),
        FIELD_TEXT("seq", lua_toboolean(lua, 2) ? check_text(lua, 2) : NULL),
    };
    luaL_argcheck(lua, is_event_word(check_span(lua, 3)), 3, "not a name for an event");
    if (!lua_isnoneornil(lua, 4)) {
        luaL_checktype(lua, 4, LUA_TTABLE);
        size_t count = 0;
        for (lua_pushnil(lua); lua_next(lua, 4); lua_pop(lua, 1)) {
            luaL_argcheck(lua, count < MOST_EVENT_FIELDS, 4, "too many fields");
            fields[2 + count++] = check_event_field(lua);
        }
    }
    event_publish(
        &(struct event){ .level = LEVEL_INFO, .name = lua_tostring(lua, 3), .fields = fields });
    return 0;
}

void open_app(lua_State *lua)
{
    static const luaL_Reg functions[] = {
        { "addHook", app_add_hook },
        { "addAnalyzerHook", app_add_analyzer_hook },
        { "addAPI", app_add_api },
        { "reject", app_reject },
        { "drop", app_drop },
        { "remotelog", app_remotelog },
        { NULL, NULL },
    };
    luaL_setfuncs(lua, functions, 0);
    push_logger(lua);
    lua_getfield(lua, -1, "info");
    lua_setglobal(lua, "print");
    lua_setfield(lua, -2, "logger");
}
