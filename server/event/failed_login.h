/* server/event/failed_login.h - has the queue process count a failed login for the metrics. It
 * travels as an event, but strangers can cause any number, so nothing else is told of it. */
#ifndef GODWIT_SERVER_EVENT_FAILED_LOGIN_H
#define GODWIT_SERVER_EVENT_FAILED_LOGIN_H

#include "server/event/event.h"

enum login_kind { LOGIN_BY_SMTP, LOGIN_BY_TOKEN, LOGIN_TO_RELAY, LOGIN_KINDS };

void failed_login_count(enum login_kind kind); /* Logs nothing. */
/* For the queue process. If the event is such a count, adds it to `counts` and returns true. */
bool failed_login_take(const struct event *event, int64_t counts[LOGIN_KINDS]);
const char *login_kind_name(enum login_kind kind);

#endif
