/* server/lua/headers.c - the `headers` object. Every edit leaves whole fields, as in
 * proto/header.h, whatever text a script passes on. */
#include <ctype.h>
#include <string.h>

#include "proto/header.h"
#include "proto/header_decode.h"
#include "proto/line_length.h"
#include "server/lua/script.h"

enum { FOLD_AFTER = 78, LONGEST_NAME = 900, HEADER_LIMIT = 4 << 20 };

static const char type_name[] = "headers";

static struct buf *check_header(lua_State *lua)
{
    struct buf **header = luaL_checkudata(lua, 1, type_name);
    if (*header == NULL)
        luaL_error(lua, "these headers belong to a hook that has ended");
    return *header;
}

static void push_unfolded(lua_State *lua, struct span value)
{
    struct buf *text = script_scratch(lua);
    for (size_t i = 0; i < value.len; i++) {
        if (value.ptr[i] != '\r' && value.ptr[i] != '\n')
            buf_append_byte(text, value.ptr[i]);
    }
    push_span(lua, buf_peek(text));
}

static void push_line(lua_State *lua, const struct header_field *field)
{
    push_span(lua, field->line);
}

static void push_entry_with_key(lua_State *lua, struct span name)
{
    lua_newtable(lua);
    push_lower_case(lua, name);
    lua_setfield(lua, -2, "key");
}

static void push_listed(lua_State *lua, const struct header_field *field)
{
    push_entry_with_key(lua, field->name);
    push_line(lua, field);
    lua_setfield(lua, -2, "line");
}

static void push_decoded(lua_State *lua, const struct header_field *field)
{
    push_entry_with_key(lua, field->name);
    struct buf *value = script_scratch(lua);
    header_decode(field->value, value);
    push_span(lua, buf_peek(value));
    lua_setfield(lua, -2, "value");
}

/* With a NULL name, all. */
static int push_fields(lua_State *lua, const char *name,
                       void (*push)(lua_State *lua, const struct header_field *field))
{
    struct span rest = buf_peek(check_header(lua));
    lua_Integer count = 0;
    lua_newtable(lua);
    for (struct header_field field; header_next(&rest, &field);) {
        if (name == NULL || span_is(field.name, name)) {
            push(lua, &field);
            lua_rawseti(lua, -2, ++count);
        }
    }
    mark_as_array(lua);
    return 1;
}

static int headers_get(lua_State *lua)
{
    return push_fields(lua, check_text(lua, 2), push_line);
}

static int headers_get_decoded(lua_State *lua)
{
    return push_fields(lua, check_text(lua, 2), push_decoded);
}

static int headers_get_list(lua_State *lua)
{
    return push_fields(lua, NULL, push_listed);
}

static int headers_get_first(lua_State *lua)
{
    struct span header = buf_peek(check_header(lua));
    push_unfolded(lua, header_value(header, check_text(lua, 2)));
    return 1;
}

static int headers_has(lua_State *lua)
{
    struct span header = buf_peek(check_header(lua));
    lua_pushboolean(lua, header_count(header, check_text(lua, 2)) > 0);
    return 1;
}

static int headers_build(lua_State *lua)
{
    push_span(lua, buf_peek(check_header(lua)));
    lua_pushliteral(lua, "\r\n");
    lua_concat(lua, 2);
    return 1;
}

static const char *check_name(lua_State *lua)
{
    struct span name = check_span(lua, 2);
    bool good = name.len > 0 && name.len <= LONGEST_NAME;
    for (size_t i = 0; good && i < name.len; i++)
        good = isgraph((unsigned char)name.ptr[i]) && name.ptr[i] != ':';
    luaL_argcheck(lua, good, 2, "not a field name");
    return name.ptr;
}

static bool separates_words(char byte)
{
    return byte == ' ' || iscntrl((unsigned char)byte);
}

/* Line breaks and other control bytes in the value become spaces. */
static struct span compose_field(lua_State *lua, const char *name, struct span value)
{
    struct buf *field = script_scratch(lua);
    buf_printf(field, "%s:", name);
    size_t line_start = 0;
    for (bool first = true;; first = false) {
        size_t gap = 0;
        while (gap < value.len && separates_words(value.ptr[gap]))
            gap++;
        size_t end = gap;
        while (end < value.len && !separates_words(value.ptr[end]))
            end++;
        if (end == gap)
            return buf_peek(field);
        size_t spaces = first || gap > FOLD_AFTER || strspn(value.ptr, " ") < gap ? 1 : gap;
        if (!first && buf_len(field) - line_start + spaces + end - gap > FOLD_AFTER) {
            buf_append(field, SPAN("\r\n"));
            line_start = buf_len(field);
        }
        buf_printf(field, "%*s%.*s", (int)spaces, "", (int)(end - gap), value.ptr + gap);
        luaL_argcheck(lua, buf_len(field) - line_start <= LINE_LIMIT, 3, "a word is too long");
        value = span_skip(value, end);
    }
}

