/* server/lua/waits.c - the functions of `app` that wait. Each starts a request and yields; the
 * request's callback resumes the run, so the answer is read while it is still valid. A service that
 * is down raises an error, so a script that does not think of that fails instead of passing. */
#include <ctype.h>
#include <string.h>

#include "base/clock.h"
#include "proto/header.h"
#include "server/lua/run.h"

enum { MOST_HTTP_FIELDS = 64, RESPONSE_LIMIT = 4 << 20, MOST_REDIS_WORDS = 1000 };

static void answer(struct run *run, const void *value, const char *error)
{
    run->answer = value;
    run->error = error;
    run_resume(run);
}

static const void *check_answer(lua_State *lua, const char *service)
{
    const struct run *run = check_run(lua);
    if (run->error != NULL)
        luaL_error(lua, "%s: %s", service, run->error);
    return run->answer;
}

static int app_sleep(lua_State *lua)
{
    lua_Number ms = luaL_checknumber(lua, 1);
    luaL_argcheck(lua, ms >= 0 && ms <= (lua_Number)DAY_MS, 1, "out of range");
    timer_start(&check_run_can_wait(lua)->pause, (int64_t)ms);
    return run_wait(lua, NULL);
}

static void push_response_header(lua_State *lua, struct span header)
{
    lua_newtable(lua);
    for (struct header_field field; header_next(&header, &field);) {
        push_lower_case(lua, field.name);
        push_span(lua, field.value);
        lua_rawset(lua, -3);
    }
}

static int after_http(lua_State *lua, int status, lua_KContext unused)
{
    const struct http_response *response = check_answer(lua, "HTTP");
    lua_newtable(lua);
    lua_pushinteger(lua, response->status);
    lua_setfield(lua, -2, "status");
    push_response_header(lua, response->header);
    lua_setfield(lua, -2, "headers");
    push_span(lua, response->body);
    lua_setfield(lua, -2, "body");
    return 1;
}

static void on_response(void *run, const struct http_response *response)
{
    answer(run, response, response->error);
}

/* Leaves the value on the stack, which keeps the text. */
static const char *text_option(lua_State *lua, const char *name, const char *fallback)
{
    int type = lua_getfield(lua, 1, name);
    if (type == LUA_TNIL)
        return fallback;
    if (type != LUA_TSTRING || strlen(lua_tostring(lua, -1)) != lua_rawlen(lua, -1))
        luaL_error(lua, "%s must be text", name);
    return lua_tostring(lua, -1);
}

/* Content-Type is taken out, as the client writes it. */
static void read_fields(lua_State *lua, struct text_pair *fields, const char **content_type)
{
    if (lua_getfield(lua, 1, "headers") == LUA_TNIL)
        return;
    luaL_argcheck(lua, lua_istable(lua, -1), 1, "headers must be a table");
    size_t count = 0;
    for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
        luaL_argcheck(lua, lua_type(lua, -2) == LUA_TSTRING && lua_type(lua, -1) == LUA_TSTRING, 1,
                      "headers must map names to strings");
        luaL_argcheck(lua, count < MOST_HTTP_FIELDS, 1, "too many headers");
        struct text_pair field = { check_text(lua, -2), check_text(lua, -1) };
        if (span_is(span_of(field.name), "content-type"))
            *content_type = field.value;
        else
            fields[count++] = field;
    }
}

/* Joins them outside the script's memory, where a large message would not fit twice. */
static struct span join_pieces(lua_State *lua)
{
    struct buf *whole = script_scratch(lua);
    for (lua_Integer i = 1; lua_rawgeti(lua, -1, i) != LUA_TNIL; i++, lua_pop(lua, 1)) {
        struct span piece = check_span(lua, -1);
        luaL_argcheck(lua, buf_len(whole) + piece.len <= (size_t)script_of(lua)->limits.memory, 1,
                      "the body is larger than hooks.memoryLimit");
        buf_append(whole, piece);
    }
    return (struct span){ buf_text(whole), buf_len(whole) };
}

static struct span read_body(lua_State *lua, const char **content_type)
{
    if (lua_getfield(lua, 1, "json") != LUA_TNIL) {
        struct buf *text = script_scratch(lua);
        json_write(check_json(lua, lua_gettop(lua)), text);
        push_span(lua, buf_peek(text));
        *content_type = "application/json";
    } else if (lua_getfield(lua, 1, "body") == LUA_TNIL) {
        return (struct span){ 0 };
    }
    return lua_istable(lua, -1) ? join_pieces(lua) : check_span(lua, -1);
}

static bool is_made_of(const char *text, int (*is_allowed)(int))
{
    while (is_allowed((unsigned char)*text))
        text++;
    return *text == '\0';
}

static int app_http(lua_State *lua)
{
    luaL_checktype(lua, 1, LUA_TTABLE);
    struct run *run = check_run_can_wait(lua);
    struct text_pair fields[MOST_HTTP_FIELDS + 1] = { 0 };
    const char *content_type = NULL;
    struct span body = read_body(lua, &content_type);
    const char *method = text_option(lua, "method", body.ptr != NULL ? "POST" : "GET");
    struct http_request request = { .url = text_option(lua, "url", ""),
                                    .user = text_option(lua, "user", NULL),
                                    .password = text_option(lua, "password", ""),
                                    .fields = fields,
                                    .response_limit = RESPONSE_LIMIT,
                                    .local_name = true,
                                    .done = on_response,
                                    .arg = run };
    lua_getfield(lua, 1, "timeout");
    request.timeout_ms = luaL_optinteger(lua, -1, script_of(lua)->limits.time_ms);
    read_fields(lua, fields, &content_type);
    luaL_argcheck(lua, request.timeout_ms > 0 && request.timeout_ms <= DAY_MS, 1, "bad timeout");
    luaL_argcheck(lua, method[0] != '\0' && is_made_of(method, isupper), 1, "bad method");
    luaL_argcheck(lua, content_type == NULL || is_made_of(content_type, isprint), 1,
                  "bad Content-Type");
    if (strcmp(method, "GET") == 0)
        http_get(services_http(), &run->http, &request);
    else
        http_send(services_http(), &run->http, &request, method, content_type, body);
    buf_free(&script_of(lua)->scratch);
    return run_wait(lua, after_http);
}

