/* server/plugin/plugins.h - starts the enabled plugins in this process; see server/hook/hook.h. */
#ifndef GODWIT_SERVER_PLUGIN_PLUGINS_H
#define GODWIT_SERVER_PLUGIN_PLUGINS_H

#include "server/config/config.h"

/* Starts a plugin: calls hooks_add_plugin(), then hook_add() for what it handles in this context.
 * In the queue process a reload replaces the config, so keep no pointer into it; handlers ask
 * services_config(). On failure appends a line to error. */
typedef bool plugin_start_fn(const struct config *config, const struct plugin_config *plugin,
                             enum plugin_context context, struct buf *error);

bool plugin_runs_in(const struct config *config, const char *key, enum plugin_context context);

/* After child_listen(), and again after a reload. A failure has been reported to the master, and
 * the process must not serve. */
bool plugins_start(const struct config *config, enum plugin_context context);

#endif
