/* server/plugin/plugins.h - starts the enabled plugins in this process; see server/hook/hook.h. */
#ifndef GODWIT_SERVER_PLUGIN_PLUGINS_H
#define GODWIT_SERVER_PLUGIN_PLUGINS_H

#include "server/hook/plugin.h"

/* After child_listen(), and again after a reload. A failure has been reported to the master, and
 * the process must not serve. */
bool plugins_start(const struct config *config, enum plugin_context context);
/* Whether a plugin that runs there may make HTTP requests. */
bool plugins_use_http(const struct config *config, enum plugin_context context);

#endif