static bool is_one_field(struct span text, const char *name)
{
    struct span value = text;
    if (!span_is(span_cut(&value, ':'), name) || text.len == strlen(name))
        return false;
    for (bool first = true; text.len > 0; first = false) {
        struct span line = span_cut(&text, '\n');
        if (text.len > 0 && (line.len == 0 || line.ptr[--line.len] != '\r'))
            return false;
        if (span_trim(line).len == 0 || line.len > LINE_LIMIT ||
            span_has_any(span_head(line, 1), " \t") == first ||
            memchr(line.ptr, '\r', line.len) != NULL || memchr(line.ptr, '\0', line.len) != NULL)
            return false;
    }
    return true;
}

/* Puts any `added` after `position` fields, and leaves out the fields named `removed`. */
static void rewrite(lua_State *lua, struct span added, lua_Integer position, const char *removed)
{
    struct buf *header = check_header(lua);
    if (added.len > 0 && buf_len(header) + added.len > HEADER_LIMIT)
        luaL_error(lua, "the header would be larger than 4 MB");
    struct buf edited = { 0 };
    struct span rest = buf_peek(header);
    for (bool more = true; more; position--) {
        struct header_field field;
        more = header_next(&rest, &field);
        if (added.len > 0 && (position <= 0 || !more)) {
            buf_printf(&edited, "%.*s\r\n", SPAN_ARG(added));
            added.len = 0;
        }
        if (more && (removed == NULL || !span_is(field.name, removed))) {
            buf_append(&edited, field.line);
            buf_append(&edited, SPAN("\r\n"));
        }
    }
    buf_free(header);
    *header = edited;
}

static lua_Integer check_position(lua_State *lua)
{
    lua_Number position = luaL_optnumber(lua, 4, 0);
    luaL_argcheck(lua, position >= 0, 4, "out of range");
    return position < HEADER_LIMIT ? (lua_Integer)position : HEADER_LIMIT;
}

static int headers_add(lua_State *lua)
{
    check_header(lua);
    lua_Integer position = check_position(lua);
    rewrite(lua, compose_field(lua, check_name(lua), check_span(lua, 3)), position, NULL);
    return 0;
}

static int headers_add_formatted(lua_State *lua)
{
    check_header(lua);
    struct span line = span_trim(check_span(lua, 3));
    luaL_argcheck(lua, is_one_field(line, check_name(lua)), 3, "not one field of that name");
    rewrite(lua, line, check_position(lua), NULL);
    return 0;
}

static int headers_remove(lua_State *lua)
{
    check_header(lua);
    rewrite(lua, SPAN(""), 0, check_name(lua));
    return 0;
}

static int headers_update(lua_State *lua)
{
    struct span rest = buf_peek(check_header(lua));
    const char *name = check_name(lua);
    lua_Integer position = 0;
    bool found = false;
    for (struct header_field field; !found && header_next(&rest, &field); position += !found)
        found = span_is(field.name, name);
    rewrite(lua, compose_field(lua, name, check_span(lua, 3)), found ? position : 0, name);
    return 0;
}

struct buf **push_header(lua_State *lua, struct buf *header)
{
    static const luaL_Reg methods[] = {
        { "get", headers_get },
        { "getDecoded", headers_get_decoded },
        { "getFirst", headers_get_first },
        { "getList", headers_get_list },
        { "hasHeader", headers_has },
        { "build", headers_build },
        { "add", headers_add },
        { "addFormatted", headers_add_formatted },
        { "remove", headers_remove },
        { "update", headers_update },
        { NULL, NULL },
    };
    struct buf **box = lua_newuserdatauv(lua, sizeof(struct buf *), 0);
    *box = header;
    /* Registered only once it is whole, as memory may run out on the way. */
    if (luaL_getmetatable(lua, type_name) == LUA_TNIL) {
        lua_pop(lua, 1);
        lua_newtable(lua);
        luaL_newlib(lua, methods);
        lua_setfield(lua, -2, "__index");
        lua_pushboolean(lua, false);
        lua_setfield(lua, -2, "__metatable");
        lua_pushvalue(lua, -1);
        lua_setfield(lua, LUA_REGISTRYINDEX, type_name);
    }
    lua_setmetatable(lua, -2);
    return box;
}
