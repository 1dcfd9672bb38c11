/* server/config/check.c - holds every key of a tree against the settings table. */
#include "server/config/stages.h"

enum { LONGEST_NAME = 253 };

static bool is_entry_of(const struct toml *node, const char *top_level_key)
{
    const struct toml *table = node->parent;
    return table != NULL && table->parent != NULL && table->parent->parent == NULL &&
           span_equal(table->key, span_of(top_level_key));
}

static void warn_unknown(const struct toml *node, struct report *report)
{
    struct span nearest = setting_nearest_key(node);
    if (nearest.len > 0) {
        report_warning(report, node, "unknown key; did you mean \"%.*s\"?", SPAN_ARG(nearest));
    } else if (is_entry_of(node->parent, "domainConfig") && node->type == TOML_TABLE) {
        report_warning(report, node, "unknown key; a domain needs quotes, as in \"%s.%s\"",
                       node->parent->key.ptr, node->key.ptr);
    } else {
        report_warning(report, node, "unknown key");
    }
}

/* The operator's names reach logs, headers and the store. */
static void check_name(const struct toml *table, struct report *report)
{
    struct span name = table->key;
    if (name.len == 0 || name.len > LONGEST_NAME || !value_is_one_line(name))
        report_error(report, table, "a name is one line of 1 to %d bytes", LONGEST_NAME);

    else if (is_entry_of(table, "plugins") && span_starts(name, "core/") &&
             !setting_names_key(table))
        warn_unknown(table, report);
}

/* False if node is no setting. */
static bool check_node(struct toml *node, struct report *report)
{
    const struct setting *row = setting_for(node);
    bool has_keys = (row == NULL || row->type != TYPE_POOL) && setting_has_rows_below(node);
    if (has_keys && node->type == TOML_TABLE) {
        check_name(node, report);
        check_tree(node, report);
    } else if (row != NULL) {
        value_check(row, node, report);
    } else if (has_keys) {
        report_error(report, node, "expected a table of settings");
    } else {
        warn_unknown(node, report);
    }
    return row != NULL || has_keys;
}

void check_tree(struct toml *root, struct report *report)
{
    for (struct toml *node = toml_first(root), *next; node != NULL; node = next) {
        next = toml_next(node);
        if (!check_node(node, report))
            toml_free(node);
    }
}
