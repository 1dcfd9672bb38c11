/* server/unsubscribe/unsubscribe.h - the process that serves unsubscription links to the internet.
 * It cannot read a link itself: it passes each to the queue process, by the one call that it may
 * make. A connection carries one request, and has a few seconds for it. */
#ifndef GODWIT_SERVER_UNSUBSCRIBE_UNSUBSCRIBE_H
#define GODWIT_SERVER_UNSUBSCRIBE_UNSUBSCRIBE_H

#include "server/ipc/setup.h"

role_main_fn unsubscribe_main;

#endif
