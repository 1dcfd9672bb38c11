/* server/queue/admin/view.h - what is stored, as operators are shown it: without keys or passwords.
 * Every JSON result is new. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_VIEW_H
#define GODWIT_SERVER_QUEUE_ADMIN_VIEW_H

#include "base/json.h"
#include "server/queue/dispatch/traffic.h"
#include "storage/op.h"

const char *row_state_name(enum row_state state);
int64_t row_due_unheld_ms(const struct store_row *row); /* The due time without a hold. */
bool row_is_scheduled(const struct store_row *row);     /* Its sender chose the due time. */

json_t *view_row(const struct found_row *found, int64_t now_ms);
void view_add_summary(json_t *row, const struct found_row *found);
json_t *view_document(struct span bson); /* An envelope, or a row's own fields. */
json_t *view_trace(struct span trace);   /* An array of SMTP lines. */
json_t *view_text(const char *text);     /* Hides URLs' secrets, except in an SMTP reply. */
json_t *view_backlog(const struct backlog *backlog);
json_t *view_counters(struct counters counters);
json_t *view_last_failure(const struct traffic *traffic); /* JSON null if there was none. */
json_t *view_key(struct store_key key);                   /* In hex, as key_from_text() reads it. */
bool key_from_text(struct span text, struct store_key *key);

#endif
