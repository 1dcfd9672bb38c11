/* server/queue/mail/sent_mail.h - what is kept of a delivery that left with a token, so that a
 * report can be tied to it, and its sender told, long after its message was purged. It is one
 * record of bounded size under the token, which expires `returnPathLifetime` after the last
 * attempt. Every node can read it, and it does not depend on the history. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_SENT_MAIL_H
#define GODWIT_SERVER_QUEUE_MAIL_SENT_MAIL_H

#include "server/queue/mail/delivery.h"

#define SENT_MAIL_SHELF "sent"

/* Texts are borrowed, and NULL where the delivery had none. */
struct sent_mail {
    const char *token;                         /* The same for every report about this delivery. */
    const char *id, *seq, *recipient, *sender; /* Never NULL. The sender is the original one. */
    const char *tenant, *user, *interface, *zone;
    const char *message_id, *from, *subject; /* As in the header, and perhaps cut short. */
    const char *list;                   /* The envelope's `list`, or else the header's List-Id. */
    const char *tags;                   /* As in proto/tags.h. */
    const char *notify, *orcpt, *envid; /* As in proto/dsn_parameters.h. */
    const char *session, *fbl;          /* For the queue:bounce hook. */
    bool skip_bounce;
    int64_t arrival_ms, sent_ms;
    const json_t *record; /* A reference to it keeps all but the token valid. */
};

void sent_mail_store(const struct delivery *delivery, const char *token); /* It must be loaded. */
/* False if the record is not one. The result points into it, and into the token. */
bool sent_mail_read(const json_t *record, const char *token, struct sent_mail *mail);
void sent_mail_header(const struct sent_mail *mail, struct buf *header); /* The fields it kept. */

#endif
