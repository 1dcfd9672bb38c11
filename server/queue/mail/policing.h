/* server/queue/mail/policing.h - holds tenants to their quotas and their conduct. It admits or
 * defers their new mail, counts what becomes of it, and pauses a tenant that
 * tenant/usage/standing.h has stopped. Logins that are no tenant's are only counted. Notices count
 * for nothing. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_POLICING_H
#define GODWIT_SERVER_QUEUE_MAIL_POLICING_H

#include "server/ipc/link.h"
#include "server/queue/mail/delivery.h"

/* `changed` gets a tenant whose allowance may have changed, or NULL for any tenant. */
void policing_start(const struct queue_context *queue, void (*changed)(const char *tenant));

struct admission;
typedef void admission_fn(struct admission *admission,
                          const struct failure *refusal); /* Or NULL. */

/* A new message. Set the first two, zero the rest, and keep it and the envelope until its end. */
struct admission {
    const struct envelope *envelope;
    int64_t recipients; /* 0 if it counts for nothing. */

    admission_fn *decided;
    struct standing_request *request;
    int64_t taken_ms; /* 0 unless it has part of a quota. */
};

bool admission_is_needed(const struct admission *admission);
/* `decided` runs at once or later, unless the admission is ended first. */
void admission_ask(struct admission *admission, admission_fn *decided);
void admission_end(struct admission *admission,
                   bool stored); /* For all mail. It may be repeated. */

/* For a loaded delivery. The verdict is the final one, which the outcome's need not be. */
void policing_note_attempt(const struct delivery *delivery, enum verdict verdict,
                           const struct outcome *outcome);
void policing_note_drop(const struct delivery *delivery);

enum late_report { LATE_BOUNCE, LATE_COMPLAINT };

/* Counts a report about one delivered recipient towards the figures and the pause. Call it once for
 * each report, with the names of the message's tenant and user, either of which may be NULL. */
void policing_note_report(const char *name, const char *user, int64_t accepted_ms,
                          enum late_report report);

size_t policing_allowance(const char *name); /* The tenant's, on this node. */

struct refusal_counts {
    int64_t over_quota, paused;
};

struct refusal_counts policing_refusals(void); /* Recipients, since the start. */

#endif
