/* proto/report/status_fields.h - reads the per-recipient fields of a delivery status notice
 * (RFC 3464 2.3, RFC 6533), in any order, and with or without empty lines between the groups. */
#ifndef GODWIT_PROTO_REPORT_STATUS_FIELDS_H
#define GODWIT_PROTO_REPORT_STATUS_FIELDS_H

#include "proto/report/report.h"

/* The spans point into the fields, and may be empty. */
struct status_group {
    enum report_kind kind; /* A bounce, a delay, or other for a success. */
    struct span final_recipient, original_recipient, action, status, diagnostic;
};

bool status_group_next(struct span *fields, struct status_group *group); /* False at the end. */
/* Appends the final recipient's bare address or, if that is a file or a program, the original's. */
void status_group_address(const struct status_group *group, struct buf *out);

#endif
