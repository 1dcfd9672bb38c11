/* server/intake/submission.h - the one way into the queue, for SMTP, HTTP and notices: limits the
 * size, splits off the header, hashes and uploads the body, and commits what the plugins pass. */
#ifndef GODWIT_SERVER_INTAKE_SUBMISSION_H
#define GODWIT_SERVER_INTAKE_SUBMISSION_H

#include "base/json.h"
#include "proto/size_limiter.h"
#include "server/config/config.h"
#include "server/intake/identity.h"
#include "server/intake/upload.h"
#include "storage/envelope.h"

struct submission;

/* The message gets the tenant's name, zone and size limit, and has no say in its route. At its end
 * the credentials must still hold, and the domains of the sender, From and Sender be the tenant's.
 */
struct submitting_tenant {
    const struct identity *identity; /* NULL if the client is no tenant. */
    struct credentials credentials;
    struct span sender_domain; /* As in proto/originators.h. */
};

struct submission_setup {
    const struct config *config;
    /* id, interface, from, to and what is known of the client. Addresses are already in their
     * stored form. All of it, and config, is borrowed until `done` or submission_free(), and
     * origin_host is read again at the end. An owner with no `writable` writes the message in one
     * go, and lends them only until submission_end(). A sending_zone that does not run is ignored.
     */
    struct envelope envelope;
    const struct span *row_fields;     /* BSON or empty for each of `to`; or NULL. Borrowed too. */
    int64_t max_size, max_header_size; /* 0 for no limit. */
    bool refuse_long_lines;
    struct submitting_tenant tenant; /* Borrowed too. */

    /* If set, smtp:data runs first with it, or api:mail if there is no session_id. Borrowed. */
    json_t *session;
    json_t *fields; /* More keys for the stored envelope, laid over the rest; or NULL. Borrowed. */
    /* The header names the sender and the recipients, and `from` and `to` are ignored. With no
     * usable recipient, the message is refused. */
    bool envelope_from_header;
};

/* events are as for an upload, except that `done` comes only after submission_end(), always from
 * the loop, and also brings refusals: a refused message is read to its end and thrown away. */
struct submission *submission_start(struct uploader *uploader, const struct submission_setup *setup,
                                    const struct upload_events *events, void *arg);
/* The message as it will be sent: not dot-stuffed, every line end a CRLF. Cut anywhere. */
void submission_write(struct submission *submission, struct span bytes);
/* Whether what has been written opens a header and does not end it. */
bool submission_in_header(const struct submission *submission);
bool submission_congested(struct submission *submission);
/* Before submission_end(): stops the message for a reason of the owner's, and removes what was
 * stored. failure is for `done`, and may be NULL. An earlier error stands. */
void submission_fail(struct submission *submission, enum intake_error error,
                     const struct failure *failure);
void submission_end(struct submission *submission);

struct submission_result {
    const char *from;
    const char *const *to;
    size_t to_count;
    const char *dropped; /* Why a plugin dropped it, which is no failure; else NULL. */
    bool looped;         /* It was refused for its Received fields. */
};

/* From `done` on, and valid until submission_free(). */
struct submission_result submission_result(const struct submission *submission);

/* Before submission_end() this is a ClientDisconnect; after it, the message is still queued
 * unless a hook has yet to pass it, or a part is yet to be encoded. No callback follows. Clears
 * *handle, which may be NULL. */
void submission_free(struct submission **handle);

#endif
