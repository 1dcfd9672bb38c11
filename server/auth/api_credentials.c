#include "server/auth/api_credentials.h"

#include <grp.h>
#include <openssl/crypto.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/endpoint.h"
#include "base/libmicrohttpd.h"
#include "base/text_file.h"
#include "base/wire.h"

enum { SHORTEST_TOKEN = 16, FILE_MEGABYTES = 1 };

void digest_text(struct span bytes, char text[DIGEST_TEXT_SIZE])
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)bytes.ptr, bytes.len, digest);
    hex_write(text, digest, sizeof digest);
}

bool secrets_equal(struct span a, struct span b)
{
    char digests[2][DIGEST_TEXT_SIZE];
    digest_text(a, digests[0]);
    digest_text(b, digests[1]);
    return CRYPTO_memcmp(digests[0], digests[1], DIGEST_TEXT_SIZE) == 0;
}

static struct token *find_digest(const struct api_credentials *credentials, const char *digest)
{
    struct token *found = NULL;
    for (size_t i = 0; i < credentials->token_count; i++)
        if (CRYPTO_memcmp(credentials->tokens[i].digest, digest, DIGEST_TEXT_SIZE) == 0)
            found = &credentials->tokens[i];
    return found;
}

const struct token *token_find(const struct api_credentials *credentials, struct span text)
{
    char digest[DIGEST_TEXT_SIZE];
    digest_text(text, digest);
    return find_digest(credentials, digest);
}

static bool is_token(struct span text)
{
    return text.len >= SHORTEST_TOKEN && span_is_visible(text);
}

static void add_token(void *arg, struct span text, enum scope scope)
{
    struct api_credentials *credentials = arg;
    struct token token = { .scopes = scope };
    digest_text(text, token.digest);
    struct token *same = find_digest(credentials, token.digest);
    if (same != NULL) {
        same->scopes |= scope;
        return;
    }
    credentials->tokens =
        xreallocarray(credentials->tokens, credentials->token_count + 1, sizeof token);
    credentials->tokens[credentials->token_count++] = token;
}

static void add_tokens(struct api_credentials *credentials, const char *setting,
                       const struct text_list *list, enum scope scope, struct buf *errors)
{
    for (size_t i = 0; i < list->count; i++) {
        if (is_token(span_of(list->items[i])))
            add_token(credentials, span_of(list->items[i]), scope);
        else
            buf_printf(errors, "%s: a token is %d or more ASCII characters without spaces\n",
                       setting, SHORTEST_TOKEN);
    }
}

static char *read_file(const char *setting, const char *path, struct buf *errors)
{
    struct buf text = { 0 };
    const char *cause = text_file_read(path, FILE_MEGABYTES, &text);
    /* A key that lost its line ends passes for a path, and must not be logged. */
    if (cause != NULL)
        buf_printf(errors, "%s: cannot read %s: %s\n", setting,
                   strstr(path, "-----") == NULL ? path : "the file", cause);
    char *copy = cause == NULL ? span_dup(buf_peek(&text)) : NULL;
    buf_free(&text);
    return copy;
}

static enum scope scope_named(struct span name)
{
    if (name.len == 0 || span_is(name, "all"))
        return SCOPE_ALL;
    return span_is(name, "read") ? SCOPE_READ : span_is(name, "send") ? SCOPE_SEND : SCOPE_NONE;
}

void token_file_read(const char *setting, const char *path, token_fn *take, void *arg,
                     struct buf *errors)
{
    char *text = read_file(setting, path, errors);
    size_t number = 0, entries = 0;
    for (struct span rest = span_of(text); rest.len > 0;) {
        struct span line = text_next_line(&rest);
        number++;
        if (line.len == 0 || line.ptr[0] == '#')
            continue;
        entries++;
        struct span token = span_head(line, strcspn(line.ptr, " \t\r\n"));
        enum scope scope = scope_named(span_trim(span_skip(line, token.len)));
        if (scope != SCOPE_NONE && is_token(token))
            take(arg, token, scope);
        else
            buf_printf(errors,
                       "%s: %s:%zu: expected a token of %d or more characters, a space, and all, "
                       "read or send\n",
                       setting, path, number, SHORTEST_TOKEN);
    }
    /* A file with no token is refused, or removing the last would open the API to all. */
    if (text != NULL && entries == 0)
        buf_printf(errors, "%s: %s holds no token\n", setting, path);
    free(text);
}

