/* server/api/credentials.h - the API's tokens and TLS identity. The master loads them, as it can
 * read files that its children cannot. */
#ifndef GODWIT_SERVER_API_CREDENTIALS_H
#define GODWIT_SERVER_API_CREDENTIALS_H

#include "server/config/config.h"

/* What a token may do, and what a route needs, as bits. SCOPE_ALL has a third, for changes. */
enum scope { SCOPE_NONE = 0, SCOPE_READ = 1, SCOPE_SEND = 2, SCOPE_ALL = 7 };

enum { DIGEST_TEXT_SIZE = 65 };

struct token {
    char digest[DIGEST_TEXT_SIZE];
    unsigned scopes;
};

struct api_credentials {
    struct token *tokens;
    size_t token_count;
    char *key, *cert; /* PEM text, or NULL. */
};

/* On failure returns NULL and appends a line for each error. Listening beyond loopback without
 * tokens and TLS is an error. */
struct api_credentials *api_credentials_load(const struct api_config *config, struct buf *errors);
void api_credentials_free(struct api_credentials **handle); /* Clears *handle, which may be NULL. */

typedef void token_fn(void *arg, struct span token, enum scope scope); /* Borrows the token. */

/* Calls `take` for each sound line of a file in the format of api.tokenFile. Appends a line for
 * each error, which begins with `setting`. */
void token_file_read(const char *setting, const char *path, token_fn *take, void *arg,
                     struct buf *errors);

/* Neither tells by its time how much of a guess was right. */
const struct token *token_find(const struct api_credentials *credentials, struct span text);
bool secrets_equal(struct span a, struct span b);

void digest_text(struct span bytes, char text[DIGEST_TEXT_SIZE]); /* SHA-256, in hex. */

#endif
