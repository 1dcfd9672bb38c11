/* server/sender/lines.h - the lines that the queue has lent this sender
 * (server/queue/dispatch/shaping.h). Jobs and connections hold one; when the last lets go, the
 * queue hears that it is closed. */
#ifndef GODWIT_SERVER_SENDER_LINES_H
#define GODWIT_SERVER_SENDER_LINES_H

#include "base/channel.h"
#include "base/index.h"

struct lines {
    struct channel *queue;
    struct index by_id;
};

struct sender_line {
    int64_t id;
    bool closing; /* Its connection is not to be kept. */
    struct lines *lines;
    struct index_entry entry;
    size_t holders;
};

/* A job with no line has the id 0 and holds NULL, which all of these accept. */
struct sender_line *lines_hold(struct lines *lines, int64_t id);
struct sender_line *sender_line_hold(struct sender_line *line);
void sender_line_release(struct sender_line *line);

#endif
