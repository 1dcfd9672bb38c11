/* server/intake/spam_report.h - Rspamd's verdict as it is stored in the envelope's `spam`: the
 * reply, with its summary under `default` and a list `tests` of "SYMBOL=score". */
#ifndef GODWIT_SERVER_INTAKE_SPAM_REPORT_H
#define GODWIT_SERVER_INTAKE_SPAM_REPORT_H

#include "base/json.h"

/* From a reply to /check or /checkv2. The caller owns it. NULL if that holds no verdict. */
json_t *spam_report_read(struct span reply);

/* report may be anything, or NULL. */
const char *spam_action(const json_t *report); /* NULL if there is no verdict. */

/* The texts of an event's fields. Both are NULL if there is no verdict. */
struct spam_summary {
    char *score, *tests;
};
struct spam_summary spam_summarise(const json_t *report);
void spam_summary_free(struct spam_summary *summary);

/* Both edit a header as in proto/header.h. */
void spam_mark_subject(const json_t *report, struct buf *header);
void spam_add_fields(const json_t *report, struct buf *header);

#endif
