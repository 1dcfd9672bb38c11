/* server/plugin/mime_walk.h - finds the parts of a message as it streams by, and decodes those that
 * are wanted. It holds one line and one part's header, each cut to a limit. */
#ifndef GODWIT_SERVER_PLUGIN_MIME_WALK_H
#define GODWIT_SERVER_PLUGIN_MIME_WALK_H

#include "base/span.h"

struct mime_walk;

struct mime_events {
    /* For each part that holds no others. True asks for the two calls below. type is in lower
     * case, as "image/png"; name is NULL if it has none. */
    bool (*begin)(void *arg, const char *type, const char *name);
    void (*content)(void *arg, struct span decoded);
    void (*end)(void *arg);
};

struct mime_walk *mime_walk_new(const struct mime_events *events, void *arg);
void mime_walk_write(struct mime_walk *walk, struct span bytes); /* With CRLFs; cut anywhere. */
void mime_walk_end(struct mime_walk *walk);
void mime_walk_free(struct mime_walk **handle); /* Clears *handle. */

#endif
