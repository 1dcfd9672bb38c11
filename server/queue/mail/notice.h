/* server/queue/mail/notice.h - queues delivery status notices. They enter like any other mail, over
 * a channel from this process to itself, and so get the same markers, hashes and routing. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_NOTICE_H
#define GODWIT_SERVER_QUEUE_MAIL_NOTICE_H

#include "server/ipc/link.h"
#include "server/queue/mail/sent_mail.h"

bool notices_open(const struct queue_context *queue);
struct uploader *notices_uploader(void); /* For other mail that this process writes. */
size_t notices_under_way(void);

/* worth_retrying: the notice was wanted, and the store could not take it just now. */
typedef void notice_done_fn(void *arg, bool worth_retrying);

/* For a delivery that succeeded: whether the sender asked for word of it, and we must give that. */
bool notice_is_owed(const struct delivery *delivery, const struct outcome *outcome);

/* Word of success if the outcome is one, a delay warning if retry_until_ms is set, else a bounce.
 * The delivery is loaded, and like the outcome is borrowed for this call only. done runs once: at
 * once if no notice is due. */
void notice_send(const struct delivery *delivery, const struct outcome *outcome,
                 int64_t retry_until_ms, notice_done_fn *done, void *arg);
/* A bounce or delay of mail that the next hop had taken. The message is gone, so it quotes the few
 * header fields that were kept. `id` and `seq` may be NULL. Otherwise as above. */
void notice_send_late(const struct sent_mail *mail, const struct failure *reply, bool is_delay,
                      notice_done_fn *done, void *arg);

#endif
