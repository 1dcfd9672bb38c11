/* server/sender/transaction_steps.h - what the two halves of a transaction share: transaction.c
 * sends, and transaction_replies.c reacts to the host. Any of these that can end it may free it. */
#ifndef GODWIT_SERVER_SENDER_TRANSACTION_STEPS_H
#define GODWIT_SERVER_SENDER_TRANSACTION_STEPS_H

#include "server/sender/transaction.h"

/* transaction.c */
void transaction_finish(struct transaction *transaction, struct result result,
                        enum connection_fate fate);
bool transaction_end_has_left(const struct transaction *transaction);
void transaction_go_on(struct transaction *transaction); /* After a reply to MAIL or RCPT. */
void transaction_send_message(struct transaction *transaction);
void transaction_send_reset(struct transaction *transaction);

/* transaction_replies.c */
void transaction_on_reply(void *arg, const struct reply *reply);
void transaction_on_lost(void *arg, const char *cause);

#endif
