/* server/lua/values.c - JSON as Lua values, and back. Tables are read raw, so no script runs. */
#include <math.h>
#include <string.h>

#include "server/lua/script.h"

/* A table that names another twice, level upon level, is small in Lua and vast as JSON. */
enum { SIZE_LIMIT = 16 << 20, SIZE_OF_A_VALUE = 64 };

static const char array_mark; /* Its address keys a metatable in the registry. */

void mark_as_array(lua_State *lua)
{
    if (lua_rawgetp(lua, LUA_REGISTRYINDEX, &array_mark) == LUA_TNIL) {
        lua_pop(lua, 1);
        lua_newtable(lua);
        lua_pushvalue(lua, -1);
        lua_rawsetp(lua, LUA_REGISTRYINDEX, &array_mark);
    }
    lua_setmetatable(lua, -2);
}

static void push_object(lua_State *lua, const json_t *object)
{
    const char *key;
    json_t *member;
    lua_createtable(lua, 0, (int)json_object_size(object));
    json_object_foreach ((json_t *)object, key, member) {
        if (json_is_null(member))
            continue;
        push_json(lua, member);
        lua_setfield(lua, -2, key);
    }
}

void push_json(lua_State *lua, const json_t *value)
{
    luaL_checkstack(lua, 4, "too deeply nested");
    if (json_is_object(value)) {
        push_object(lua, value);
    } else if (json_is_array(value)) {
        lua_createtable(lua, (int)json_array_size(value), 0);
        for (size_t i = 0; i < json_array_size(value); i++) {
            push_json(lua, json_array_get(value, i));
            lua_rawseti(lua, -2, (lua_Integer)i + 1);
        }
        mark_as_array(lua);
    } else if (json_is_string(value)) {
        push_span(lua, json_span(value));
    } else if (json_is_integer(value)) {
        lua_pushinteger(lua, json_integer_value(value));
    } else if (json_is_real(value)) {
        lua_pushnumber(lua, json_real_value(value));
    } else {
        lua_pushboolean(lua, json_is_true(value)); /* A null is false, which leaves no hole. */
    }
}

struct reading {
    lua_State *lua;
    size_t size;
    const char *problem;
};

static json_t *fail(struct reading *reading, const char *problem)
{
    if (reading->problem == NULL)
        reading->problem = problem;
    return json_null();
}

static bool is_array(lua_State *lua)
{
    if (lua_rawlen(lua, -1) > 0)
        return true;
    if (!lua_getmetatable(lua, -1))
        return false;
    lua_rawgetp(lua, LUA_REGISTRYINDEX, &array_mark);
    bool marked = lua_rawequal(lua, -1, -2);
    lua_pop(lua, 2);
    return marked;
}

static struct span read_span(struct reading *reading, int index)
{
    struct span text;
    text.ptr = lua_tolstring(reading->lua, index, &text.len);
    reading->size += text.len;
    return text;
}

static json_t *read_top(struct reading *reading, int depth);

static json_t *read_array(struct reading *reading, int depth)
{
    lua_State *lua = reading->lua;
    json_t *array = json_array();
    size_t count = 0;
    for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1))
        count++;
    for (size_t i = 1; i <= count && reading->problem == NULL; i++) {
        if (lua_rawgeti(lua, -1, (lua_Integer)i) == LUA_TNIL)
            fail(reading, "a list with gaps or with named keys");
        json_array_append_new(array, read_top(reading, depth + 1));
        lua_pop(lua, 1);
    }
    return array;
}

static json_t *read_object(struct reading *reading, int depth)
{
    lua_State *lua = reading->lua;
    json_t *object = json_object();
    int top = lua_gettop(lua);
    for (lua_pushnil(lua); reading->problem == NULL && lua_next(lua, top); lua_pop(lua, 1)) {
        if (lua_type(lua, -2) != LUA_TSTRING) {
            fail(reading, "a key that is not a string");
        } else if (lua_type(lua, -1) != LUA_TUSERDATA) { /* A header is edited in place. */
            json_t *key = json_of_span(read_span(reading, -2));
            json_object_set_new(object, json_string_value(key), read_top(reading, depth + 1));
            json_decref(key);
        }
    }
    lua_settop(lua, top);
    return object;
}

static json_t *read_top(struct reading *reading, int depth)
{
    lua_State *lua = reading->lua;
    reading->size += SIZE_OF_A_VALUE;
    if (reading->size > SIZE_LIMIT)
        return fail(reading, "more than 16 MB");
    switch (lua_type(lua, -1)) {
    case LUA_TNIL:
        return json_null();
    case LUA_TBOOLEAN:
        return json_boolean(lua_toboolean(lua, -1));
    case LUA_TSTRING:
        return json_of_span(read_span(reading, -1));
    case LUA_TNUMBER:
        if (lua_isinteger(lua, -1))
            return json_integer(lua_tointeger(lua, -1));
        return isfinite(lua_tonumber(lua, -1)) ? json_real(lua_tonumber(lua, -1))
                                               : fail(reading, "a number that is not finite");
    case LUA_TTABLE:
        if (depth >= JSON_DEPTH_LIMIT || !lua_checkstack(lua, 4))
            return fail(reading, "a table that holds itself or is too deeply nested");
        return is_array(lua) ? read_array(reading, depth) : read_object(reading, depth);
    default:
        return fail(reading, "a function or another value that is not data");
    }
}

/* Raises nothing. Returns NULL, or the problem as static text. */
static const char *read_json(lua_State *lua, int index, json_t **value)
{
    struct reading reading = { .lua = lua };
    lua_pushvalue(lua, index);
    *value = read_top(&reading, 0);
    lua_pop(lua, 1);
    if (reading.problem != NULL) {
        json_decref(*value);
        *value = NULL;
    }
    return reading.problem;
}

json_t *check_json(lua_State *lua, int index)
{
    json_t *value;
    const char *problem = read_json(lua, index, &value);
    luaL_argcheck(lua, problem == NULL, index, problem);
    return script_hold(lua, value);
}

static void update_object(json_t *object, json_t *model);

/* Whether `old` can stay: others may hold it, and it knows what Lua cannot tell apart. */
static bool update_value(json_t *old, json_t *model)
{
    if (json_is_object(old) && json_is_object(model)) {
        update_object(old, model);
        return true;
    }
    if (json_is_array(old) && json_is_object(model) && json_object_size(model) == 0)
        return json_array_clear(old) == 0;
    return json_equal(old, model);
}

static void update_object(json_t *object, json_t *model)
{
    const char *key;
    json_t *member;
    void *next;
    json_object_foreach_safe(object, next, key, member)
    {
        if (!json_is_null(member) && json_object_get(model, key) == NULL)
            json_object_del(object, key);
    }
    json_object_foreach (model, key, member) {
        if (!update_value(json_object_get(object, key), member))
            json_object_set(object, key, member);
    }
}

const char *update_json(lua_State *lua, int index, json_t *object)
{
    json_t *model;
    const char *problem = read_json(lua, index, &model);
    if (json_is_object(model))
        update_object(object, model);
    else if (problem == NULL)
        problem = "a key that is not a string";
    json_decref(model);
    return problem;
}
