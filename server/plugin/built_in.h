/* server/plugin/built_in.h - the plugins of this folder, each in the file of its name. */
#ifndef GODWIT_SERVER_PLUGIN_BUILT_IN_H
#define GODWIT_SERVER_PLUGIN_BUILT_IN_H

#include "server/hook/plugin.h"

plugin_start_fn clamav_start, counters_start, http_auth_start, http_config_start;
plugin_start_fn image_hashes_start, limiter_start, loop_breaker_start, milter_start;
plugin_start_fn rspamd_start, srs_start;

#endif
