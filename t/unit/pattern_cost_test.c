#include "server/lua/pattern_cost.h"

#include <lauxlib.h>
#include <lualib.h>
#include <setjmp.h>
#include <string.h>

#include "base/buf.h"
#include "t/unit/unit.h"

static void carry_on(void *arg)
{
}

static void write_some(const char *const *pieces, size_t count, int most, unsigned *seed,
                       struct buf *out)
{
    buf_clear(out);
    for (int left = rand_r(seed) % (most + 1); left > 0; left--)
        buf_append_text(out, pieces[(size_t)rand_r(seed) % count]);
}

/* If the two found different matches, the rehearsal might miss the costly ones. */
START_TEST(finds_what_lua_finds)
{
    static const char *const letters[] = { "a", "a", "b", "(", ")", " ", "1", "-", "]", "^" };
    static const char *const items[] = {
        "a", "b", ".", "%a", "%S", "%d", "[ab]", "[^a]", "[a-c]",  "[]]",  "[%]-]", "*",
        "+", "-", "?", "(",  ")",  "()", "(a*)", "(.)",  "%1",     "%2",   "^",     "$",
        "%", "[", "]", "%(", "%b", "%f", " ",    "%b()", "%f[%w]", "%baa", "%0",
    };
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    ck_assert(luaL_loadstring(lua, "local text, pattern = ...; local iterated = 0\n"
                                   "for _ in text:gmatch(pattern) do iterated = iterated + 1 end\n"
                                   "return text:find(pattern, 1, true) and 1 or 0,\n"
                                   "    text:match(pattern) and 1 or 0, iterated,\n"
                                   "    select(2, text:gsub(pattern, ''))") == LUA_OK);
    struct buf text = { 0 };
    struct buf pattern = { 0 };
    unsigned seed = 1;
    int compared = 0;
    for (int round = 0; round < 30000; round++) {
        write_some(letters, COUNT_OF(letters), 10, &seed, &text);
        write_some(items, COUNT_OF(items), 5, &seed, &pattern);
        lua_settop(lua, 1);
        lua_pushvalue(lua, 1);
        lua_pushstring(lua, buf_text(&text));
        lua_pushstring(lua, buf_text(&pattern));
        bool valid = lua_pcall(lua, 2, 4, 0) == LUA_OK;
        compared += valid;
        for (enum pattern_use use = PATTERN_PLAIN; use <= PATTERN_REPLACED; use++) {
            size_t got = pattern_rehearse(buf_peek(&text), buf_peek(&pattern), use, carry_on, NULL);
            if (valid && (lua_Integer)got != lua_tointeger(lua, 2 + (int)use))
                ck_abort_msg("use %d of \"%s\" on \"%s\"", use, buf_text(&pattern),
                             buf_text(&text));
        }
    }
    ck_assert_int_gt(compared, 15000);
    buf_free(&text);
    buf_free(&pattern);
    lua_close(lua);
}
END_TEST

static void leave(void *exit)
{
    longjmp(*(jmp_buf *)exit, 1);
}

static void search_without_end(jmp_buf *exit)
{
    char text[200];
    memset(text, 'a', sizeof text);
    pattern_rehearse((struct span){ text, sizeof text }, SPAN(".-.-.-.-.-.-.-.-b"), PATTERN_FIRST,
                     leave, exit);
}

START_TEST(can_be_left_during_an_endless_search)
{
    jmp_buf exit;
    if (setjmp(exit) != 0)
        return;
    search_without_end(&exit);
    ck_abort_msg("the search came to an end");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, finds_what_lua_finds);
    tcase_add_test(tests, can_be_left_during_an_endless_search);
}
