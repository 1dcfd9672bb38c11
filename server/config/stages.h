/* server/config/stages.h - the steps from sources to a struct config, in the order they run.
 * All work on one tree; a node without a source is built in. Only server/config/ uses this. */
#ifndef GODWIT_SERVER_CONFIG_STAGES_H
#define GODWIT_SERVER_CONFIG_STAGES_H

#include "server/config/report.h"
#include "server/config/settings.h"

/* layers.c: the built-in entries, the file, the environment and the arguments, merged. */
struct toml *layers_merge(const struct config_source *source, struct report *report);
void layers_add_defaults(struct toml *root);

/* file.c, json.c: the caller owns the result, which is NULL after an error. */
struct toml *file_load(const char *path, struct report *report); /* A table, with its includes. */
struct toml *json_to_tree(struct span text, const char *source, struct toml_error *error);

/* value.c: gives a string from the command line the type that row wants, if it can be read so. */
void value_from_text(const struct setting *row, struct toml *node);
/* Leaves node in the plain form of its type: numbers without units, lists as arrays. */
void value_check(const struct setting *row, struct toml *node, struct report *report);
int64_t value_number(const struct setting *row, const struct toml *node); /* In the field's unit. */
bool value_is_one_line(struct span text);

/* check.c: checks every value and removes unknown keys. Harmless to repeat. */
void check_tree(struct toml *root, struct report *report);

/* absent.c: reports values that ask for what this version lacks. */
void absent_report(const struct toml *root, struct report *report);

/* rules.c: what spans several settings. */
void rules_choose_store(struct toml *root, struct report *report); /* Before defaults are added. */
void rules_apply(struct toml *root, struct report *report);        /* To a checked tree. */

/* report_interface.c */
void report_interface_add(struct toml *root); /* Before defaults are added. */
void report_interface_check(const struct toml *interface, struct report *report);

/* pools.c: the check also notes the addresses of the zone's network interface in the tree. */
void pools_check(const struct toml *root, struct toml *zone, struct report *report);
/* Returns the number of the zone's source addresses, and writes them unless entries is NULL. */
size_t pools_list(const struct toml *root, const struct toml *zone, struct pool_entry *entries);

/* relays.c: checks the zone's logins and `relays`, and respells their senders and tenants. */
void relays_check(struct toml *zone, struct report *report);

/* policy/: the second also respells patterns and addresses as look-ups expect them. */
void open_relay_check(const struct toml *root, struct report *report);
void mail_rules_check(struct toml *root, struct report *report);
void proxies_check(const struct toml *root, struct report *report);
bool proxy_serves_zone(const struct toml *entry, const struct zone_config *zone);

/* plugin_rules.c: what the built-in plugins need. */
void plugin_rules_apply(const struct toml *root, struct report *report);

/* rules.c: checks webhooks, the UDP log and the counters. */
void event_settings_check(const struct toml *root, struct report *report);

/* redis.c: turns a URI into a table, and checks the sentinels. */
void redis_settings_check(struct toml *root, struct report *report);

/* bind.c: takes over a checked tree. */
struct config *bind_config(struct toml *root);
unsigned plugin_contexts(const struct toml *enabled); /* Of a plugin that is on. */

/* config.c: all the steps after merging. Takes over root; NULL if anything was reported. */
struct config *config_from_tree(struct toml *root, struct report *report);

#endif
