/* server/ctl/suppress_scoped.h - what `godwitctl suppress` does when an option chooses the scoped
 * suppressions of a tenant or of the operator, and not the list that holds for all mail. */
#ifndef GODWIT_SERVER_CTL_SUPPRESS_SCOPED_H
#define GODWIT_SERVER_CTL_SUPPRESS_SCOPED_H

#include "server/ctl/relay.h"

extern const struct command_option scope_options[];

bool scope_is_chosen(const struct arguments *arguments);
/* Each returns the exit status. */
int scoped_list(struct relay *relay, const struct arguments *arguments);
int scoped_edit_each(struct relay *relay, const struct arguments *arguments, bool adds);

#endif
