/* server/auth/http_auth.h - core/http-auth: a web service checks the passwords. */
#ifndef GODWIT_SERVER_AUTH_HTTP_AUTH_H
#define GODWIT_SERVER_AUTH_HTTP_AUTH_H

#include "server/plugin/plugins.h"

plugin_start_fn http_auth_start;

#endif
