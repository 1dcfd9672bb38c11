/* server/signer/signer.h - the process that holds DKIM keys, and signs the digests that the queue
 * process passes on from senders. It opens no file and no socket, and keeps nothing that another
 * signer could not load again. */
#ifndef GODWIT_SERVER_SIGNER_SIGNER_H
#define GODWIT_SERVER_SIGNER_SIGNER_H

#include "server/ipc/setup.h"

role_main_fn signer_main;

#endif
