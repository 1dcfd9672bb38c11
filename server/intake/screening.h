/* server/intake/screening.h - takes every message through the hooks of intake, in order: smtp:data
 * or api:mail, message:store, message:headers, message:rewrite, message:queue, and queue:route for
 * each recipient. The body is stored meanwhile, unless it is to be rewritten. Callbacks come from
 * the loop, and may free the screening. */
#ifndef GODWIT_SERVER_INTAKE_SCREENING_H
#define GODWIT_SERVER_INTAKE_SCREENING_H

#include "server/hook/hook.h"
#include "server/intake/draft.h"
#include "server/intake/spool.h"

struct screening;

struct screening_events {
    void (*writable)(void *arg);
    void (*rewritten)(void *arg, struct span header); /* The spool now holds the body to store. */
    /* Once. A pass has filled the manifest; a refusal or failure has its code and status. */
    void (*decided)(void *arg, const struct hook_result *result);
};

/* Borrows manifest, and the setup of an SMTP session. */
struct screening *screening_start(const struct submission_setup *setup, struct manifest *manifest,
                                  const struct screening_events *events, void *arg);
void screening_write(struct screening *screening, struct span bytes); /* All, as received. */
bool screening_congested(struct screening *screening);
void screening_take_header(struct screening *screening, struct span header);
/* If message:rewrite has a handler: the whole body, which is borrowed. `rewritten` comes before the
 * end is given. */
void screening_take_spool(struct screening *screening, struct spool *body);
void screening_take_end(struct screening *screening, const struct envelope *ended,
                        bool was_encoded);
void screening_stop(struct screening *screening); /* No callback follows; the draft stays. */
const struct originators *
screening_originators(const struct screening *screening); /* Once passed. */
struct draft *screening_draft(struct screening *screening);
void screening_free(struct screening **handle); /* Clears *handle, which may already be NULL. */

#endif
