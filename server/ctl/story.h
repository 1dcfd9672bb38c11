/* server/ctl/story.h - what the queue and the history know of one message. */
#ifndef GODWIT_SERVER_CTL_STORY_H
#define GODWIT_SERVER_CTL_STORY_H

#include "server/ctl/relay.h"

enum story_depth {
    STORY_WHY,   /* The history is asked only if the message has left the queue. */
    STORY_WHOLE, /* With the envelope, the conversations and the history. */
};

/* Of the message that the operand names. The caller owns the result, which is NULL if the relay
 * failed or knows nothing of it:
 *     {id, sender, user, subject, meta, events, recipients: [{seq, to, fate, row, events}]}
 * `row` is absent once a recipient has left the queue. Events are oldest first, and those of no
 * one recipient are at the top. */
json_t *story_fetch(struct relay *relay, const struct arguments *arguments, enum story_depth depth);

#endif
