/* server/api/submit.h - hands a request's message to intake in its caller's name. Every route that
 * sends mail goes this way. */
#ifndef GODWIT_SERVER_API_SUBMIT_H
#define GODWIT_SERVER_API_SUBMIT_H

#include "server/api/request.h"
#include "server/compose/compose.h"
#include "server/intake/submission.h"

enum { API_HEADER_LIMIT = 2 << 20 };

/* Starts zeroed, and must stay where it is. */
struct api_mail {
    char id[QUEUE_ID_SIZE];
    json_t *session;
    struct buf sender_domain; /* A tenant's. */
    struct submission *submission;
};

bool request_may_send(struct request *request); /* False after a reply. */

/* Before a composed message is submitted. Returns 200, or else the status to refuse it with, and
 * then appends the cause to error. */
int api_mail_check(struct api_mail *mail, const struct request *request, struct composed *composed,
                   struct buf *error);
struct submission_setup setup_of_composed(const struct composed *composed); /* It borrows. */

/* Completes the setup, and starts mail->submission. */
void api_mail_submit(struct api_mail *mail, const struct request *request,
                     struct submission_setup setup, const struct upload_events *events, void *arg);
void api_mail_end(struct api_mail *mail);

#endif
