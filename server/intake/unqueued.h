/* server/intake/unqueued.h - the events for a message that came and was not queued. */
#ifndef GODWIT_SERVER_INTAKE_UNQUEUED_H
#define GODWIT_SERVER_INTAKE_UNQUEUED_H

#include "base/json.h"
#include "proto/failure.h"

/* DROP with the reason in why->cause, or NOQUEUE with the reply. header may be empty. */
void unqueued_emit(const json_t *envelope, struct span header, int64_t body_size, bool dropped,
                   const struct failure *why);

#endif
