#include "server/lua/script.h"
#include "base/random.h"

#include <string.h>

#include "server/lua/routes.h"

static void *allocate(void *arg, void *block, size_t old_size, size_t size)
{
    struct script *script = arg;
    size_t others = script->memory - (block != NULL ? old_size : 0);
    if (size == 0) {
        free(block);
        script->memory = others;
        return NULL;
    }
    if (size > (size_t)script->limits.memory - others)
        return NULL;
    void *resized = realloc(block, size);
    if (resized != NULL)
        script->memory = others + size;
    return resized;
}

struct script *script_of(lua_State *lua)
{
    void *script;
    lua_getallocf(lua, &script);
    return script;
}

struct buf *script_scratch(lua_State *lua)
{
    struct buf *scratch = &script_of(lua)->scratch;
    buf_clear(scratch);
    return scratch;
}

json_t *script_hold(lua_State *lua, json_t *value)
{
    struct script *script = script_of(lua);
    json_decref(script->held);
    return script->held = value;
}

struct span check_span(lua_State *lua, int index)
{
    struct span text;
    text.ptr = luaL_checklstring(lua, index, &text.len);
    return text;
}

const char *check_text(lua_State *lua, int index)
{
    struct span text = check_span(lua, index);
    luaL_argcheck(lua, strlen(text.ptr) == text.len, index, "holds a NUL byte");
    return text.ptr;
}

void push_span(lua_State *lua, struct span text)
{
    lua_pushlstring(lua, text.ptr, text.len);
}

void push_lower_case(lua_State *lua, struct span text)
{
    struct buf *lower = script_scratch(lua);
    buf_append_lower(lower, text);
    push_span(lua, buf_peek(lower));
}

const char *error_text(lua_State *lua)
{
    if (script_of(lua)->out_of_cpu)
        return "it used more processor time than hooks.cpuLimit";
    /* Lua 5.5 puts that text in the place of nil. */
    if (lua_type(lua, -1) != LUA_TSTRING || strcmp(lua_tostring(lua, -1), "<no error object>") == 0)
        return "it raised an error that is not a string";
    const char *text = lua_tostring(lua, -1);
    return strcmp(text, "not enough memory") == 0 ? "it needs more memory than hooks.memoryLimit"
                                                  : text;
}

struct loading {
    const char *path;
    struct span source;
    json_t *options;
};

static int load_protected(lua_State *lua)
{
    const struct loading *loading = lua_touserdata(lua, 1);
    sandbox_open(lua);
    lua_newtable(lua);
    push_json(lua, loading->options);
    lua_setfield(lua, -2, "config");
    open_app(lua);
    open_helpers(lua);
    open_waits(lua);
    lua_setglobal(lua, "app");
    /* Lua would cut a long path short. */
    const char *slash = strrchr(loading->path, '/');
    const char *name = lua_pushfstring(lua, "@%s", slash != NULL ? slash + 1 : loading->path);
    if (luaL_loadbufferx(lua, loading->source.ptr, loading->source.len, name, "t") != LUA_OK)
        return lua_error(lua);
    sandbox_start_clock(script_of(lua), lua, script_of(lua)->limits.cpu_ms * 1000);
    lua_call(lua, 0, 0);
    return 0;
}

static lua_State *new_state(struct script *script)
{
#if LUA_VERSION_NUM >= 505
    return lua_newstate(allocate, script, (unsigned)random_below(UINT32_MAX));
#else
    return lua_newstate(allocate, script);
#endif
}

struct script *script_load(const char *key, const char *path, struct span source, json_t *options,
                           struct script_limits limits, bool on_trial, struct buf *error)
{
    struct script *script = xmalloc(sizeof *script);
    *script = (struct script){
        .references = 1, .key = xstrdup(key), .limits = limits, .on_trial = on_trial
    };
    memo_init(&script->cache, free);
    lua_State *lua = script->lua = must_allocate(new_state(script));
    lua_pushcfunction(lua, load_protected);
    lua_pushlightuserdata(lua, &(struct loading){ path, source, options });
    if (lua_pcall(lua, 1, 0, 0) == LUA_OK && !script->out_of_cpu)
        return script;
    buf_printf(error, "plugins.\"%s\": cannot load %s: %.*s\n", key, path,
               (int)strcspn(error_text(lua), "\n"), error_text(lua));
    script_release(script);
    return NULL;
}

void script_release(void *arg)
{
    struct script *script = arg;
    if (--script->references > 0)
        return;
    script_routes_remove(script);
    lua_close(script->lua);
    memo_free(&script->cache);
    buf_free(&script->scratch);
    json_decref(script->held);
    free(script->key);
    free(script);
}
