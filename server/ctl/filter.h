/* server/ctl/filter.h - the options that choose rows, and their names in the API. */
#ifndef GODWIT_SERVER_CTL_FILTER_H
#define GODWIT_SERVER_CTL_FILTER_H

#include "base/json.h"
#include "server/ctl/command.h"

/* clang-format off */
#define STATE_OPTION { "state", "queued|deferred|held", "in this state; several with commas" }
#define PROVIDER_OPTION { "provider", "NAME", "for this provider, as status names it" }
/* clang-format on */

extern const struct command_option filter_options[];

/* Of those options, --state and --provider. The caller owns it. */
json_t *filter_given(const struct arguments *arguments);
/* Whether it has no condition that could fail, as after --sender="$unset*". */
bool filter_matches_all(json_t *filter);

#endif
