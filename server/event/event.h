/* server/event/event.h - something happened to a message. One call feeds the log, GELF, the UDP
 * log, webhooks and the log:entry hook. NAME and the keys are those of ZoneMTA's remote log.
 *     event_emit("SPAMCHECK", FIELD_TEXT("id", id), FIELD_TEXT("result", action)); */
#ifndef GODWIT_SERVER_EVENT_EVENT_H
#define GODWIT_SERVER_EVENT_EVENT_H

#include "base/log.h"

#define event_emit(name, ...) log_event(LEVEL_INFO, name, __VA_ARGS__)

#endif
