#include "server/auth/password_file.h"

#include <crypt.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/log.h"
#include "base/text_file.h"

enum { FILE_MEGABYTES = 256, PROOF_SLOTS = 1 << 16 };

struct entry {
    char *user, *hash;
    size_t line;
    bool proven;
    unsigned char proof[SHA256_DIGEST_LENGTH];
};

struct password_file {
    struct entry *entries; /* Sorted by user. */
    size_t count, capacity;
};

static int compare_users(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->user, ((const struct entry *)b)->user);
}

/* Without the '$', a password in plain text would pass for a DES hash. */
static bool is_usable_hash(const char *hash)
{
    int verdict = crypt_checksalt(hash);
    return hash[0] == '$' && verdict != CRYPT_SALT_INVALID && verdict != CRYPT_SALT_METHOD_DISABLED;
}

static bool add_line(struct password_file *file, struct span text, size_t line, struct buf *error)
{
    if (text.len == 0 || text.ptr[0] == '#')
        return true;
    if (file->count == file->capacity) {
        file->capacity = 2 * file->capacity + 1;
        file->entries = xreallocarray(file->entries, file->capacity, sizeof *file->entries);
    }
    struct entry *entry = &file->entries[file->count++];
    *entry = (struct entry){ .user = span_dup(span_trim(span_cut(&text, ':'))), .line = line };
    entry->hash = span_dup(span_trim(span_cut(&text, ':')));
    if (entry->user[0] != '\0' && is_usable_hash(entry->hash))
        return true;
    buf_printf(error, "line %zu is not USER:HASH with a crypt hash such as $y$, $2b$ or $6$", line);
    return false;
}

static bool add_lines(struct password_file *file, struct span text, struct buf *error)
{
    for (size_t line = 1; text.len > 0; line++)
        if (!add_line(file, text_next_line(&text), line, error))
            return false;
    return true;
}

static bool sort_users(struct password_file *file, struct buf *error)
{
    if (file->count > 1)
        qsort(file->entries, file->count, sizeof *file->entries, compare_users);
    for (size_t i = 1; i < file->count; i++) {
        const struct entry *pair = &file->entries[i - 1];
        if (compare_users(&pair[0], &pair[1]) == 0) {
            buf_printf(error, "lines %zu and %zu name the same user", pair[0].line, pair[1].line);
            return false;
        }
    }
    return true;
}

struct password_file *password_file_read(const char *path, struct buf *error)
{
    struct buf text = { 0 };
    struct password_file *file = xcalloc(1, sizeof *file);
    const char *cause = text_file_read(path, FILE_MEGABYTES, &text);
    if (cause != NULL)
        buf_append_text(error, cause);
    if (cause != NULL || !add_lines(file, buf_peek(&text), error) || !sort_users(file, error))
        password_file_free(&file);
    else if (file->count == 0)
        log_warn("%s holds no user, so every login will fail", path);
    buf_free(&text);
    return file;
}

void password_file_free(struct password_file **handle)
{
    struct password_file *file = *handle;
    if (file == NULL)
        return;
    for (size_t i = 0; i < file->count; i++) {
        free(file->entries[i].user);
        free(file->entries[i].hash);
    }
    free(file->entries);
    free(file);
    *handle = NULL;
}

static void digest(const char *key, const char *text, unsigned char out[SHA256_DIGEST_LENGTH])
{
    must_allocate(HMAC(EVP_sha256(), key, (int)strlen(key), (const unsigned char *)text,
                       strlen(text), out, NULL));
}

/* An unknown user costs what some real one does, and always the same one, so that a file with
 * hashes of several costs gives nothing away either. */
static struct entry *stand_in_for(const struct password_file *file, const char *user)
{
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    size_t choice;
    digest(file->entries[0].hash, user, bytes);
    memcpy(&choice, bytes, sizeof choice);
    return &file->entries[choice % file->count];
}

static bool hashes_to(const char *password, const char *hash)
{
    struct crypt_data work = { 0 };
    const char *made = crypt_rn(password, hash, &work, sizeof work);
    return made != NULL && strlen(made) == strlen(hash) &&
           CRYPTO_memcmp(made, hash, strlen(hash)) == 0;
}

bool password_file_matches(struct password_file *file, const char *user, const char *password)
{
    if (file->count == 0)
        return false;
    struct entry *stand_in = stand_in_for(file, user);
    struct entry *own = bsearch(&(struct entry){ .user = (char *)user }, file->entries, file->count,
                                sizeof *file->entries, compare_users);
    const char *hash = (own != NULL ? own : stand_in)->hash;
    unsigned char proof[SHA256_DIGEST_LENGTH];
    digest(hash, password, proof);
    if (own != NULL && own->proven && CRYPTO_memcmp(proof, own->proof, sizeof proof) == 0)
        return true;
    if (!hashes_to(password, hash) || own == NULL)
        return false;
    memcpy(own->proof, proof, sizeof proof);
    own->proven = true;
    return true;
}

bool password_matches(const char *password, const char *hash)
{
    static unsigned char(*proofs)[SHA256_DIGEST_LENGTH];
    if (hash == NULL) {
        char setting[CRYPT_GENSALT_OUTPUT_SIZE];
        if (crypt_gensalt_rn(NULL, 0, NULL, 0, setting, sizeof setting) != NULL)
            hashes_to(password, setting);
        return false;
    }
    if (proofs == NULL)
        proofs = xcalloc(PROOF_SLOTS, sizeof *proofs);
    unsigned char proof[SHA256_DIGEST_LENGTH];
    digest(hash, password, proof);
    unsigned char *slot = proofs[(proof[0] << 8 | proof[1]) % PROOF_SLOTS];
    if (CRYPTO_memcmp(proof, slot, sizeof proof) != 0 && !hashes_to(password, hash))
        return false;
    memcpy(slot, proof, sizeof proof);
    return true;
}
