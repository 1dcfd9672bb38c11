#include "proto/toml.h"

#include <search.h>
#include <string.h>

#include "base/alloc.h"

static int compare_keys(const void *left, const void *right)
{
    struct span a = ((const struct toml *)left)->key;
    struct span b = ((const struct toml *)right)->key;
    if (a.len != b.len)
        return a.len < b.len ? -1 : 1;
    return a.len == 0 ? 0 : memcmp(a.ptr, b.ptr, a.len);
}

static void replace_bytes(struct span *owned, struct span bytes)
{
    char *copy = span_dup(bytes);
    free((char *)owned->ptr);
    *owned = (struct span){ copy, bytes.len };
}

struct toml *toml_new(enum toml_type type, struct toml_place place)
{
    struct toml *node = xcalloc(1, sizeof *node);
    node->type = type;
    TAILQ_INIT(&node->children);
    toml_set_place(node, place);
    return node;
}

struct toml *toml_new_string(struct span text, struct toml_place place)
{
    struct toml *node = toml_new(TOML_STRING, place);
    toml_set_text(node, text);
    return node;
}

void toml_reset(struct toml *node, enum toml_type type)
{
    for (struct toml *child = toml_first(node), *next; child != NULL; child = next) {
        next = toml_next(child);
        toml_free(child);
    }
    toml_free(node->comments);
    free((char *)node->text.ptr);
    node->comments = NULL;
    node->text = (struct span){ 0 };
    node->integer = 0;
    node->real = 0;
    node->boolean = false;
    node->type = type;
}

static void detach(struct toml *node)
{
    struct toml *parent = node->parent;
    if (parent == NULL)
        return;
    tdelete(node, &parent->index, compare_keys);
    TAILQ_REMOVE(&parent->children, node, siblings);
    node->parent = NULL;
}

void toml_free(struct toml *node)
{
    if (node == NULL)
        return;
    detach(node);
    toml_reset(node, node->type);
    free((char *)node->key.ptr);
    free((char *)node->place.source);
    free(node);
}

void toml_set_text(struct toml *node, struct span text)
{
    replace_bytes(&node->text, text);
}

void toml_set_place(struct toml *node, struct toml_place place)
{
    place.source = place.source != NULL ? xstrdup(place.source) : NULL;
    free((char *)node->place.source);
    node->place = place;
}

struct toml *toml_get(const struct toml *table, struct span key)
{
    if (table == NULL)
        return NULL;
    struct toml *const *found = tfind(&(struct toml){ .key = key }, &table->index, compare_keys);
    return found != NULL ? *found : NULL;
}

struct toml *toml_put(struct toml *table, struct span key, struct toml *value)
{
    detach(value);
    replace_bytes(&value->key, key);
    struct toml *old = toml_get(table, value->key);
    if (old != NULL)
        TAILQ_INSERT_AFTER(&table->children, old, value, siblings);
    else
        TAILQ_INSERT_TAIL(&table->children, value, siblings);
    toml_free(old);
    value->parent = table;
    must_allocate(tsearch(value, &table->index, compare_keys));
    return value;
}

struct toml *toml_append(struct toml *array, struct toml *value)
{
    detach(value);
    TAILQ_INSERT_TAIL(&array->children, value, siblings);
    value->parent = array;
    return value;
}

struct toml *toml_first(const struct toml *node)
{
    return node != NULL ? TAILQ_FIRST(&node->children) : NULL;
}

struct toml *toml_next(const struct toml *child)
{
    return TAILQ_NEXT(child, siblings);
}

size_t toml_count(const struct toml *node)
{
    size_t count = 0;
    for (const struct toml *child = toml_first(node); child != NULL; child = toml_next(child))
        count++;
    return count;
}
