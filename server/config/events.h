/* server/config/events.h - checks what no row does of the places that events go to. */
#ifndef GODWIT_SERVER_CONFIG_EVENTS_H
#define GODWIT_SERVER_CONFIG_EVENTS_H

#include "server/config/report.h"

void event_settings_check(const struct toml *root, struct report *report);

#endif
