/* proto/report/passages.h - finds the recipients in a bounce's text, and what it says of each. A
 * recipient's passage is the lines from each mention of it up to a mention of another. */
#ifndef GODWIT_PROTO_REPORT_PASSAGES_H
#define GODWIT_PROTO_REPORT_PASSAGES_H

#include "proto/report/parts.h"
#include "proto/report/report.h"

/* Zero it to begin. */
struct passages {
    struct passage {
        struct span address; /* Borrowed. */
        struct buf text;
    } items[REPORT_RECIPIENT_LIMIT];
    size_t count;
    struct span preamble; /* The text before the first mention. */
};

/* Finds the address's passage, or adds an empty one. NULL if there is no room. */
struct passage *passages_add(struct passages *passages, struct span address);
/* Shares the text out among the recipients. If none has been added, it finds them first. */
void passages_read(struct passages *passages, const struct report_parts *parts);
void passages_free(struct passages *passages);

#endif
