/* server/ctl/dkim_key.c - makes a DKIM key, and prints the DNS record of a key. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <openssl/pem.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/address.h"
#include "proto/dkim_record.h"
#include "server/config/formats.h"
#include "server/ctl/output.h"
#include "server/ctl/settings.h"
#include "server/dkim/key_files.h"

enum { TXT_STRING_LIMIT = 255, NAME_LIMIT = 253, USUAL_BITS = 2048 };

struct request {
    bool is_ed25519;
    int64_t bits;
    enum dkim_hash hash;
    char *name;   /* Of the record. */
    char *path;   /* Of the key. */
    char *folder; /* dkim.keyFolder; NULL with --file. */
};

static void find_in_folder(struct request *request, const struct arguments *arguments,
                           const char *domain)
{
    struct config *config = settings_load(option_text(arguments, "config"));
    if (config == NULL)
        return;
    if (config->dkim.key_folder != NULL) {
        request->folder = xstrdup(config->dkim.key_folder);
        request->path = xasprintf("%s/%s/%s.pem", request->folder, domain, arguments->operands[1]);
        request->hash =
            span_is(span_of(config->dkim_hash_algorithm), "sha1") ? DKIM_SHA1 : DKIM_SHA256;
    } else if (settings_file(option_text(arguments, "config")) == NULL) {
        complain("cannot read " GODWIT_CONFIG_FILE
                 ": run this as root, or give --config or --file");
    } else {
        complain("dkim.keyFolder is not set: set it, or give --file");
    }
    config_free(&config);
}

static int read_options(struct request *request, const struct arguments *arguments)
{
    struct span type = span_of(option_text(arguments, "type"));
    request->is_ed25519 = span_is(type, "ed25519");
    if (type.len > 0 && !request->is_ed25519 && !span_is(type, "rsa"))
        return usage_error(arguments, "--type must be rsa or ed25519");
    if (option_given(arguments, "show") && (type.len > 0 || option_given(arguments, "bits")))
        return usage_error(arguments, "--type and --bits are for a new key, not for --show");
    if (request->is_ed25519 && option_given(arguments, "bits"))
        return usage_error(arguments, "--bits is for RSA keys");
    const char *expected = check_signing_domain(arguments->operands[0]);
    if (expected != NULL)
        return usage_error(arguments, "\"%s\" is not %s", arguments->operands[0], expected);
    expected = check_selector(arguments->operands[1]);
    if (expected != NULL)
        return usage_error(arguments, "\"%s\" is not %s", arguments->operands[1], expected);
    const char *warning = dkim_selector_warning(span_of(arguments->operands[1]));
    if (warning != NULL)
        return usage_error(arguments, "\"%s\": %s", arguments->operands[1], warning);
    return option_number(arguments, "bits", 1024, 8192, &request->bits) ? EXIT_SUCCESS : EXIT_USAGE;
}

/* On false it has complained, and set only the name. */
static bool find_name_and_path(struct request *request, const struct arguments *arguments)
{
    struct buf domain = { 0 };
    address_store_domain(span_of(arguments->operands[0]), &domain);
    request->name = xasprintf("%s._domainkey.%s", arguments->operands[1], buf_text(&domain));
    if (strlen(request->name) > NAME_LIMIT)
        complain("the selector and the domain are too long for DNS");
    else if (option_given(arguments, "file"))
        request->path = xstrdup(option_text(arguments, "file"));
    else
        find_in_folder(request, arguments, buf_text(&domain));
    buf_free(&domain);
    return request->path != NULL;
}

/* One key that the relay cannot use would defer all mail of the domain. */
static bool would_be_usable(const struct request *request, const char *parent)
{
    char *pattern = xasprintf("%s/*.pem", parent);
    glob_t keys = { 0 };
    glob(pattern, GLOB_NOSORT, NULL, &keys);
    bool is_full = request->folder != NULL && keys.gl_pathc >= MOST_KEYS_OF_A_SOURCE;
    globfree(&keys);
    free(pattern);
    if (is_full)
        complain("%s has %d keys, and may have no more", parent, MOST_KEYS_OF_A_SOURCE);
    else if (request->is_ed25519 && request->hash != DKIM_SHA256)
        complain("an Ed25519 key needs dkim.hashAlgo = \"sha256\"");
    else
        return true;
    return false;
}

static void flush_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

