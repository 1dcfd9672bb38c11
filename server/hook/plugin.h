/* server/hook/plugin.h - what built-in plugins and scripts have in common. */
#ifndef GODWIT_SERVER_HOOK_PLUGIN_H
#define GODWIT_SERVER_HOOK_PLUGIN_H

#include <string.h>

#include "server/config/config.h"

/* Starts a plugin: calls hooks_add_plugin(), then hook_add() for what it handles in this context.
 * In the queue process a reload replaces the config, so keep no pointer into it; handlers ask
 * services_config(). On failure appends a line to error. */
typedef bool plugin_start_fn(const struct config *config, const struct plugin_config *plugin,
                             enum plugin_context context, struct buf *error);

static inline bool plugin_runs_in(const struct config *config, const char *key,
                                  enum plugin_context context)
{
    for (size_t i = 0; i < config->plugin_count; i++)
        if (strcmp(config->plugins[i].key, key) == 0)
            return (config->plugins[i].contexts & context) != 0;
    return false;
}

/* In a child, with its own settings: a receiver has one interface, and the queue no milters. */
static inline bool milters_run_in(const struct config *config, enum plugin_context context)
{
    const struct milter_config *milter = &config->milter;
    if (milter->servers.count == 0 ||
        !plugin_runs_in(config, "core/milter", CONTEXT_RECEIVER | CONTEXT_MAIN))
        return false;
    const char *interface = context == CONTEXT_RECEIVER ? config->interfaces[0].key : "api";
    return text_list_has(&milter->interfaces, span_of(interface)) ||
           text_list_has(&milter->interfaces, SPAN("*"));
}

#endif
