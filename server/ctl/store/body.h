/* server/ctl/store/body.h - reads a stored body, a few chunks at a time, and judges it. */
#ifndef GODWIT_SERVER_CTL_STORE_BODY_H
#define GODWIT_SERVER_CTL_STORE_BODY_H

#include "proto/body_hash.h"
#include "server/ctl/store/direct_store.h"

enum body_state {
    BODY_WHOLE,
    BODY_SURPLUS, /* It is whole, but more chunks follow. */
    BODY_UNREADABLE,
    BODY_CHUNK_MISSING,
    BODY_SHORT,
    BODY_LONG,
};

const char *body_state_text(enum body_state state);

/* Both return false only if the store or visit failed. They stop at the first damage. */
bool stored_body_read(struct direct_store *direct, const struct listed_message *message,
                      page_visit_fn *visit, void *arg, enum body_state *state);
bool stored_body_hash(struct direct_store *direct, const struct listed_message *message,
                      const char *algorithm, bool with_md5, struct body_digests *digests,
                      enum body_state *state);

#endif
