/* server/config/lookup.c - finds the rows of the settings table for the nodes of a tree. */
#include "server/config/settings.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_SUGGESTED = 64 };

/* Moves *path past the keys that lead to node, if they match it. */
static bool follow(struct span *path, const struct toml *node)
{
    if (node->parent == NULL)
        return true;
    if (!follow(path, node->parent))
        return false;
    if (node->parent->type == TOML_ARRAY)
        return true;
    struct span key = span_cut(path, '.');
    return key.len > 0 && (span_equal(key, SPAN("*")) || span_equal(key, node->key));
}

/* A quick test that spares most rows the full one. */
static bool may_lead_to(const struct setting *row, const struct toml *top_level)
{
    return top_level->parent == NULL || row->path[0] == top_level->key.ptr[0];
}

/* The root's child that holds node, or the root itself. */
static const struct toml *top_level_of(const struct toml *node)
{
    while (node->parent != NULL && node->parent->parent != NULL)
        node = node->parent;
    return node;
}

static bool is_option_of_script(const struct toml *node)
{
    struct span path = SPAN("plugins.*");
    return node->parent != NULL && follow(&path, node->parent) && path.len == 0 &&
           !setting_names_key(node->parent);
}

const struct setting *setting_for(const struct toml *node)
{
    static const struct setting script_option = { .path = "plugins.*.*", .type = TYPE_ANY };
    const struct toml *top_level = top_level_of(node);
    for (const struct setting *row = settings; row->path != NULL; row++) {
        if (!may_lead_to(row, top_level))
            continue;
        struct span path = span_of(row->path);
        if (follow(&path, node) && path.len == 0)
            return row;
    }
    return is_option_of_script(node) ? &script_option : NULL;
}

const struct setting *setting_named(const char *path)
{
    for (const struct setting *row = settings; row->path != NULL; row++) {
        if (strcmp(row->path, path) == 0)
            return row;
    }
    return NULL;
}

/* The key that row would have directly below table, or an empty span. */
static struct span key_below(const struct setting *row, const struct toml *table)
{
    struct span path = span_of(row->path);
    return follow(&path, table) ? span_cut(&path, '.') : (struct span){ 0 };
}

bool setting_has_rows_below(const struct toml *node)
{
    const struct toml *top_level = top_level_of(node);
    for (const struct setting *row = settings; row->path != NULL; row++) {
        if (may_lead_to(row, top_level) && key_below(row, node).len > 0)
            return true;
    }
    return false;
}

bool setting_names_key(const struct toml *node)
{
    const struct toml *top_level = top_level_of(node->parent);
    for (const struct setting *row = settings; row->path != NULL; row++) {
        if (node->key.len > 0 && may_lead_to(row, top_level) &&
            span_equal(key_below(row, node->parent), node->key))
            return true;
    }
    return false;
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Case-blind insertions, deletions, substitutions and swaps of neighbours. */
static size_t edit_distance(struct span a, struct span b)
{
    if (a.len > LONGEST_SUGGESTED || b.len > LONGEST_SUGGESTED)
        return SIZE_MAX;
    size_t cost[LONGEST_SUGGESTED + 1][LONGEST_SUGGESTED + 1];
    for (size_t i = 0; i <= a.len; i++) {
        for (size_t j = 0; j <= b.len; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + 1,
                                 cost[i - 1][j - 1] + !same_letter(a.ptr[i - 1], b.ptr[j - 1]));
            if (i > 1 && j > 1 && same_letter(a.ptr[i - 1], b.ptr[j - 2]) &&
                same_letter(a.ptr[i - 2], b.ptr[j - 1]))
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a.len][b.len];
}

struct span setting_nearest_key(const struct toml *node)
{
    struct span nearest = { 0 };
    size_t to_beat = node->key.len / 2 + 1;
    for (const struct setting *row = settings; row->path != NULL; row++) {
        struct span key = key_below(row, node->parent);
        size_t distance = key.len > 1 ? edit_distance(key, node->key) : SIZE_MAX;
        if (distance < to_beat) {
            to_beat = distance;
            nearest = key;
        }
    }
    return nearest;
}

struct toml *node_at(const struct toml *table, const char *dotted_path)
{
    struct span path = span_of(dotted_path);
    struct toml *node = toml_get(table, span_cut(&path, '.'));
    while (path.len > 0)
        node = toml_get(node, span_cut(&path, '.'));
    return node;
}

const char *node_text(const struct toml *node)
{
    return node != NULL && node->type == TOML_STRING && node->text.len > 0 ? node->text.ptr : NULL;
}

bool node_is_on(const struct toml *node)
{
    return node != NULL && (node->boolean || node->integer != 0 || node->real != 0 ||
                            node->text.len > 0 || toml_first(node) != NULL);
}
