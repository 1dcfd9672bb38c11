/* server/config/settings.h - the one table of settings, which drives typing, checking, defaults,
 * binding to struct config, which process gets what, and the reference page. To add a setting, add
 * its row to settings.c and its field to config.h, then run `make update-docs`. */
#ifndef GODWIT_SERVER_CONFIG_SETTINGS_H
#define GODWIT_SERVER_CONFIG_SETTINGS_H

#include "proto/toml.h"
#include "server/config/config.h"

/* Each with the type of the field that it fills. */
enum setting_type {
    TYPE_BOOL,      /* bool */
    TYPE_TRISTATE,  /* enum tristate */
    TYPE_INT,       /* int64_t, as are the next three. */
    TYPE_SIZE,      /* A plain number is bytes. */
    TYPE_MILLIS,    /* A plain number is milliseconds. */
    TYPE_SECONDS,   /* A plain number is seconds; the field holds milliseconds. */
    TYPE_WAITS,     /* struct int_list of TYPE_MILLIS */
    TYPE_TEXT,      /* const char *, one line */
    TYPE_PEM,       /* const char *, a path or PEM text */
    TYPE_LIST,      /* struct text_list */
    TYPE_PEM_LIST,  /* struct text_list */
    TYPE_PAIRS,     /* struct pair_list */
    TYPE_LOG_LEVEL, /* enum log_level */
    TYPE_SWITCH,    /* bool, written as a boolean or as a list that is true unless empty. */
    TYPE_RATE,      /* double, the milliseconds between two events; written as text. */
    TYPE_RATIO,     /* This and the rest fill no field. */
    TYPE_POOL,
    TYPE_TABLE, /* false, or a table whose keys have rows of their own. */
    TYPE_ANY,
};

enum setting_effect {
    EFFECT_WORKS,
    EFFECT_WARNS,   /* The feature is absent; a value that asks for it gets a warning. */
    EFFECT_REFUSES, /* The same for a guard: the start stops. */
    EFFECT_NONE,    /* Accepted only so that ZoneMTA's files load. */
};

/* The struct that holds a row's field. */
enum setting_owner {
    OWNER_NONE,
    OWNER_TOP,
    OWNER_INTERFACE,
    OWNER_ZONE,
    OWNER_RELAY,
    OWNER_DOMAIN,
    OWNER_PROVIDER,
    OWNER_NOTICE
};

/* Returns NULL if text will do, else what was expected. */
typedef const char *text_check_fn(const char *text);

struct setting {
    const char *path; /* Dotted; "*" is any one key. The first row that matches counts. */
    enum setting_type type;
    const char *fallback; /* The default, spelled as in --path=value; NULL for none. */
    unsigned readers;     /* The children that get it, as bits of enum config_reader. */
    const char *help;     /* Markdown. */
    const char *heading;  /* Opens a part of the reference page. */
    const char *shown;    /* The default on that page, where `fallback` cannot say it. */
    enum setting_owner owner;
    size_t offset, size;
    int64_t least, most; /* In the field's unit. Text with a least of 1 cannot be empty. */
    bool zero_is_default, secret;
    const char *choices; /* Separated by '|'. Matched case-blind, and stored as spelled here. */
    text_check_fn *check;
    enum setting_effect effect;
    const char *feature; /* What is absent. Rows that name the same one share a warning. */
};

extern const struct setting settings[]; /* Ends with a NULL path. */
/* The interface, zones and domain entry that always exist, as "path=value". Ends with NULL. */
extern const char *const built_in_entries[];

extern const struct span presets_built_in; /* server/config/presets.toml */

/* The row for node, going by the keys that lead to it; or NULL. */
const struct setting *setting_for(const struct toml *node);
const struct setting *setting_named(const char *path); /* The row with just that path, or NULL. */
bool setting_has_rows_below(const struct toml *node);
/* The known key that node's own most resembles, or an empty span. */
struct span setting_nearest_key(const struct toml *node);
/* Whether some row spells out node's key, where others may match it with "*". */
bool setting_names_key(const struct toml *node);

struct toml *node_at(const struct toml *table, const char *dotted_path); /* Or NULL. */
const char *node_text(const struct toml *node);       /* NULL unless it is text, and not empty. */
struct json_t *node_to_json(const struct toml *node); /* With its secrets. The caller owns it. */
bool node_is_on(const struct toml *node);             /* Not NULL, false, zero or empty. */

#endif
