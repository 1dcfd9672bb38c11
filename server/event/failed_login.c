#include "server/event/failed_login.h"

#include <string.h>

#include "server/ipc/call.h"
#include "server/ipc/event_frame.h"

#define EVENT_NAME "(failed login)"

const char *login_kind_name(enum login_kind kind)
{
    static const char *const names[LOGIN_KINDS] = { "smtp", "api", "relay" };
    return names[kind];
}

void failed_login_count(enum login_kind kind)
{
    struct channel *queue = calls_channel();
    struct event_frame frame = { .level = LEVEL_INFO, .name = EVENT_NAME };
    frame.fields[0] = FIELD_TEXT("kind", login_kind_name(kind));
    if (queue != NULL)
        link_send_event(queue, &frame);
}

bool failed_login_take(const struct event *event, int64_t counts[LOGIN_KINDS])
{
    if (strcmp(event->name, EVENT_NAME) != 0)
        return false;
    for (enum login_kind kind = 0; kind < LOGIN_KINDS; kind++)
        counts[kind] += span_is(event_text(event, "kind"), login_kind_name(kind));
    return true;
}
