/* storage/damage.h - tells a fault of one stored item from a fault of the store.
 *
 * A fault of the store (it is away, full or out of descriptors) fails the batch, which is repeated
 * until it works. A fault of one item (a bad page, an unreadable file, a refused document) would
 * fail it for ever. So store.c then runs the batch's operations one by one, and only those that
 * need the item get STORE_DAMAGED. A cause that is not listed in damage.c is the store's. */
#ifndef GODWIT_STORAGE_DAMAGE_H
#define GODWIT_STORAGE_DAMAGE_H

#include "storage/backend.h"

enum error_source {
    FROM_FILE,        /* An errno from opening, reading or removing a file that exists. */
    FROM_SQLITE,      /* An extended result code. */
    FROM_MONGO_WRITE, /* The code of one entry in writeErrors. */
};

bool error_blames_item(enum error_source source, int code); /* For store_fail_by(). */
bool damage_was_met(const struct store *store); /* The store has failed, by an item's fault. */
bool damage_take(struct store *store);          /* The same, and then forgets that failure. */
void damage_report(struct store *store, enum damage_fate fate, const char *id, const char *cause);

/* Why the message cannot be sent as it is stored, or NULL. Its body is not looked at. */
const char *message_flaw(const struct store_message *message);
/* The same for a body that is at hand, by the envelope's hashes. Where other programs write them,
 * `needs_both` keeps one wrong hash from condemning it. */
const char *small_body_flaw(const struct store_message *message, bool needs_both);
/* A length that is too small but ends with a chunk would cut the body unnoticed. True if it ends so
 * and the envelope does not confirm it: the body then has FLAW_CUT_BODY if more of it is stored. */
bool length_is_in_doubt(const struct store_message *message, int64_t chunk_size);
#define FLAW_CUT_BODY "its body goes on beyond its recorded `length`"
/* Appends an envelope that gives the message up for that cause, and keeps what can be read of the
 * old one, so that the sender can be told. */
void envelope_give_up(struct span envelope, const char *cause, struct buf *out);
/* Replies to a STORE_LOAD. A message with a flaw, be it `cause` or another, is given up. */
void reply_loaded(struct store *store, struct store_op *op, const struct store_message *message,
                  const char *cause);

#endif
