/* server/config/print.c - the merged settings as JSON that is safe to show to others. */
#include <jansson.h>
#include <string.h>

#include "proto/url.h"
#include "server/config/stages.h"

static const char mask[] = "***";

static json_t *masked_uri(struct span uri)
{
    struct buf out = { 0 };
    url_append_masked(uri, &out);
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
        return masked && strstr(node->text.ptr, "://") ? masked_uri(node->text)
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