static void push_reply(lua_State *lua, const redisReply *reply)
{
    luaL_checkstack(lua, 4, "the reply is too deeply nested");
    if (reply->type == REDIS_REPLY_INTEGER) {
        lua_pushinteger(lua, reply->integer);
    } else if (reply->type == REDIS_REPLY_ARRAY) {
        lua_newtable(lua);
        for (size_t i = 0; i < reply->elements; i++) {
            push_reply(lua, reply->element[i]);
            lua_rawseti(lua, -2, (lua_Integer)i + 1);
        }
        mark_as_array(lua);
    } else if (reply->type == REDIS_REPLY_NIL) {
        lua_pushboolean(lua, false);
    } else {
        lua_pushlstring(lua, reply->str, reply->len);
    }
}

static int after_redis(lua_State *lua, int status, lua_KContext unused)
{
    push_reply(lua, check_answer(lua, "Redis"));
    return 1;
}

static void on_reply(void *run, const redisReply *reply, const char *error)
{
    answer(run, reply, error);
}

/* These block the connection or change its state, and the whole process shares it. */
static bool disturbs_others(struct span command)
{
    static const char *const commands[] = {
        "auth",   "blmove",     "blmpop",    "blpop",        "brpop",      "brpoplpush",
        "bzmpop", "bzpopmax",   "bzpopmin",  "client",       "hello",      "monitor",
        "multi",  "psubscribe", "psync",     "punsubscribe", "quit",       "reset",
        "select", "ssubscribe", "subscribe", "sunsubscribe", "sync",       "unsubscribe",
        "wait",   "waitaof",    "watch",     "xread",        "xreadgroup",
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (span_is(command, commands[i]))
            return true;
    }
    return false;
}

static int app_redis(lua_State *lua)
{
    struct run *run = check_run_can_wait(lua);
    int count = lua_gettop(lua);
    luaL_argcheck(lua, !disturbs_others(check_span(lua, 1)), 1,
                  "that command would disturb the shared connection");
    luaL_argcheck(lua, count <= MOST_REDIS_WORDS, count, "too many arguments");
    struct span *words = lua_newuserdatauv(lua, (size_t)count * sizeof *words, 0);
    for (int i = 0; i < count; i++)
        words[i] = check_span(lua, i + 1);
    if (services_redis() == NULL)
        return luaL_error(lua, "Redis: dbs.redis is not set");
    redis_command(services_redis(), &run->redis, words, (size_t)count, on_reply, run);
    return run_wait(lua, after_redis);
}

static const char *const type_names[] = { "A", "AAAA", "CNAME", "MX", "PTR", "TXT", NULL };
static const enum dns_type types[] = { DNS_A, DNS_AAAA, DNS_CNAME, DNS_MX, DNS_PTR, DNS_TXT };

static void push_record(lua_State *lua, enum dns_type type, const struct dns_record *record)
{
    char address[INET6_ADDRSTRLEN];
    if (type == DNS_A || type == DNS_AAAA) {
        endpoint_address(&record->address, address);
        lua_pushstring(lua, address);
    } else if (type == DNS_TXT) {
        push_span(lua, buf_peek(&record->data));
    } else if (type == DNS_MX) {
        lua_newtable(lua);
        lua_pushstring(lua, record->name);
        lua_setfield(lua, -2, "exchange");
        lua_pushinteger(lua, record->preference);
        lua_setfield(lua, -2, "priority");
    } else {
        lua_pushstring(lua, record->name);
    }
}

static int after_lookup(lua_State *lua, int status, lua_KContext unused)
{
    const struct dns_answer *found = check_answer(lua, "DNS");
    enum dns_type type = types[luaL_checkoption(lua, 2, "A", type_names)];
    lua_newtable(lua);
    for (size_t i = 0; i < found->count; i++) {
        push_record(lua, type, &found->records[i]);
        lua_rawseti(lua, -2, (lua_Integer)i + 1);
    }
    mark_as_array(lua);
    return 1;
}

static void on_lookup(void *run, const struct dns_answer *found)
{
    answer(run, found, found->status == DNS_FAILED ? found->error : NULL);
}

static int app_resolve(lua_State *lua)
{
    struct run *run = check_run_can_wait(lua);
    const char *name = check_text(lua, 1);
    enum dns_type type = types[luaL_checkoption(lua, 2, "A", type_names)];
    struct endpoint address;
    if (type == DNS_PTR && endpoint_parse(span_of(name), 0, &address))
        resolver_find_name(services_resolver(), &run->lookup, &address, on_lookup, run);
    else
        resolver_find(services_resolver(), &run->lookup, type, name, on_lookup, run);
    return run_wait(lua, after_lookup);
}

void open_waits(lua_State *lua)
{
    static const luaL_Reg functions[] = {
        { "sleep", app_sleep },     { "http", app_http }, { "redis", app_redis },
        { "resolve", app_resolve }, { NULL, NULL },
    };
    luaL_setfuncs(lua, functions, 0);
}
