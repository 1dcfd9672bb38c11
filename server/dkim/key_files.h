/* server/dkim/key_files.h - keys on disk: one file, or a folder of DOMAIN/SELECTOR.pem. Listing the
 * folder, reading a domain's files and parsing them are separate steps, as the relay takes each in
 * another process. All that touches the disk blocks. */
#ifndef GODWIT_SERVER_DKIM_KEY_FILES_H
#define GODWIT_SERVER_DKIM_KEY_FILES_H

#include "base/index.h"
#include "proto/dkim.h"

/* The domains that have a folder. Zeroed, it has none. */
struct key_listing {
    const char *path;
    struct index domains;
};

struct listed_domain {
    struct index_entry entry;
    char *folders; /* Each spelling of its name that is on disk, with '/' after it. */
    char name[];   /* In lower case and as A-labels. */
};

/* Borrows path. False, with errno set, if it cannot be listed. Warns of what it ignores. */
bool key_listing_read(struct key_listing *listing, const char *path);
void key_listing_free(struct key_listing *listing);
/* The domain or else its nearest parent, or NULL. */
const struct listed_domain *key_listing_find(const struct key_listing *listing, struct span domain);

/* Both append the text of the files, or why it cannot be had, for domain_keys_unpack(). */
void key_files_pack_domain(const struct key_listing *listing, const struct listed_domain *domain,
                           enum dkim_hash hash, struct buf *out);
void key_files_pack_one(const char *path, const char *domain, const char *selector,
                        enum dkim_hash hash, struct buf *out);

struct domain_keys {
    struct index_entry entry;
    char *domain;  /* In lower case and as A-labels. */
    char *problem; /* Why this domain cannot sign, or NULL. */
    size_t count;
    struct {
        char *selector;
        struct dkim_key *key;
    } items[MOST_KEYS_OF_A_SOURCE];
};

struct domain_keys *domain_keys_unpack(struct span packed); /* NULL if it was cut short. */
void domain_keys_free(struct domain_keys *keys);            /* keys may be NULL. */
void domain_keys_warn(const struct domain_keys *keys);      /* Of what is wrong in its folder. */

/* All steps at once, for tools. */

/* Zeroed, it has no keys. */
struct key_folder {
    struct index domains;
};

/* The caller owns the result, which can sign with that hash. On NULL, *problem is static text. */
struct dkim_key *key_file_read(const char *path, enum dkim_hash hash, const char **problem);

/* False, with errno set, if the folder cannot be listed. Logs the problems of single domains. */
bool key_folder_read(struct key_folder *folder, const char *path, enum dkim_hash hash);
void key_folder_free(struct key_folder *folder);
/* Those of the domain or else of its nearest parent, or NULL. */
const struct domain_keys *key_folder_find(const struct key_folder *folder, struct span domain);

#endif
