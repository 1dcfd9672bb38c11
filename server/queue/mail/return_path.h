/* server/queue/mail/return_path.h - gives deliveries their signed return paths, and finds the
 * delivery that a report is about. The secret is made when it is first needed, and kept in the
 * store, where all nodes find the same one. No other child is told it. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_RETURN_PATH_H
#define GODWIT_SERVER_QUEUE_MAIL_RETURN_PATH_H

#include "proto/return_path.h"
#include "proto/unsubscribe_token.h"
#include "server/queue/mail/sent_mail.h"

enum return_path_need {
    RETURN_PATH_NONE,
    RETURN_PATH_READY, /* The delivery gets a token or a link, so it cannot share a transaction. */
    RETURN_PATH_AWAITED, /* The secret or the tenants are being read: ask again shortly. */
};

/* Each may be "". */
struct return_path {
    struct delivery_token token;
    char address[sizeof(struct delivery_token) + 256];
    char unsubscribe_url[UNSUBSCRIBE_URL_LIMIT + 1];
};

/* Both take a loaded delivery, and the settings of its zone. */
enum return_path_need return_path_need(const struct delivery *delivery,
                                       const struct zone_config *zone);
/* For an attempt that is leaving, and is not RETURN_PATH_AWAITED. Stores its sent_mail. */
struct return_path return_path_issue(const struct delivery *delivery,
                                     const struct zone_config *zone);

/* `done` runs once, perhaps at once, with NULL if the store does not answer. */
typedef void secret_fn(void *arg, const char *secret);
void return_path_with_secret(const struct queue_context *context, secret_fn *done, void *arg);

enum trace_result {
    TRACE_FOUND,
    TRACE_NOT_OURS,    /* It holds no token, or a forged one. */
    TRACE_FORGOTTEN,   /* The token is ours, but it has expired, or its tenant was deleted. */
    TRACE_UNAVAILABLE, /* The store did not answer: have the report sent again later. */
};

/* `mail` is NULL unless it was found, and is valid during the call. */
typedef void traced_fn(void *arg, enum trace_result result, const struct sent_mail *mail);

/* Looks up the first genuine token in the texts, which may be a report's recipient, and those of
 * struct report_origin. The domain of an address does not matter. A Message-ID or a queue id ties
 * nothing, as others know them or can guess them. Copies the texts. `done` runs once, perhaps at
 * once, and at the latest after queue.storeTimeout has passed twice. */
void return_path_trace(const struct queue_context *context, const char *const *texts, size_t count,
                       traced_fn *done, void *arg);
/* The same for the sent_mail under a key of forwarded.h. */
void return_path_recall(const struct queue_context *context, const char *key, traced_fn *done,
                        void *arg);

#endif
