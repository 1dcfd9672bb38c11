/* server/dkim/signing.h - a sender's side of signing. It writes a message's DKIM-Signature fields
 * and has their digests signed, in one round trip once it knows the keys' selectors and types. */
#ifndef GODWIT_SERVER_DKIM_SIGNING_H
#define GODWIT_SERVER_DKIM_SIGNING_H

#include "server/dkim/plan.h"

struct signing_client;
struct signing;

/* Borrows both. */
struct signing_client *signing_client_new(const struct config *config, struct channel *queue);
void signing_client_free(struct signing_client **handle); /* After every signing. */
bool signing_client_take_answer(struct signing_client *client, struct wire *payload);

/* Sets *handle, to NULL if the message gets no signature. Borrows what message points to. An empty
 * header stands for the stored one. On false, *why is a cause to defer. */
bool signing_new(struct signing **handle, struct signing_client *client,
                 const struct signed_message *message, struct span header, struct failure *why);
void signing_free(struct signing **handle); /* Cancels it. Clears *handle, which may be NULL. */
bool signing_may_cover_received(const struct signing *signing);

struct signing_end {
    enum sign_result result; /* SIGN_DONE, SIGN_FAILED or SIGN_LATER. */
    struct span fields;      /* To go in front of the header. They last as long as the signing. */
    struct failure why;
};

/* Borrows header, which is as in proto/header.h. done comes once, from the loop, and may free the
 * signing. */
void signing_start(struct signing *signing, struct span header,
                   void (*done)(void *arg, const struct signing_end *end), void *arg);

#endif
