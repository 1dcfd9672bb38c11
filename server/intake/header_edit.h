/* server/intake/header_edit.h - what intake does to a header: core/default-headers,
 * core/delivery-loop, and the folding of over-long lines. Received is added at delivery. */
#ifndef GODWIT_SERVER_INTAKE_HEADER_EDIT_H
#define GODWIT_SERVER_INTAKE_HEADER_EDIT_H

#include "base/clock.h"
#include "proto/failure.h"
#include "server/config/config.h"
#include "storage/envelope.h"

enum { HEADER_FIELD_LIMIT = 10000 };
#define SCHEDULE_LIMIT_MS (365 * DAY_MS)

struct edited_header {
    struct buf fields;      /* As in proto/header.h. */
    struct buf bcc;         /* The values of the Bcc fields, joined by commas. */
    struct buf tags;        /* From X-Godwit-Tags, as in proto/tags.h. */
    char *requested_zone;   /* From X-Sending-Zone where that is obeyed, else NULL. */
    int64_t defer_until_ms; /* From a future Date, else 0. */
};

/* *edited starts zeroed, and is to be freed whatever the result. False refuses the message.
 * A message without a session came by HTTP or is a notice, which is the plugins' context `main`. */
bool header_edit(const struct config *config, const struct envelope *envelope, struct span header,
                 bool refuse_long_lines, struct edited_header *edited, struct failure *refusal);
void edited_header_free(struct edited_header *edited);

struct failure long_line_refusal(void);

#endif
