/* server/sender/trace.h - the latest lines of an attempt's dialogue, for `_deferred.log`. Noting
 * one is a copy; only a failure or a transcript pays for the BSON. A zeroed trace is empty. */
#ifndef GODWIT_SERVER_SENDER_TRACE_H
#define GODWIT_SERVER_SENDER_TRACE_H

#include "base/buf.h"

enum trace_source { TRACE_NETWORK, TRACE_CLIENT, TRACE_SERVER };

struct trace {
    struct buf entries;
};

void trace_note(struct trace *trace, enum trace_source source, struct span text);
void trace_encode(const struct trace *trace, struct buf *out); /* Nothing if it is empty. */
void trace_free(struct trace *trace);

#endif
