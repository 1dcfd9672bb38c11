#include "server/master/key_store.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text_file.h"
#include "proto/address.h"
#include "server/dkim/key_files.h"
#include "server/ipc/sign_frames.h"

enum { READER_TIMEOUT_S = 10 };

struct key_store {
    enum dkim_hash hash;
    struct key_listing listing;
    /* The packed key of core/dkim in a nameless file, or -1. The master never reads it. A signer
     * that starts later gets the key that was checked, whatever has become of its file. */
    int relay_key;
};

/* As fork(), but it gives the parent a pipe from the child's standard output. The child keeps no
 * other descriptor but `input`, which may be -1, as its standard input. */
static pid_t fork_reader(int input, int *output)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    pid_t pid = fork();
    if (pid == 0) {
        if ((input >= 0 && dup2(input, STDIN_FILENO) < 0) || dup2(ends[1], STDOUT_FILENO) < 0)
            _exit(EXIT_FAILURE);
        closefrom(STDERR_FILENO + 1);
        signal(SIGALRM, SIG_DFL);
        alarm(READER_TIMEOUT_S);
        return 0;
    }
    int failure = errno;
    close(ends[1]);
    if (pid < 0)
        close(ends[0]);
    *output = pid < 0 ? -1 : ends[0];
    errno = failure;
    return pid;
}

/* Prints a line break if the key is good, and otherwise what is wrong. */
static _Noreturn void copy_relay_key(const struct dkim_config *dkim, enum dkim_hash hash)
{
    struct buf domain = { 0 }, packed = { 0 };
    if (dkim->domain != NULL)
        address_store_domain(span_of(dkim->domain), &domain);
    key_files_pack_one(dkim->path, buf_text(&domain), dkim->selector, hash, &packed);
    const char *problem = domain_keys_unpack(buf_peek(&packed))->problem;
    if (problem == NULL && !write_all(STDIN_FILENO, buf_peek(&packed)))
        problem = xasprintf("%s: %s", dkim->path, strerror(errno));
    write_all(STDOUT_FILENO, span_of(problem != NULL ? problem : "\n"));
    _exit(EXIT_SUCCESS);
}

static void check_relay_key(struct key_store *store, const struct dkim_config *dkim,
                            struct buf *errors)
{
    static const char prefix[] = "plugins.\"core/dkim\".path: cannot use";
    int output = -1;
    store->relay_key = memfd_create("dkim", MFD_CLOEXEC);
    pid_t pid = store->relay_key >= 0 ? fork_reader(store->relay_key, &output) : -1;
    if (pid == 0)
        copy_relay_key(dkim, store->hash);
    if (pid < 0) {
        buf_printf(errors, "%s %s: %s\n", prefix, dkim->path, strerror(errno));
        return;
    }
    char verdict[4096];
    ssize_t got = TEMP_FAILURE_RETRY(read(output, verdict, sizeof verdict));
    close(output);
    waitpid(pid, NULL, 0);
    if (got <= 0)
        buf_printf(errors, "%s %s: it was not read in time\n", prefix, dkim->path);
    else if (verdict[0] != '\n')
        buf_printf(errors, "%s %.*s\n", prefix, (int)got, verdict);
}

struct key_store *key_store_new(const struct config *config, struct buf *errors)
{
    const struct dkim_config *dkim = &config->dkim;
    bool is_sha1 = span_is(span_of(config->dkim_hash_algorithm), "sha1");
    struct key_store *store = xmalloc(sizeof *store);
    *store = (struct key_store){ .hash = is_sha1 ? DKIM_SHA1 : DKIM_SHA256, .relay_key = -1 };
    size_t before = buf_len(errors);
    if (dkim->enabled && dkim->plugin)
        check_relay_key(store, dkim, errors);
    if (dkim->enabled && dkim->key_folder != NULL &&
        !key_listing_read(&store->listing, dkim->key_folder))
        buf_printf(errors, "dkim.keyFolder: cannot list %s: %s\n", dkim->key_folder,
                   strerror(errno));
    if (buf_len(errors) > before)
        key_store_free(&store);
    return store;
}

void key_store_free(struct key_store **handle)
{
    struct key_store *store = *handle;
    if (store == NULL)
        return;
    *handle = NULL;
    if (store->relay_key >= 0)
        close(store->relay_key);
    key_listing_free(&store->listing);
    free(store);
}

bool key_store_has_keys(const struct key_store *store)
{
    return store->relay_key >= 0 || index_any(&store->listing.domains) != NULL;
}

/* Without a domain, it prints the key of core/dkim. */
static _Noreturn void print_keys(const struct key_store *store, const struct listed_domain *domain)
{
    if (domain != NULL) {
        struct buf packed = { 0 };
        key_files_pack_domain(&store->listing, domain, store->hash, &packed);
        write_all(STDOUT_FILENO, buf_peek(&packed));
    } else {
        for (off_t offset = 0;
             sendfile(STDOUT_FILENO, STDIN_FILENO, &offset, DKIM_PEM_LIMIT) > 0;) {
        }
    }
    _exit(EXIT_SUCCESS);
}

/* The master reaps the reader as it does any stray. */
static bool attach_reader(const struct key_store *store, const struct listed_domain *domain,
                          struct channel *signer)
{
    int output = -1;
    pid_t pid = fork_reader(domain == NULL ? store->relay_key : -1, &output);
    if (pid == 0)
        print_keys(store, domain);
    if (pid < 0) {
        log_warn("cannot start a process to read DKIM keys: %s", strerror(errno));
        return false;
    }
    fcntl(output, F_SETFL, O_NONBLOCK);
    channel_attach_fd(signer, output);
    return true;
}

bool key_store_answer(const struct key_store *store, struct channel *signer, struct wire *payload)
{
    struct keys_found found = { 0 };
    if (!sign_read_keys_wanted(payload, &found.wanted))
        return false;
    const struct listed_domain *domain = key_listing_find(&store->listing, span_of(found.wanted));
    found.domain = domain != NULL ? domain->name : "";
    if (strcmp(found.domain, found.wanted) == 0 && (domain != NULL || store->relay_key >= 0))
        found.has_pipe = attach_reader(store, domain, signer);
    sign_send_keys_found(signer, &found);
    return true;
}
