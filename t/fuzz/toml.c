/* t/fuzz/toml.c - configuration files. */
#include "proto/toml.h"
#include "t/fuzz/fuzz.h"

static void check_tree(const struct toml *node)
{
    for (const struct toml *child = toml_first(node); child != NULL; child = toml_next(child)) {
        assert(child->parent == node && span_is_utf8(child->text));
        assert(node->type != TOML_TABLE || toml_get(node, child->key) == child);
        check_tree(child);
    }
}

void fuzz(struct span input)
{
    struct toml_error error = { 0 };
    struct toml *root = toml_parse(input, "fuzz", &error);
    assert(root != NULL || error.cause[0] != '\0');
    if (root != NULL)
        check_tree(root);
    toml_free(root);
}
