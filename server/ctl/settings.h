/* server/ctl/settings.h - the relay's settings, as godwitctl finds them. */
#ifndef GODWIT_SERVER_CTL_SETTINGS_H
#define GODWIT_SERVER_CTL_SETTINGS_H

#include "base/json.h"
#include "server/config/config.h"
#include "server/ctl/command.h"

/* clang-format off */
#define CONFIG_OPTION { "config", "FILE", "the relay's settings, instead of the installed file" }
/* clang-format on */

const char *from_environment(const char *name); /* NULL if it is unset or empty. */

/* `given` unless it is NULL, else $GODWIT_CONFIG, else the installed file if it can be read, else
 * NULL for the defaults. */
const char *settings_file(const char *given);
/* Loads settings_file(given), without warnings. Complains and returns NULL if that fails. */
struct config *settings_load(const char *given);
/* The server/auth/directions.h of the relay that runs on that file, with a member `running`. If
 * none does, they come from settings_load(). The caller owns the result, which may be NULL. */
json_t *settings_directions(const char *given);

#endif
