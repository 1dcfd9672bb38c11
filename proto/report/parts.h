/* proto/report/parts.h - separates what a report itself says from the message that it returns,
 * whose words must never be taken for the report's. Real reports often have broken MIME or none,
 * so this goes by lines, in one pass, and builds no tree. */
#ifndef GODWIT_PROTO_REPORT_PARTS_H
#define GODWIT_PROTO_REPORT_PARTS_H

#include "base/buf.h"

/* Each is cut to a limit, and its lines end in a bare LF. */
struct report_parts {
    struct buf header;   /* The report's own. */
    struct buf subject;  /* Decoded. */
    struct buf text;     /* What it says to people. */
    struct buf fields;   /* Its delivery-status or feedback-report parts. */
    struct buf returned; /* The header of the first message that it returns. */
    bool is_receipt;     /* It has a disposition notification (RFC 8098). */
};

struct report_parts report_parts_read(struct span message);
void report_parts_free(struct report_parts *parts);

#endif
