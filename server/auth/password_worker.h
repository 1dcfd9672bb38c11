/* server/auth/password_worker.h - the process behind a receiver's password_checker. Each request is
 * a packet of a user, a password and a sealed hash, each with its NUL. The answer is one byte: 1 if
 * the password fits the hash or, if that is empty, the user's in the password file. */
#ifndef GODWIT_SERVER_AUTH_PASSWORD_WORKER_H
#define GODWIT_SERVER_AUTH_PASSWORD_WORKER_H

#include "server/ipc/setup.h"

role_main_fn password_worker_main;

#endif
