/* server/lua/helpers.c - the functions of `app` that encode, hash and remember. */
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <string.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/hex.h"
#include "base/random.h"
#include "server/lua/script.h"

enum {
    MOST_RANDOM_BYTES = 256,
    LONGEST_JSON = 4 << 20, /* Parsed, it takes memory that the limit does not count. */
    LONGEST_CACHED = 16 << 10,
};

static int json_encode(lua_State *lua)
{
    luaL_checkany(lua, 1);
    struct buf *text = script_scratch(lua);
    json_write(check_json(lua, 1), text);
    push_span(lua, buf_peek(text));
    return 1;
}

static int push_parsed(lua_State *lua, struct span text)
{
    struct buf *error = script_scratch(lua);
    const json_t *value = script_hold(lua, json_read(text, error));
    if (value == NULL)
        return luaL_error(lua, "not JSON: %s", buf_text(error));
    push_json(lua, value);
    return 1;
}

static int json_decode(lua_State *lua)
{
    luaL_argcheck(lua, check_span(lua, 1).len <= LONGEST_JSON, 1, "longer than 4 MB");
    return push_parsed(lua, check_span(lua, 1));
}

static int json_new_array(lua_State *lua)
{
    lua_newtable(lua);
    mark_as_array(lua);
    return 1;
}

static int push_base64(lua_State *lua, struct span bytes)
{
    struct buf *text = script_scratch(lua);
    buf_append_base64(text, bytes.ptr, bytes.len);
    push_span(lua, buf_peek(text));
    return 1;
}

static int encode_base64(lua_State *lua)
{
    return push_base64(lua, check_span(lua, 1));
}

static int decode_base64(lua_State *lua)
{
    struct span text = check_span(lua, 1);
    struct buf *bytes = script_scratch(lua);
    luaL_argcheck(lua, base64_decode(text, bytes), 1, "not base64");
    push_span(lua, buf_peek(bytes));
    return 1;
}

/* In the encoding that the argument at `index` names. */
static int push_encoded(lua_State *lua, const unsigned char *bytes, size_t len, int index)
{
    enum { HEX, BASE64, BINARY };
    static const char *const encodings[] = { "hex", "base64", "binary", NULL };
    struct span raw = { (const char *)bytes, len };
    int encoding = luaL_checkoption(lua, index, "hex", encodings);
    if (encoding == BASE64)
        return push_base64(lua, raw);
    struct buf *hex = script_scratch(lua);
    buf_append_hex(hex, bytes, len);
    push_span(lua, encoding == HEX ? buf_peek(hex) : raw);
    return 1;
}

static const EVP_MD *check_algorithm(lua_State *lua)
{
    static const char *const names[] = { "md5", "sha1", "sha256", "sha384", "sha512", NULL };
    return EVP_get_digestbyname(names[luaL_checkoption(lua, 1, NULL, names)]);
}

static int app_hash(lua_State *lua)
{
    struct span data = check_span(lua, 2);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned len;
    if (!EVP_Digest(data.ptr, data.len, digest, &len, check_algorithm(lua), NULL))
        return luaL_argerror(lua, 1, "OpenSSL refuses it");
    return push_encoded(lua, digest, len, 3);
}

static int app_hmac(lua_State *lua)
{
    struct span key = check_span(lua, 2);
    struct span data = check_span(lua, 3);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned len;
    if (HMAC(check_algorithm(lua), key.ptr, (int)key.len, (const unsigned char *)data.ptr, data.len,
             digest, &len) == NULL)
        return luaL_argerror(lua, 1, "OpenSSL refuses it");
    return push_encoded(lua, digest, len, 4);
}

static int app_equal(lua_State *lua)
{
    struct span a = check_span(lua, 1);
    struct span b = check_span(lua, 2);
    lua_pushboolean(lua, a.len == b.len && CRYPTO_memcmp(a.ptr, b.ptr, a.len) == 0);
    return 1;
}

static int app_random(lua_State *lua)
{
    unsigned char bytes[MOST_RANDOM_BYTES];
    lua_Integer count = luaL_checkinteger(lua, 1);
    luaL_argcheck(lua, count > 0 && count <= MOST_RANDOM_BYTES, 1, "out of range");
    random_bytes(bytes, (size_t)count);
    return push_encoded(lua, bytes, (size_t)count, 2);
}

static int app_url_encode(lua_State *lua)
{
    struct span text = check_span(lua, 1);
    struct buf *encoded = script_scratch(lua);
    percent_encode(text, encoded);
    push_span(lua, buf_peek(encoded));
    return 1;
}

static int app_now(lua_State *lua)
{
    lua_pushinteger(lua, wall_ms());
    return 1;
}

static int cache_get(lua_State *lua)
{
    const char *text = memo_get(&script_of(lua)->cache, check_span(lua, 1));
    if (text != NULL)
        return push_parsed(lua, span_of(text));
    lua_pushnil(lua);
    return 1;
}

/* What does not fit is forgotten, as anything in a cache may be. */
static int cache_set(lua_State *lua)
{
    struct memo *cache = &script_of(lua)->cache;
    struct span key = check_span(lua, 1);
    memo_forget(cache, key);
    if (lua_isnoneornil(lua, 2))
        return 0;
    lua_Number ttl_ms = luaL_checknumber(lua, 3);
    luaL_argcheck(lua, ttl_ms >= 0 && ttl_ms <= 366 * (lua_Number)DAY_MS, 3, "out of range");
    struct buf *text = script_scratch(lua);
    json_write(check_json(lua, 2), text);
    if (buf_len(text) <= LONGEST_CACHED)
        memo_put(cache, key, span_dup(buf_peek(text)), (int64_t)ttl_ms);
    return 0;
}

static void add_group(lua_State *lua, const char *name, const luaL_Reg *functions)
{
    lua_newtable(lua);
    luaL_setfuncs(lua, functions, 0);
    lua_setfield(lua, -2, name);
}

void open_helpers(lua_State *lua)
{
    static const luaL_Reg json[] = {
        { "encode", json_encode }, { "decode", json_decode }, { "array", json_new_array }, { 0 }
    };
    static const luaL_Reg base64[] = { { "encode", encode_base64 },
                                       { "decode", decode_base64 },
                                       { 0 } };
    static const luaL_Reg cache[] = { { "get", cache_get }, { "set", cache_set }, { 0 } };
    static const luaL_Reg functions[] = {
        { "hash", app_hash },
        { "hmac", app_hmac },
        { "equal", app_equal },
        { "random", app_random },
        { "urlEncode", app_url_encode },
        { "now", app_now },
        { 0 },
    };
    add_group(lua, "json", json);
    add_group(lua, "base64", base64);
    add_group(lua, "cache", cache);
    luaL_setfuncs(lua, functions, 0);
}