static char *read_pem(const char *setting, const char *source, struct buf *errors)
{
    return strchr(source, '\n') != NULL ? xstrdup(source) : read_file(setting, source, errors);
}

/* NOLINTBEGIN(readability-non-const-parameter): libmicrohttpd fixes the signature. */
static enum MHD_Result refuse_request(void *arg, struct MHD_Connection *peer, const char *path,
                                      const char *verb, const char *version, const char *bytes,
                                      size_t *count, void **context)
{
    return MHD_NO;
}
/* NOLINTEND(readability-non-const-parameter) */

/* libmicrohttpd has its own TLS library, so it is the judge. */
static bool is_usable_identity(const char *key, const char *cert)
{
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_USE_TLS, 0, NULL, NULL, refuse_request, NULL,
        MHD_OPTION_HTTPS_MEM_KEY, key, MHD_OPTION_HTTPS_MEM_CERT, cert, MHD_OPTION_END);
    if (daemon != NULL)
        MHD_stop_daemon(daemon);
    return daemon != NULL;
}

static void load_identity(struct api_credentials *credentials, const char *table, const char *key,
                          const char *cert, struct buf *errors)
{
    char *key_name = xasprintf("%s.key", table), *cert_name = xasprintf("%s.cert", table);
    if (key == NULL || cert == NULL) {
        buf_printf(errors, "%s and %s: each needs the other\n", key_name, cert_name);
    } else {
        credentials->key = read_pem(key_name, key, errors);
        credentials->cert = read_pem(cert_name, cert, errors);
    }
    if (credentials->key != NULL && credentials->cert != NULL &&
        !is_usable_identity(credentials->key, credentials->cert))
        buf_printf(errors,
                   "%s and %s: expected a PEM private key without a passphrase, and the "
                   "certificate that matches it\n",
                   key_name, cert_name);
    free(key_name);
    free(cert_name);
}

/* With no URL, links name the return domain, and clients meet this certificate there. */
static void check_link_host(const char *cert, const char *host, struct buf *errors)
{
    BIO *text = BIO_new_mem_buf(cert, -1);
    X509 *leaf = PEM_read_bio_X509(text, NULL, NULL, NULL);
    if (host == NULL)
        buf_append_text(errors, "unsubscribe.cert: set returnDomain or unsubscribe.url too\n");
    else if (leaf == NULL || X509_check_host(leaf, host, 0, 0, NULL) != 1)
        buf_printf(errors,
                   "unsubscribe.cert: it is not for %s; get one that is, or set unsubscribe.url\n",
                   host);
    X509_free(leaf);
    BIO_free(text);
}

struct api_credentials *unsubscribe_identity_load(const struct config *config, struct buf *errors)
{
    const struct unsubscribe_config *own = &config->unsubscribe;
    struct api_credentials *identity = xcalloc(1, sizeof *identity);
    size_t before = buf_len(errors);
    if (own->tls_key != NULL || own->tls_cert != NULL)
        load_identity(identity, "unsubscribe", own->tls_key, own->tls_cert, errors);
    if (buf_len(errors) == before && identity->cert != NULL && own->url == NULL)
        check_link_host(identity->cert, config->return_domain, errors);
    if (buf_len(errors) > before)
        api_credentials_free(&identity);
    return identity;
}

static void check_exposure(const struct api_credentials *credentials,
                           const struct api_config *config, struct buf *errors)
{
    if (host_is_loopback(span_of(config->host)))
        return;
    const char *host = config->host != NULL ? config->host : "all addresses";
    if (credentials->token_count == 0)
        buf_printf(errors,
                   "api.host: on %s, anyone could send mail and read the queue; set api.tokens or "
                   "api.tokenFile, or set host to \"127.0.0.1\"\n",
                   host);
    if (config->tls_key == NULL && !config->secured)
        buf_printf(errors,
                   "api.host: on %s, tokens and mail would travel in the clear; set api.key and "
                   "api.cert, or api.secured = true if a proxy ends TLS\n",
                   host);
}

