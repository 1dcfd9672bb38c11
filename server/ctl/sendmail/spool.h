/* server/ctl/sendmail/spool.h - mail that waits for the relay, a file for each message.
 *
 * Like /tmp, the folder is sticky and open to all, so no program needs to be setuid. A file's owner
 * is its sender, and only the owner can read it. A user can move or link another's file into the
 * folder, so a file counts only if it has a mode that nothing else uses and holds its own name, and
 * it is emptied before it is removed. Its modification time is when it is next due.
 *
 * A file has a line for the last failure, a line of marks, a line with the envelope as JSON, and
 * then the message. The first two are rewritten in place, which needs no free space. */
#ifndef GODWIT_SERVER_CTL_SENDMAIL_SPOOL_H
#define GODWIT_SERVER_CTL_SENDMAIL_SPOOL_H

#include "server/ctl/sendmail/sendmail.h"

enum { SPOOL_ID_SIZE = 20, SPOOL_REASON_SIZE = 512 };

/* Returns a descriptor, or -1 with errno. On failure appends to why. */
int spool_open(const char *path, struct buf *why);
/* If it is missing and may be made. */
void spool_create(const char *path);

/* Both return once the mail is on disk, and on failure append to why. The first is for new mail,
 * which must fit in its owner's share; its path may be NULL. The second is for notices. */
bool spool_keep(const char *path, const struct mail *mail, const char *reason, struct buf *why);
bool spool_add(int spool, const struct mail *mail, const char *reason, struct buf *why);

struct spool_entry {
    char id[SPOOL_ID_SIZE]; /* They sort by arrival. */
    uid_t owner;
    int64_t size, due_ms;
};

/* These open no file. False, with errno, if the folder cannot be read. */
bool spool_walk(int spool, void (*take)(void *arg, const struct spool_entry *entry), void *arg);
void spool_sweep(int spool); /* Removes what killed programs left. */
/* Appends that owner's entries, oldest first, and no more than an honest owner can have. */
bool spool_list(int spool, uid_t owner, struct buf *entries);

struct spool_file {
    int spool;
    const char *id;
    FILE *stream;     /* At the start of the message. */
    struct mail mail; /* Without the letter. */
    int64_t arrival_ms, due_ms, message_size;
    char reason[SPOOL_REASON_SIZE];
};

enum spool_result { SPOOL_OPENED, SPOOL_GONE, SPOOL_UNSOUND };

/* Borrows the entry. To send, it takes the file's lock, and one that another holds counts as gone.
 * Close the file whatever the result. */
enum spool_result spool_file_open(struct spool_file *file, int spool,
                                  const struct spool_entry *entry, bool to_send);
/* Stores the marks, the reason and the due time, or removes the file if no recipient waits. Sets
 * errno on failure. */
bool spool_file_save(struct spool_file *file);
/* Makes an unsound file due in an hour, so that it is not complained of all the time. */
void spool_file_put_aside(struct spool_file *file);
void spool_file_close(struct spool_file *file);

#endif
