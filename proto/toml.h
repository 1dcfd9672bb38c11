/* proto/toml.h - reads TOML 1.0 into a tree that keeps the order of keys and where each stood.
 * A node owns its key, text, source and children; freeing the root frees them all. Keys and text
 * are NUL-terminated, but may hold NUL as well. */
#ifndef GODWIT_PROTO_TOML_H
#define GODWIT_PROTO_TOML_H

#include <sys/queue.h>

#include "base/span.h"

enum { TOML_MAX_DEPTH = 64 };

enum toml_type {
    TOML_TABLE,
    TOML_ARRAY,
    TOML_STRING,
    TOML_INTEGER,
    TOML_FLOAT,
    TOML_BOOLEAN,
    TOML_DATETIME,
    TOML_LOCAL_DATETIME,
    TOML_LOCAL_DATE,
    TOML_LOCAL_TIME,
};

struct toml_place {
    const char *source; /* NULL if unknown. */
    unsigned line;      /* From 1; 0 if the source has no lines. */
};

/* How a table or array was written, which decides what may be added to it later. */
enum toml_syntax { TOML_INLINE, TOML_HEADER, TOML_IMPLIED, TOML_DOTTED };

struct toml {
    enum toml_type type;
    struct span key; /* Only within a table. */
    struct toml_place place;
    struct span text; /* A string; or a date or time, as written. */
    int64_t integer;
    double real;
    bool boolean;
    struct toml *parent;
    TAILQ_HEAD(toml_list, toml) children;
    TAILQ_ENTRY(toml) siblings;
    struct toml *comments; /* A table's whole-line comments, after the '#': an array, or NULL. */
    enum toml_syntax syntax;
    void *index;
};

/* Never quotes a value, which may be a secret. */
struct toml_error {
    unsigned line;
    char cause[200];
};

/* Returns the root table, or NULL and *error. CRLF within a string is read as LF. */
struct toml *toml_parse(struct span text, const char *source, struct toml_error *error);
/* The first step of toml_parse(): skips a byte order mark and insists on UTF-8. */
bool toml_check_encoding(struct span *text, struct toml_error *error);

struct toml *toml_new(enum toml_type type, struct toml_place place);
struct toml *toml_new_string(struct span text, struct toml_place place);
void toml_free(struct toml *node); /* Detaches it first. NULL is harmless. */
/* Makes node an empty value of that type, under the same key. */
void toml_reset(struct toml *node, enum toml_type type);
void toml_set_text(struct toml *node, struct span text);
void toml_set_place(struct toml *node, struct toml_place place);

/* NULL if there is no such key, or if table is NULL or no table. */
struct toml *toml_get(const struct toml *table, struct span key);
/* Both take over value, from another parent too, and return it. A key that exists keeps its
 * position and its old value is freed. */
struct toml *toml_put(struct toml *table, struct span key, struct toml *value);
struct toml *toml_append(struct toml *array, struct toml *value);

/* NULL at the end. A NULL node has no children. */
struct toml *toml_first(const struct toml *node);
struct toml *toml_next(const struct toml *child);
size_t toml_count(const struct toml *node);

bool toml_is_bare_key(struct span key); /* Whether it may be written without quotes. */

#endif
