/* server/api/chore_work.c - the work of each chore; see chore.h. */
#include <crypt.h>
#include <openssl/pem.h>
#include <pwd.h>
#include <string.h>

#include "base/random.h"
#include "proto/dkim_record.h"
#include "server/api/chore.h"
#include "server/ipc/system_files.h"

enum { RSA_BITS = 2048 };

static json_t *failure(const char *text)
{
    return json_pack("{ss}", "error", text);
}

static json_t *hash_password(const char *password)
{
    char bytes[16], setting[CRYPT_GENSALT_OUTPUT_SIZE];
    struct crypt_data work = { 0 };
    random_bytes(bytes, sizeof bytes);
    const char *hash = crypt_gensalt_rn(NULL, 0, bytes, sizeof bytes, setting, sizeof setting)
                           ? crypt_rn(password, setting, &work, sizeof work)
                           : NULL;
    return hash != NULL ? json_pack("{ss}", "hash", hash)
                        : failure("The password is too long to be hashed");
}

/* Using the hash once shows that this system can, and that it was not cut short. Dovecot writes the
 * name of the scheme before it, in braces. */
static json_t *check_hash(struct span given)
{
    if (span_starts(given, "{"))
        span_cut(&given, '}');
    char *hash = span_dup(span_trim(given));
    struct crypt_data work = { 0 };
    const char *made = hash[0] == '$' ? crypt_rn("", hash, &work, sizeof work) : NULL;
    json_t *result = made != NULL && strlen(made) == strlen(hash)
                         ? json_pack("{ss}", "hash", hash)
                         : failure("hash must be a whole crypt hash, such as $y$, $2b$ or $6$");
    free(hash);
    return result;
}

static json_t *describe_key(const struct dkim_key *key)
{
    struct buf record = { 0 };
    char *text;
    BIO *pem = must_allocate(BIO_new(BIO_s_mem()));
    PEM_write_bio_PrivateKey(pem, key->pair, NULL, NULL, 0, NULL, NULL);
    size_t len = (size_t)BIO_get_mem_data(pem, &text);
    dkim_record_write(key, &record);
    json_t *result = json_pack("{ss%ssss}", "privateKey", text, len, "type",
                               key->is_ed25519 ? "ed25519" : "rsa", "record", buf_text(&record));
    buf_free(&record);
    BIO_free(pem);
    return result;
}

static json_t *make_key(bool is_ed25519)
{
    struct dkim_key key = { .is_ed25519 = is_ed25519 };
    key.pair = is_ed25519 ? EVP_PKEY_Q_keygen(NULL, NULL, "ED25519")
                          : EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)RSA_BITS);
    json_t *result = key.pair != NULL ? describe_key(&key) : failure("OpenSSL made no such key");
    EVP_PKEY_free(key.pair);
    return result;
}

/* A published record proves whose a domain is. So a file that only repeats the domain's public key,
 * beside a private half that does not fit it, must not pass. */
static bool halves_match(EVP_PKEY *pair)
{
    static const unsigned char text[] = "godwit";
    unsigned char signature[1024];
    size_t size = sizeof signature;
    EVP_MD_CTX *signing = must_allocate(EVP_MD_CTX_new());
    EVP_MD_CTX *verifying = must_allocate(EVP_MD_CTX_new());
    bool match = EVP_DigestSignInit(signing, NULL, NULL, NULL, pair) == 1 &&
                 EVP_DigestSign(signing, signature, &size, text, sizeof text) == 1 &&
                 EVP_DigestVerifyInit(verifying, NULL, NULL, NULL, pair) == 1 &&
                 EVP_DigestVerify(verifying, signature, size, text, sizeof text) == 1;
    EVP_MD_CTX_free(signing);
    EVP_MD_CTX_free(verifying);
    return match;
}

static json_t *import_key(struct span text)
{
    const char *problem;
    struct dkim_key *key = dkim_key_parse(text, &problem);
    if (key != NULL && !halves_match(key->pair)) {
        problem = "its private and public halves do not match";
        dkim_key_free(&key);
    }
    json_t *result =
        key != NULL ? describe_key(key) : json_pack("{ss+}", "error", "privateKey: ", problem);
    dkim_key_free(&key);
    return result;
}

/* This process may not ask a directory service, so it reads the file itself. */
static json_t *find_uid(const char *name)
{
    struct span text = system_file(SYSTEM_PASSWD);
    FILE *file = fmemopen((void *)text.ptr, text.len, "r");
    const struct passwd *account = NULL;
    while (file != NULL && (account = fgetpwent(file)) != NULL)
        if (strcmp(account->pw_name, name) == 0)
            break;
    json_t *result = account != NULL ? json_pack("{sI}", "uid", (json_int_t)account->pw_uid)
                                     : failure("/etc/passwd has no such account: give its uid");
    if (file != NULL)
        fclose(file);
    return result;
}

json_t *chore_work(const json_t *order)
{
    const char *chore = text_in(order, "chore"), *password = json_get_text(order, "password");
    const json_t *key = json_object_get(order, "privateKey");
    if (strcmp(chore, "hash") == 0)
        return password != NULL ? hash_password(password)
                                : check_hash(span_trim(span_of(text_in(order, "hash"))));
    if (strcmp(chore, "key") == 0)
        return key != NULL ? import_key(json_span(key))
                           : make_key(strcmp(text_in(order, "type"), "ed25519") == 0);
    return find_uid(text_in(order, "name"));
}
