/* server/lua/plugin.h - Lua scripts as plugins; docs/reference/plugins.md has what they can do. The
 * master reads each into the settings, so children need no access to the files. */
#ifndef GODWIT_SERVER_LUA_PLUGIN_H
#define GODWIT_SERVER_LUA_PLUGIN_H

#include "server/hook/plugin.h"

/* Reads the script of each enabled plugin that is not built in, and tries loading it. On failure
 * appends a line for each that is missing or broken. */
bool scripts_read(struct config *config, struct buf *errors);

plugin_start_fn script_start; /* Does nothing for a plugin that has no script. */

#endif