struct api_credentials *api_credentials_load(const struct api_config *config, struct buf *errors)
{
    struct api_credentials *credentials = xcalloc(1, sizeof *credentials);
    if (!config->enabled)
        return credentials;
    size_t before = buf_len(errors);
    add_tokens(credentials, "api.tokens", &config->tokens, SCOPE_ALL, errors);
    add_tokens(credentials, "api.readTokens", &config->read_tokens, SCOPE_READ, errors);
    add_tokens(credentials, "api.sendTokens", &config->send_tokens, SCOPE_SEND, errors);
    if (config->token_file != NULL)
        token_file_read("api.tokenFile", config->token_file, add_token, credentials, errors);
    if (config->tls_key != NULL || config->tls_cert != NULL)
        load_identity(credentials, "api", config->tls_key, config->tls_cert, errors);
    if (buf_len(errors) == before)
        check_exposure(credentials, config, errors);
    if (buf_len(errors) > before)
        api_credentials_free(&credentials);
    return credentials;
}

static void add_operator(struct api_credentials *credentials, uid_t uid)
{
    credentials->operators =
        xreallocarray(credentials->operators, credentials->operator_count + 1, sizeof uid);
    credentials->operators[credentials->operator_count++] = uid;
}

/* A child could connect to the API like any program, so the account of the children is left out
 * unless it is also that of whoever started the relay. */
void api_credentials_find_operators(struct api_credentials *credentials, uid_t uid, gid_t gid)
{
    add_operator(credentials, 0);
    add_operator(credentials, geteuid());
    const struct passwd *user;
    const struct group *group = getgrgid(gid);
    credentials->operator_group = group != NULL ? xstrdup(group->gr_name) : xasprintf("%u", gid);
    for (size_t i = 0; group != NULL && group->gr_mem[i] != NULL; i++) {
        if ((user = getpwnam(group->gr_mem[i])) != NULL && user->pw_uid != uid)
            add_operator(credentials, user->pw_uid);
    }
    /* A group does not list those whose primary group it is. */
    setpwent();
    while ((user = getpwent()) != NULL) {
        if (user->pw_gid == gid && user->pw_uid != uid)
            add_operator(credentials, user->pw_uid);
    }
    endpwent();
}

void api_credentials_pack(const struct api_credentials *credentials, struct buf *out)
{
    wire_put_text(out, credentials->key);
    wire_put_text(out, credentials->cert);
    wire_put_text(out, credentials->operator_group);
    wire_put_int(out, (int64_t)credentials->operator_count);
    for (size_t i = 0; i < credentials->operator_count; i++)
        wire_put_int(out, credentials->operators[i]);
    wire_put_int(out, (int64_t)credentials->token_count);
    for (size_t i = 0; i < credentials->token_count; i++) {
        wire_put_text(out, credentials->tokens[i].digest);
        wire_put_int(out, credentials->tokens[i].scopes);
    }
}

static char *unpack_text(struct wire *in)
{
    const char *text = wire_text(in);
    return text[0] != '\0' ? xstrdup(text) : NULL;
}

struct api_credentials *api_credentials_unpack(struct span packed)
{
    struct wire in = { .rest = packed };
    struct api_credentials *credentials = xcalloc(1, sizeof *credentials);
    credentials->key = unpack_text(&in);
    credentials->cert = unpack_text(&in);
    credentials->operator_group = unpack_text(&in);
    for (int64_t left = wire_int_below(&in, (int64_t)packed.len); left > 0; left--)
        add_operator(credentials, (uid_t)wire_int(&in));
    credentials->token_count = (size_t)wire_int_below(&in, (int64_t)packed.len);
    credentials->tokens = xcalloc(credentials->token_count + 1, sizeof(struct token));
    for (size_t i = 0; i < credentials->token_count; i++) {
        struct token *token = &credentials->tokens[i];
        span_copy(token->digest, sizeof token->digest, span_of(wire_text(&in)));
        token->scopes = (unsigned)wire_int(&in);
    }
    if (!wire_finished(&in))
        api_credentials_free(&credentials);
    return credentials;
}

void api_credentials_free(struct api_credentials **handle)
{
    struct api_credentials *credentials = *handle;
    if (credentials == NULL)
        return;
    *handle = NULL;
    free(credentials->tokens);
    free(credentials->operators);
    free(credentials->operator_group);
    free(credentials->key);
    free(credentials->cert);
    free(credentials);
}
