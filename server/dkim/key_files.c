#include "server/dkim/key_files.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text_file.h"
#include "proto/address.h"

static const char extension[] = ".pem";

struct dkim_key *key_file_read(const char *path, enum dkim_hash hash, const char **problem)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode)) {
        *problem = "it is a pipe"; /* Opening it could wait for ever. */
        return NULL;
    }
    struct buf text = { 0 };
    buf_reserve(&text, DKIM_PEM_LIMIT); /* Growing would leave a copy of the key in freed memory. */
    *problem = text_file_read(path, 1, &text);
    struct dkim_key *key = *problem == NULL ? dkim_key_parse(buf_peek(&text), problem) : NULL;
    explicit_bzero(text.data, text.end);
    buf_free(&text);
    if (key != NULL && key->is_ed25519 && hash != DKIM_SHA256) {
        *problem = "an Ed25519 key needs dkim.hashAlgo = \"sha256\"";
        dkim_key_free(&key);
    }
    return key;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int is_key_file(const struct dirent *entry)
{
    return is_visible(entry) && span_is(span_of(strrchr(entry->d_name, '.')), extension);
}

static void free_listing(struct dirent **entries, int count)
{
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
}

static void add_key(struct domain_keys *keys, const char *folder, const char *file,
                    enum dkim_hash hash)
{
    struct span selector = { file, strlen(file) - strlen(extension) };
    char *path = xasprintf("%s/%s", folder, file);
    const char *problem = "its name is no selector";
    struct dkim_key *key = dkim_is_name(selector) ? key_file_read(path, hash, &problem) : NULL;
    if (dkim_selector_warning(selector) != NULL)
        log_warn("dkim.keyFolder: %s: %s", path, dkim_selector_warning(selector));
    if (key != NULL) {
        keys->items[keys->count].selector = span_dup(selector);
        keys->items[keys->count++].key = key;
    } else {
        keys->problem = xasprintf("%s/%s: %s", keys->domain, file, problem);
    }
    free(path);
}

static void read_domain(struct domain_keys *keys, const char *path, enum dkim_hash hash)
{
    struct dirent **files = NULL;
    int count = scandir(path, &files, is_key_file, alphasort);
    if (count < 0) {
        keys->problem = xasprintf("%s: %s", keys->domain, strerror(errno));
    } else if (count == 0 || keys->count + (size_t)count > MOST_KEYS_OF_A_SOURCE) {
        keys->problem = xasprintf("%s: expected 1 to %d files named SELECTOR.pem", keys->domain,
                                  MOST_KEYS_OF_A_SOURCE);
    }
    for (int i = 0; i < count && keys->problem == NULL; i++)
        add_key(keys, path, files[i]->d_name, hash);
    free_listing(files, count);
}

/* Two folders may spell one domain. */
static struct domain_keys *entry_for(struct key_folder *folder, struct span domain)
{
    struct domain_keys *keys = index_find(&folder->domains, domain);
    if (keys == NULL) {
        keys = xcalloc(1, sizeof *keys);
        keys->domain = span_dup(domain);
        index_add(&folder->domains, &keys->entry, span_of(keys->domain), keys);
    }
    return keys;
}

static void read_entry(struct key_folder *folder, const char *parent, const char *name,
                       enum dkim_hash hash)
{
    char *path = xasprintf("%s/%s", parent, name);
    struct buf domain = { 0 };
    struct stat status;
    if ((stat(path, &status) == 0 && !S_ISDIR(status.st_mode)) ||
        !address_store_domain(span_of(name), &domain) || !dkim_is_name(buf_peek(&domain))) {
        log_warn("dkim.keyFolder: %s is ignored, as it is not a folder named for a domain", path);
    } else {
        struct domain_keys *keys = entry_for(folder, buf_peek(&domain));
        if (keys->problem == NULL)
            read_domain(keys, path, hash);
        if (keys->problem != NULL)
            log_warn("dkim.keyFolder: %s; mail from that domain is deferred", keys->problem);
    }
    buf_free(&domain);
    free(path);
}

bool key_folder_read(struct key_folder *folder, const char *path, enum dkim_hash hash)
{
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_visible, alphasort);
    if (count < 0)
        return false;
    for (int i = 0; i < count; i++)
        read_entry(folder, path, entries[i]->d_name, hash);
    free_listing(entries, count);
    return true;
}

void key_folder_free(struct key_folder *folder)
{
    for (struct domain_keys *keys; (keys = index_any(&folder->domains)) != NULL;) {
        index_remove(&folder->domains, &keys->entry);
        for (size_t i = 0; i < keys->count; i++) {
            free(keys->items[i].selector);
            dkim_key_free(&keys->items[i].key);
        }
        free(keys->problem);
        free(keys->domain);
        free(keys);
    }
}

const struct domain_keys *key_folder_find(const struct key_folder *folder, struct span domain)
{
    const struct domain_keys *keys = NULL;
    while (domain.len > 0 && (keys = index_find(&folder->domains, domain)) == NULL)
        span_cut(&domain, '.');
    return keys;
}
