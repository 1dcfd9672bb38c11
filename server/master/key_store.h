/* server/master/key_store.h - gives signers the DKIM key files, which may be readable by root
 * alone. The master knows only the names of the domains. A short-lived process reads each domain's
 * files, so that no key enters the master's memory and no disk holds up its loop. */
#ifndef GODWIT_SERVER_MASTER_KEY_STORE_H
#define GODWIT_SERVER_MASTER_KEY_STORE_H

#include "base/channel.h"
#include "server/config/config.h"

struct key_store;

/* Lists dkim.keyFolder, and checks the key of core/dkim. Borrows config. On failure returns NULL
 * and appends one line for each error. */
struct key_store *key_store_new(const struct config *config, struct buf *errors);
void key_store_free(struct key_store **handle); /* Clears *handle, which may be NULL. */
bool key_store_has_keys(const struct key_store *store);

/* Answers CONTROL_KEYS_WANTED. False if that is malformed. */
bool key_store_answer(const struct key_store *store, struct channel *signer, struct wire *payload);

#endif