/* The relay passes over the hidden draft, and link() never replaces a file. Sets errno. */
static bool write_key(const EVP_PKEY *pair, const char *parent, const char *path)
{
    char *draft = xasprintf("%s/.new-key-XXXXXX", parent);
    int fd = mkostemp(draft, O_CLOEXEC);
    bool written = false;
    if (fd >= 0) {
        BIO *file = must_allocate(BIO_new_fd(fd, BIO_CLOSE));
        written = PEM_write_bio_PrivateKey(file, pair, NULL, NULL, 0, NULL, NULL) == 1 &&
                  fsync(fd) == 0 && link(draft, path) == 0;
        int cause = errno;
        BIO_free(file);
        unlink(draft);
        flush_folder(parent);
        errno = cause;
    }
    free(draft);
    return written;
}

static bool store_key(const struct request *request, const EVP_PKEY *pair, const char *parent)
{
    bool made_parent = false;
    if (request->folder != NULL && (mkdir(request->folder, S_IRWXU) == 0 || errno == EEXIST))
        made_parent = mkdir(parent, S_IRWXU) == 0;
    bool has_parent = request->folder == NULL || made_parent || errno == EEXIST;
    if (has_parent && write_key(pair, parent, request->path))
        return true;
    if (errno == EEXIST)
        complain("%s exists: choose another selector, or print its record with --show",
                 request->path);
    else
        complain("cannot write %s: %s", request->path, strerror(errno));
    if (made_parent)
        rmdir(parent); /* An empty one would defer the domain's mail. */
    return false;
}

static bool make_key(const struct request *request)
{
    char *copy = xstrdup(request->path);
    const char *parent = dirname(copy);
    bool made = false;
    if (would_be_usable(request, parent)) {
        EVP_PKEY *pair = request->is_ed25519
                             ? EVP_PKEY_Q_keygen(NULL, NULL, "ED25519")
                             : EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)request->bits);
        if (pair == NULL)
            complain("OpenSSL refuses to make such a key");
        made = pair != NULL && store_key(request, pair, parent);
        EVP_PKEY_free(pair);
    }
    free(copy);
    return made;
}

static void print_as_json(const struct request *request, struct span record)
{
    json_t *result = json_object(), *strings = json_array();
    json_set_text(result, "file", request->path);
    json_set_text(result, "name", request->name);
    json_object_set_new(result, "value", json_of_span(record));
    for (; record.len > 0; record = span_skip(record, TXT_STRING_LIMIT))
        json_array_append_new(strings, json_of_span(span_head(record, TXT_STRING_LIMIT)));
    json_object_set_new(result, "strings", strings);
    print_json(result);
    json_decref(result);
}

static void print_as_zone_file(const struct request *request, struct span record)
{
    say("; The key is in %s", request->path);
    say("%s. IN TXT (", request->name);
    for (; record.len > 0; record = span_skip(record, TXT_STRING_LIMIT))
        say("    \"%.*s\"", SPAN_ARG(span_head(record, TXT_STRING_LIMIT)));
    say(")");
}

static bool print_record(const struct request *request, bool as_json)
{
    const char *problem;
    struct dkim_key *key = key_file_read(request->path, DKIM_SHA256, &problem);
    if (key == NULL) {
        complain("%s: %s", request->path, problem);
        return false;
    }
    struct buf record = { 0 };
    dkim_record_write(key, &record);
    (as_json ? print_as_json : print_as_zone_file)(request, buf_peek(&record));
    buf_free(&record);
    dkim_key_free(&key);
    return true;
}

static int run(const struct arguments *arguments)
{
    struct request request = { .bits = USUAL_BITS };
    bool is_new = !option_given(arguments, "show"), as_json = option_given(arguments, "json");
    int status = read_options(&request, arguments);
    if (status != EXIT_SUCCESS)
        return status;
    bool done = find_name_and_path(&request, arguments) && (!is_new || make_key(&request)) &&
                print_record(&request, as_json);
    if (done && is_new && !as_json && request.folder != NULL)
        say("; Publish this first: the key signs from the relay's next reload or start.");
    free(request.name);
    free(request.path);
    free(request.folder);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command dkim_key_command = {
    .name = "dkim-key",
    .operands = "DOMAIN SELECTOR",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "make a DKIM key, and print its DNS record",
    .details = "The key goes to DOMAIN/SELECTOR.pem in dkim.keyFolder, and never replaces one.\n",
    .options = { OPTIONS({ "type", "rsa|ed25519", "the kind of key; rsa by default" },
                         { "bits", "N", "the size of an RSA key; 2048 by default" },
                         { "show", NULL, "print the record of a key that exists" },
                         { "file", "FILE", "the key's file, instead of one in dkim.keyFolder" },
                         CONFIG_OPTION, JSON_OPTION) },
    .run = run,
};
