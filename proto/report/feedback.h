/* proto/report/feedback.h - reads feedback reports (RFC 5965), and the complaints of providers that
 * have a form of their own. */
#ifndef GODWIT_PROTO_REPORT_FEEDBACK_H
#define GODWIT_PROTO_REPORT_FEEDBACK_H

#include "proto/report/passages.h"

/* False if the message is no feedback. Otherwise sets *category, to NULL for feedback that is no
 * complaint, and adds the recipients that it names. They point into parts. */
bool feedback_read(const struct report_parts *parts, const char **category,
                   struct passages *recipients);

#endif
