#include "server/dkim/key_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text_file.h"
#include "base/wire.h"
#include "proto/address.h"

static const char extension[] = ".pem";

static void *find_nearest(const struct index *domains, struct span domain)
{
    void *found = NULL;
    while (domain.len > 0 && (found = index_find(domains, domain)) == NULL)
        span_cut(&domain, '.');
    return found;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* What cannot be examined counts, so that its mail is deferred and does not leave unsigned. */
static bool may_be_folder(DIR *parent, const struct dirent *entry)
{
    struct stat status;
    return entry->d_type == DT_DIR || fstatat(dirfd(parent), entry->d_name, &status, 0) != 0 ||
           S_ISDIR(status.st_mode);
}

static void list_domain(struct key_listing *listing, struct span name, const char *folder)
{
    struct listed_domain *domain = index_find(&listing->domains, name);
    if (domain == NULL) {
        domain = xcalloc(1, sizeof *domain + name.len + 1);
        span_copy(domain->name, name.len + 1, name);
        index_add(&listing->domains, &domain->entry, span_of(domain->name), domain);
    }
    char *earlier = domain->folders;
    domain->folders = xasprintf("%s%s/", earlier != NULL ? earlier : "", folder);
    free(earlier);
}

bool key_listing_read(struct key_listing *listing, const char *path)
{
    DIR *parent = opendir(path);
    if (parent == NULL)
        return false;
    listing->path = path;
    struct buf domain = { 0 };
    for (const struct dirent *entry; errno = 0, (entry = readdir(parent)) != NULL;) {
        if (!is_visible(entry))
            continue;
        buf_clear(&domain);
        if (may_be_folder(parent, entry) && address_store_domain(span_of(entry->d_name), &domain) &&
            dkim_is_name(buf_peek(&domain)))
            list_domain(listing, buf_peek(&domain), entry->d_name);
        else
            log_warn("dkim.keyFolder: %s/%s is ignored, as it is not a folder named for a domain",
                     path, entry->d_name);
    }
    int failure = errno;
    buf_free(&domain);
    closedir(parent);
    errno = failure;
    return failure == 0;
}

static void unlist(struct key_listing *listing, struct listed_domain *domain)
{
    index_remove(&listing->domains, &domain->entry);
    free(domain->folders);
    free(domain);
}

void key_listing_free(struct key_listing *listing)
{
    for (struct listed_domain *domain; (domain = index_any(&listing->domains)) != NULL;)
        unlist(listing, domain);
}

const struct listed_domain *key_listing_find(const struct key_listing *listing, struct span domain)
{
    return find_nearest(&listing->domains, domain);
}

/* Returns NULL, or the problem as static text. */
static const char *read_text(const char *path, struct buf *text)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return "it is a pipe"; /* Opening it could wait for ever. */
    const char *problem = text_file_read(path, 1, text);
    return problem == NULL && buf_len(text) > DKIM_PEM_LIMIT ? "not a private key in PEM form"
                                                             : problem;
}

static struct dkim_key *parse(struct span text, enum dkim_hash hash, const char **problem)
{
    struct dkim_key *key = dkim_key_parse(text, problem);
    if (key != NULL && key->is_ed25519 && hash != DKIM_SHA256) {
        *problem = "an Ed25519 key needs dkim.hashAlgo = \"sha256\"";
        dkim_key_free(&key);
    }
    return key;
}

/* The packed form is the hash and the domain, then a 1 and four values for each file, and a 0. */
static void pack_file(const char *place, struct span selector, const char *problem,
                      struct span text, struct buf *out)
{
    wire_put_int(out, 1);
    wire_put_text(out, place);
    wire_put_span(out, selector);
    wire_put_text(out, problem);
    wire_put_span(out, problem == NULL ? text : SPAN(""));
}

static void read_and_pack(const char *path, const char *place, struct span selector,
                          struct buf *out)
{
    struct buf text = { 0 };
    const char *problem =
        dkim_is_name(selector) ? read_text(path, &text) : "its name is no selector";
    pack_file(place, selector, problem, buf_peek(&text), out);
    buf_free(&text);
}

static int is_key_file(const struct dirent *entry)
{
    return is_visible(entry) && span_is(span_of(strrchr(entry->d_name, '.')), extension);
}

/* Returns how many files the folder has. */
static int pack_folder(const char *folder, const char *domain, int room, struct buf *out)
{
    _Static_assert(MOST_KEYS_OF_A_SOURCE == 8, "The text below names the number.");
    struct dirent **files = NULL;
    int count = scandir(folder, &files, is_key_file, alphasort);
    if (count <= 0 || count > room)
        pack_file(domain, SPAN(""),
                  count < 0 ? strerror(errno) : "expected 1 to 8 files named SELECTOR.pem",
                  SPAN(""), out);
    for (int i = 0; i < count && count <= room; i++) {
        const char *file = files[i]->d_name;
        char *path = xasprintf("%s/%s", folder, file);
        char *place = xasprintf("%s/%s", domain, file);
        read_and_pack(path, place, (struct span){ file, strlen(file) - strlen(extension) }, out);
        free(place);
        free(path);
    }
    for (int i = 0; i < count; i++)
        free(files[i]);
    free(files);
    return count > 0 ? count : 0;
}

