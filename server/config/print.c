/* server/config/print.c - the merged settings as JSON that is safe to show to others. */
#include <jansson.h>
#include <string.h>

#include "server/config/stages.h"

static const char mask[] = "***";

static bool is_secret_option(struct span name)
{
    static const char *const hints[] = { "pass", "pwd",        "secret", "token",
                                         "key",  "properties", "sig" };
    for (; name.len > 0; name = span_skip(name, 1)) {
        for (size_t i = 0; i < COUNT_OF(hints); i++) {
            if (span_starts(name, hints[i]))
                return true;
        }
    }
    return false;
}

static void append_masked_options(struct buf *out, const char *at)
{
    while (*at != '\0') {
        struct span option = { at, 1 + strcspn(at + 1, "&;") };
        struct span value = option;
        struct span name = span_cut(&value, '=');
        if (value.len > 0 && is_secret_option(name))
            buf_printf(out, "%.*s=%s", SPAN_ARG(name), mask);
        else
            buf_append(out, option);
        at += option.len;
    }
}

/* A password may hold an unescaped '@', '/' or '?', so it is taken to run to the last '@'. Where
 * that '@' may belong to an option instead, nothing after it can be trusted either. */
static json_t *masked_uri(const char *uri)
{
    const char *rest = strstr(uri, "://") + strlen("://");
    const char *at_sign = strrchr(rest, '@');
    struct buf out = { 0 };
    buf_append(&out, (struct span){ uri, (size_t)(rest - uri) });
    if (at_sign != NULL) {
        size_t user = strcspn(rest, ":@?");
        if (rest[user] == ':')
            buf_append(&out, (struct span){ rest, user + 1 });
        buf_append_text(&out, mask);
        rest = rest + strcspn(rest, "?") < at_sign ? "" : at_sign;
    }
    size_t before_options = strcspn(rest, "?");
    buf_append(&out, (struct span){ rest, before_options });
    append_masked_options(&out, rest + before_options);
    json_t *json = json_string(buf_text(&out));
    buf_free(&out);
    return json;
}

static bool is_secret(const struct setting *row, const struct toml *node)
{
    if (node->type == TOML_BOOLEAN || !node_is_on(node) || (row != NULL && row->type == TYPE_TABLE))
        return false;
    if (node->type == TOML_STRING && strstr(node->text.ptr, "PRIVATE KEY") != NULL)
        return true;
    if (row != NULL && row->type == TYPE_PEM)
        return row->secret && strchr(node->text.ptr, '\n') != NULL;
    return row != NULL && (row->secret || row->type == TYPE_ANY);
}

static json_t *to_json(const struct toml *node, bool masked)
{
    if (masked && is_secret(setting_for(node), node))
        return json_string(mask);
    json_t *json = NULL;
    switch (node->type) {
    case TOML_TABLE:
        json = json_object();
        for (const struct toml *child = toml_first(node); child != NULL; child = toml_next(child))
            json_object_set_new(json, child->key.ptr, to_json(child, masked));
        return json;
    case TOML_ARRAY:
        json = json_array();
        for (const struct toml *child = toml_first(node); child != NULL; child = toml_next(child))
            json_array_append_new(json, to_json(child, masked));
        return json;
    case TOML_INTEGER:
        return json_integer(node->integer);
    case TOML_FLOAT:
        return json_real(node->real);
    case TOML_BOOLEAN:
        return json_boolean(node->boolean);
    default:
        return masked && strstr(node->text.ptr, "://") ? masked_uri(node->text.ptr)
                                                       : json_string(node->text.ptr);
    }
}

json_t *node_to_json(const struct toml *node)
{
    return must_allocate(to_json(node, false));
}

void config_print(const struct config *config, struct buf *out)
{
    json_t *json = must_allocate(to_json(config->tree, true));
    char *text = must_allocate(json_dumps(json, JSON_INDENT(2) | JSON_REAL_PRECISION(15)));
    buf_printf(out, "%s\n", text);
    free(text);
    json_decref(json);
}
