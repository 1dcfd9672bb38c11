/* server/lua/analyzer.h - lets a script read each message as it streams in. */
#ifndef GODWIT_SERVER_LUA_ANALYZER_H
#define GODWIT_SERVER_LUA_ANALYZER_H

#include "server/lua/script.h"

hook_handler_fn analyzers_start; /* For message:store, with the script as its state. */

#endif