void key_files_pack_domain(const struct key_listing *listing, const struct listed_domain *domain,
                           enum dkim_hash hash, struct buf *out)
{
    wire_put_int(out, hash);
    wire_put_text(out, domain->name);
    int room = MOST_KEYS_OF_A_SOURCE;
    for (struct span folders = span_of(domain->folders); folders.len > 0;) {
        struct span name = span_cut(&folders, '/');
        char *folder = xasprintf("%s/%.*s", listing->path, SPAN_ARG(name));
        room -= pack_folder(folder, domain->name, room, out);
        free(folder);
    }
    wire_put_int(out, 0);
}

void key_files_pack_one(const char *path, const char *domain, const char *selector,
                        enum dkim_hash hash, struct buf *out)
{
    wire_put_int(out, hash);
    wire_put_text(out, domain);
    read_and_pack(path, path, span_of(selector), out);
    wire_put_int(out, 0);
}

static void unpack_file(struct wire *in, enum dkim_hash hash, struct domain_keys *keys)
{
    const char *place = wire_text(in);
    struct span selector = wire_span(in);
    const char *problem = wire_text(in);
    struct span text = wire_span(in);
    if (in->bad || keys->problem != NULL || keys->count == MOST_KEYS_OF_A_SOURCE)
        return;
    struct dkim_key *key = problem[0] == '\0' ? parse(text, hash, &problem) : NULL;
    if (key != NULL) {
        keys->items[keys->count].selector = span_dup(selector);
        keys->items[keys->count++].key = key;
    } else {
        keys->problem = xasprintf("%s: %s", place, problem);
    }
}

struct domain_keys *domain_keys_unpack(struct span packed)
{
    struct wire in = { .rest = packed };
    struct domain_keys *keys = xcalloc(1, sizeof *keys);
    enum dkim_hash hash = (enum dkim_hash)wire_int_below(&in, DKIM_SHA1 + 1);
    keys->domain = xstrdup(wire_text(&in));
    while (wire_int(&in) != 0)
        unpack_file(&in, hash, keys);
    if (wire_finished(&in))
        return keys;
    domain_keys_free(keys);
    return NULL;
}

void domain_keys_free(struct domain_keys *keys)
{
    if (keys == NULL)
        return;
    for (size_t i = 0; i < keys->count; i++) {
        free(keys->items[i].selector);
        dkim_key_free(&keys->items[i].key);
    }
    free(keys->problem);
    free(keys->domain);
    free(keys);
}

void domain_keys_warn(const struct domain_keys *keys)
{
    for (size_t i = 0; i < keys->count; i++) {
        const char *selector = keys->items[i].selector;
        const char *warning = dkim_selector_warning(span_of(selector));
        if (warning != NULL)
            log_warn("dkim.keyFolder: %s/%s.pem: %s", keys->domain, selector, warning);
    }
    if (keys->problem != NULL)
        log_warn("dkim.keyFolder: %s; mail from that domain is deferred", keys->problem);
}

struct dkim_key *key_file_read(const char *path, enum dkim_hash hash, const char **problem)
{
    struct buf text = { 0 };
    *problem = read_text(path, &text);
    struct dkim_key *key = *problem == NULL ? parse(buf_peek(&text), hash, problem) : NULL;
    buf_free(&text);
    return key;
}

bool key_folder_read(struct key_folder *folder, const char *path, enum dkim_hash hash)
{
    struct key_listing listing = { 0 };
    bool listed = key_listing_read(&listing, path);
    for (struct listed_domain *domain; (domain = index_any(&listing.domains)) != NULL;) {
        struct buf packed = { 0 };
        key_files_pack_domain(&listing, domain, hash, &packed);
        struct domain_keys *keys = domain_keys_unpack(buf_peek(&packed));
        buf_free(&packed);
        domain_keys_warn(keys);
        index_add(&folder->domains, &keys->entry, span_of(keys->domain), keys);
        unlist(&listing, domain);
    }
    return listed;
}

void key_folder_free(struct key_folder *folder)
{
    for (struct domain_keys *keys; (keys = index_any(&folder->domains)) != NULL;) {
        index_remove(&folder->domains, &keys->entry);
        domain_keys_free(keys);
    }
}

const struct domain_keys *key_folder_find(const struct key_folder *folder, struct span domain)
{
    return find_nearest(&folder->domains, domain);
}
