/* server/jail/refusals.h - turns the SIGSYS of a forbidden call into its failure with ENOSYS,
 * and logs it: each kind of call at once, and then at most every ten minutes. */
#ifndef GODWIT_SERVER_JAIL_REFUSALS_H
#define GODWIT_SERVER_JAIL_REFUSALS_H

#include <stdbool.h>

bool refusals_can_be_caught(void); /* False on an architecture whose registers it does not know. */
void refusals_catch(void);         /* Forgets those so far, which are a parent's. */
void refusals_log(void);           /* Nearly free while there are none. */

#endif
