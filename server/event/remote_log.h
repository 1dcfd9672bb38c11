/* server/event/remote_log.h - events under ZoneMTA's keys: to the log:entry hook, and over UDP to
 * ZMTA Webadmin. */
#ifndef GODWIT_SERVER_EVENT_REMOTE_LOG_H
#define GODWIT_SERVER_EVENT_REMOTE_LOG_H

#include "base/endpoint.h"
#include "server/config/config.h"
#include "server/event/event.h"

/* As for GELF; see server/event/gelf.h. */
void remote_log_open(const struct config *config);
struct endpoint remote_log_address(void);
void remote_log_inherit(const struct endpoint *address);
void remote_log_follow(const struct config *config);
void remote_log_unfollow(void);

bool remote_log_is_wanted(void);
void remote_log_consume(const struct event *event);

#endif
