/* server/api/api.h - what the parts of the API process share. A request passes through
 *     http -> request -> router (access) -> a handler -> reply. */
#ifndef GODWIT_SERVER_API_API_H
#define GODWIT_SERVER_API_API_H

#include "server/auth/api_credentials.h"
#include "server/auth/penalties.h"
#include "server/intake/upload.h"
#include "server/ipc/setup.h"

struct api {
    const struct config *config;
    const struct api_credentials *credentials;
    struct uploader *uploader;
    struct penalties *penalties; /* For failed logins at /test-auth. */
};

extern struct api api;

role_main_fn api_main;

#endif
