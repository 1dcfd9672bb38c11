/* proto/oauth.h - reads the answer of an OAuth token endpoint (RFC 6749 5). */
#ifndef GODWIT_PROTO_OAUTH_H
#define GODWIT_PROTO_OAUTH_H

#include "base/buf.h"

enum { OAUTH_TOKEN_LIMIT = 16384 };

struct oauth_answer {
    char *access_token;  /* Printable ASCII without spaces; NULL if there is none to use. */
    char *refresh_token; /* Or NULL. */
    int64_t lifetime_ms;
    char problem[120]; /* Why there is no access token. It holds none of the endpoint's prose. */
};

struct oauth_answer oauth_answer_read(long status, struct span body);
void oauth_answer_free(struct oauth_answer *answer);

/* The scope without which that endpoint gives client credentials no token for SMTP; or NULL. */
const char *oauth_client_scope(const char *token_url);

#endif
