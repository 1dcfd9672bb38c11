/* server/auth/api_credentials.h - the API's tokens and TLS identity. The master loads them, as it
 * can read files that its children cannot. */
#ifndef GODWIT_SERVER_AUTH_API_CREDENTIALS_H
#define GODWIT_SERVER_AUTH_API_CREDENTIALS_H

#include <sys/types.h>

#include "server/config/config.h"

/* What a caller may do, and what a route needs, as bits. Reading includes the metrics, and
 * SCOPE_ALL has one more bit, for changes. */
enum scope { SCOPE_NONE = 0, SCOPE_METRICS = 1, SCOPE_READ = 3, SCOPE_SEND = 4, SCOPE_ALL = 15 };

#define TENANT_TOKEN_PREFIX "gwt_"

enum { DIGEST_TEXT_SIZE = 65 };

struct token {
    char digest[DIGEST_TEXT_SIZE];
    unsigned scopes;
};

struct api_credentials {
    struct token *tokens;
    size_t token_count;
    char *key, *cert; /* PEM text, or NULL. */

    /* With no tokens: the local accounts that may read and steer, and the name of their group. */
    uid_t *operators;
    size_t operator_count;
    char *operator_group;
};

/* On failure returns NULL and appends a line for each error. Listening beyond loopback without
 * tokens and TLS is an error. */
struct api_credentials *api_credentials_load(const struct api_config *config, struct buf *errors);
/* The same for the listener of unsubscription links, which has at most a key and a certificate. */
struct api_credentials *unsubscribe_identity_load(const struct config *config, struct buf *errors);
/* Makes operators of root, this process's account, and the members of the relay's group other than
 * its own account, `uid`. It may block, on a directory service. */
void api_credentials_find_operators(struct api_credentials *credentials, uid_t uid, gid_t gid);
/* For the API process, which thus never sees a token. The caller owns the result, which is NULL
 * if the bytes are malformed. */
void api_credentials_pack(const struct api_credentials *credentials, struct buf *out);
struct api_credentials *api_credentials_unpack(struct span packed);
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
