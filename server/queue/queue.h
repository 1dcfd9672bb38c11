/* server/queue/queue.h - the queue process. It is ready once the writer has tried the store,
 * whether or not that could be reached. */
#ifndef GODWIT_SERVER_QUEUE_QUEUE_H
#define GODWIT_SERVER_QUEUE_QUEUE_H

#include "server/ipc/setup.h"

role_main_fn queue_main;

#endif
