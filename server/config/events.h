/* server/config/events.h - checks of webhooks, the UDP log and counters that span several rows. */
#ifndef GODWIT_SERVER_CONFIG_EVENTS_H
#define GODWIT_SERVER_CONFIG_EVENTS_H

#include "server/config/report.h"

void event_settings_check(const struct toml *root, struct report *report);

#endif
