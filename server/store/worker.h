/* server/store/worker.h - a store worker: the only kind of process that may block. It runs one
 * batch at a time for the queue process, and exits if that goes. */
#ifndef GODWIT_SERVER_STORE_WORKER_H
#define GODWIT_SERVER_STORE_WORKER_H

#include "server/ipc/setup.h"

role_main_fn store_worker_main;

#endif
