/* server/signer/keyring.h - a signer's keys. Each is loaded when it is first needed, and those of
 * up to MEMO_LIMIT domains or names are kept. Key files come from the master. */
#ifndef GODWIT_SERVER_SIGNER_KEYRING_H
#define GODWIT_SERVER_SIGNER_KEYRING_H

#include "server/dkim/key_files.h"
#include "server/ipc/sign_frames.h"

/* A request that had to wait comes back through `retry`, or through `give_up` if its files could
 * not be read for now. */
struct keyring_events {
    void (*retry)(const struct sign_request *request);
    void (*give_up)(const struct sign_request *request);
};

void keyring_open(struct channel *master, const struct keyring_events *events);
void keyring_close(void);
bool keyring_take_files(struct wire *payload); /* For CONTROL_KEYS. */
bool keyring_is_loading(void);

/* The keys in files for a request, borrowed until the loop runs. If they have to be loaded, this
 * returns NULL, and keeps a copy of the request. */
const struct domain_keys *keyring_find_files(const struct sign_request *request);
/* The one key that a request names or brings, with no selector. NULL if it needs the PEM. */
const struct domain_keys *keyring_find_named(const struct sign_request *request);

#endif
