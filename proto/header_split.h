/* proto/header_split.h - separates a streaming message's header from its body.
 * The first line that is no field starts the body, and is dropped if it is empty.
 * A UTF-8 byte order mark or an mbox "From " line in front of the first field is dropped. */
#ifndef GODWIT_PROTO_HEADER_SPLIT_H
#define GODWIT_PROTO_HEADER_SPLIT_H

#include "base/buf.h"

/* A zeroed splitter is ready to use. */
struct header_splitter {
    struct buf held; /* The owner bounds it, by what it feeds, and frees it. */
    size_t searched; /* So much of `held` is known to be header. */
    bool has_header;
};

/* Both point into `held`. */
struct split_message {
    struct span header; /* As in proto/header.h. */
    struct span body;   /* Its start; what remains of the input follows. */
};

/* Takes from *input, in which every line end is a CRLF, a few kilobytes at a time. True once the
 * header is known, after which the splitter takes no more. */
bool header_split(struct header_splitter *splitter, struct span *input, struct split_message *out);
/* For a message that ended first. */
void header_split_end(struct header_splitter *splitter, struct split_message *out);

bool line_opens_field(struct span line); /* Whether it begins with a name and a colon. */

#endif
