/* proto/reply.h - reads SMTP replies (RFC 5321 4.2). A zeroed parser is ready to use. */
#ifndef GODWIT_PROTO_REPLY_H
#define GODWIT_PROTO_REPLY_H

#include "proto/failure.h"

enum {
    REPLY_KEPT = 4096,      /* What a longer reply says beyond this is read and dropped. */
    REPLY_LIMIT = 64 << 10, /* A longer one is malformed. */
};

struct reply {
    int code;          /* Of the last line: a server may change its mind halfway. */
    struct span lines; /* With their codes, each ending in a bare LF. */
};

struct reply_parser {
    size_t read, kept; /* Bytes of this reply. */
    size_t column;
    char head[4]; /* Of this line: the code and what follows it. */
    char lines[REPLY_KEPT];
};

enum reply_result { REPLY_NEED_MORE, REPLY_COMPLETE, REPLY_MALFORMED };

/* Advances *input, stopping at the reply's end so that pipelined replies remain. Fills *out only
 * on REPLY_COMPLETE; it points into the parser until the next call. REPLY_MALFORMED is final. */
enum reply_result reply_parse(struct reply_parser *parser, struct span *input, struct reply *out);

/* What follows the code on the next line of a reply's `lines`. */
struct span reply_next_text(struct span *lines);
/* The reply as the peer's word, on one line: white space is collapsed, and the codes that
 * continuation lines repeat are removed. */
struct failure reply_to_failure(const struct reply *reply, enum failure_scope scope);

#endif
