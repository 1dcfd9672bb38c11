/* server/plugin/milter/changes.h - gathers one milter's changes to a message. They are made only
 * once it has passed the message, so one that fails halfway leaves no trace. */
#ifndef GODWIT_SERVER_PLUGIN_MILTER_CHANGES_H
#define GODWIT_SERVER_PLUGIN_MILTER_CHANGES_H

#include "proto/data_decoder.h"
#include "proto/milter/header_changes.h"
#include "server/hook/hook.h"
#include "server/intake/spool.h"

/* Starts zeroed. */
struct milter_changes {
    size_t count, size; /* Of all but the body's. */
    struct changed_header header;
    json_t *from, *to;
    bool has_body;
    struct spool body;
    struct data_decoder line_ends;
};

/* `message` is the arguments of message:rewrite. Returns NULL, or why the change cannot be made. */
const char *milter_changes_add(struct milter_changes *changes, const struct hook_arguments *message,
                               const struct milter_reply *change);
void milter_changes_make(struct milter_changes *changes, const struct hook_arguments *message);
void milter_changes_free(struct milter_changes *changes); /* Leaves it zeroed. */

#endif
