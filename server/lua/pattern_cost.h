/* server/lua/pattern_cost.h - Lua's pattern matcher cannot be interrupted, and a sender's text can
 * make an innocent pattern take hours. So each search is first rehearsed here, by the same steps,
 * where it can be. */
#ifndef GODWIT_SERVER_LUA_PATTERN_COST_H
#define GODWIT_SERVER_LUA_PATTERN_COST_H

#include "base/span.h"

enum pattern_use {
    PATTERN_PLAIN,    /* string.find without special characters. */
    PATTERN_FIRST,    /* string.find and string.match */
    PATTERN_ITERATED, /* string.gmatch */
    PATTERN_REPLACED, /* string.gsub */
};

/* Returns the number of matches, which means nothing for a malformed pattern. Calls `busy` every
 * few thousand steps, and holds nothing, so that may leave by longjmp. */
size_t pattern_rehearse(struct span text, struct span pattern, enum pattern_use use,
                        void (*busy)(void *arg), void *arg);

#endif
