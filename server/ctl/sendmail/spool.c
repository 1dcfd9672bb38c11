#include "server/ctl/sendmail/spool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "proto/header.h"

#define DRAFT_PREFIX "draft."

enum {
    FOLDER_MODE = S_ISVTX | 0777,
    FILE_MODE = S_ISVTX | 0600,
    SHARE_MESSAGES = 10000,
    SHARE_BYTES = 1 << 30,
    RESERVE_BYTES = 1 << 30,
    LIST_LIMIT = 10 * SHARE_MESSAGES, /* Notices come on top of the share. */
    LINE_LIMIT = 16 << 20,
    DRAFT_SECONDS = 3600,
};

int spool_open(const char *path, struct buf *why)
{
    struct stat status;
    int spool = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (spool < 0 || fstat(spool, &status) != 0) {
        buf_printf(why, "cannot open the spool %s: %s%s", path, strerror(errno),
                   errno == ENOENT ? "; the service godwit-spool makes it" : "");
    } else if ((status.st_uid != 0 && status.st_uid != geteuid()) ||
               ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0 && (status.st_mode & S_ISVTX) == 0)) {
        buf_printf(why,
                   "others could remove mail from the spool %s: give it to root, with mode 1777",
                   path);
        errno = EPERM;
    } else {
        return spool;
    }
    if (spool >= 0)
        close(spool);
    return -1;
}

void spool_create(const char *path)
{
    mode_t mask = umask(0);
    mkdir(path, FOLDER_MODE);
    umask(mask);
}

static bool is_id(const char *name)
{
    return strlen(name) == SPOOL_ID_SIZE - 1 && name[strspn(name, "0123456789ABCDEF")] == '\0';
}

static int64_t due_ms_of(const struct stat *status)
{
    /* An owner can set any time, and the clock may have been wrong. No pause is this long. */
    time_t due = status->st_mtime;
    return due < 0 || due > (wall_ms() + DAY_MS) / SECOND_MS ? 0 : due * SECOND_MS;
}

typedef void visit_fn(void *arg, const char *name, const struct stat *status);

static bool visit_files(int spool, visit_fn *visit, void *arg)
{
    int fd = openat(spool, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    DIR *folder = must_allocate(fdopendir(fd));
    for (const struct dirent *each; errno = 0, (each = readdir(folder)) != NULL;) {
        struct stat status;
        if (fstatat(spool, each->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(status.st_mode))
            visit(arg, each->d_name, &status);
    }
    int error = errno;
    closedir(folder);
    errno = error;
    return error == 0;
}

struct walk {
    void (*take)(void *arg, const struct spool_entry *entry);
    void *arg;
};

static void take_if_mail(void *arg, const char *name, const struct stat *status)
{
    const struct walk *walk = arg;
    struct spool_entry entry = { .owner = status->st_uid,
                                 .size = status->st_size,
                                 .due_ms = due_ms_of(status) };
    if (is_id(name) && status->st_size > 0 && span_copy(entry.id, sizeof entry.id, span_of(name)))
        walk->take(walk->arg, &entry);
}

bool spool_walk(int spool, void (*take)(void *arg, const struct spool_entry *entry), void *arg)
{
    return visit_files(spool, take_if_mail, &(struct walk){ take, arg });
}

/* If a draft's writer was only slow, its rename fails, and so it reports a failure. */
static void remove_if_left_over(void *arg, const char *name, const struct stat *status)
{
    bool is_draft = span_starts(span_of(name), DRAFT_PREFIX);
    if (is_draft ? status->st_mtime < wall_ms() / SECOND_MS - DRAFT_SECONDS
                 : is_id(name) && status->st_size == 0)
        unlinkat(*(int *)arg, name, 0);
}

void spool_sweep(int spool)
{
    visit_files(spool, remove_if_left_over, &spool);
}

struct share {
    uid_t owner;
    int64_t messages, bytes;
    struct buf *entries; /* Or NULL. */
};

static void add_to_share(void *arg, const struct spool_entry *entry)
{
    struct share *share = arg;
    if (entry->owner != share->owner || share->messages == LIST_LIMIT)
        return;
    share->messages++;
    share->bytes += entry->size < SHARE_BYTES ? entry->size : SHARE_BYTES;
    if (share->entries != NULL)
        buf_append(share->entries, (struct span){ (const char *)entry, sizeof *entry });
}

static int compare_entries(const void *left, const void *right)
{
    return strcmp(((const struct spool_entry *)left)->id, ((const struct spool_entry *)right)->id);
}

bool spool_list(int spool, uid_t owner, struct buf *entries)
{
    struct share share = { .owner = owner, .entries = entries };
    bool is_read = spool_walk(spool, add_to_share, &share);
    if (share.messages > 0)
        qsort(entries->data, (size_t)share.messages, sizeof(struct spool_entry), compare_entries);
    return is_read;
}

/* A program that sends in a loop must leave room for other users, and for the relay's queue. */
static bool has_room(int spool, size_t size, struct buf *why)
{
    struct share share = { .owner = geteuid(), .bytes = (int64_t)size };
    spool_walk(spool, add_to_share, &share);
    if (share.messages >= SHARE_MESSAGES || share.bytes > SHARE_BYTES) {
        buf_printf(why, "an account may have only %d messages and %d GB in the spool",
                   SHARE_MESSAGES, SHARE_BYTES >> 30);
        return false;
    }
    struct statvfs disk;
    if (share.owner == 0 || fstatvfs(spool, &disk) != 0)
        return true;
    uint64_t tenth = (uint64_t)disk.f_blocks * disk.f_frsize / 10;
    if (tenth == 0 || (uint64_t)disk.f_bavail * disk.f_frsize >=
                          size + (tenth < RESERVE_BYTES ? tenth : RESERVE_BYTES))
        return true;
    buf_append_text(why, "the spool's disk is nearly full");
    return false;
}

static void append_state(struct buf *out, const char *reason, const struct buf *marks)
{
    buf_printf(out, "%-*.*s\n", SPOOL_REASON_SIZE - 1, SPOOL_REASON_SIZE - 1, reason);
    for (size_t at = out->start; at + 1 < out->end; at++)
        if (out->data[at] == '\n')
            out->data[at] = ' ';
    buf_append(out, buf_peek(marks));
    buf_append_byte(out, '\n');
}

static bool write_piece(void *stream, struct span piece)
{
    return piece.len == 0 || fwrite(piece.ptr, piece.len, 1, stream) == 1;
}

static bool write_mail(FILE *stream, const struct mail *mail, const char *id, const char *reason)
{
    struct buf head = { 0 };
    json_t *envelope = json_copy(mail->envelope);
    json_set_text(envelope, "id", id);
    json_set_int(envelope, "arrival", wall_ms());
    append_state(&head, reason, &mail->marks);
    json_write(envelope, &head);
    json_decref(envelope);
    buf_append_byte(&head, '\n');
    buf_append(&head, buf_peek(&mail->letter.header));
    /* The relay would date the message by its own arrival, which may be days later. */
    if (header_count(buf_peek(&mail->letter.header), "Date") == 0) {
        char date[HEADER_DATE_SIZE];
        header_format_date(date, wall_ms());
        buf_printf(&head, "Date: %s\r\n", date);
    }
    buf_append_text(&head, "\r\n");
    bool written = write_piece(stream, buf_peek(&head)) &&
                   letter_pass_body(&mail->letter, write_piece, stream) && fflush(stream) == 0;
    buf_free(&head);
    return written && fchmod(fileno(stream), FILE_MODE) == 0 && fsync(fileno(stream)) == 0;
}

/* The draft's name says nothing of the id, so nobody can take that first. */
bool spool_add(int spool, const struct mail *mail, const char *reason, struct buf *why)
{
    uint32_t chance[3];
    char id[SPOOL_ID_SIZE], draft[32];
    random_bytes(chance, sizeof chance);
    snprintf(id, sizeof id, "%011" PRIX64 "%08" PRIX32, (uint64_t)wall_ms() & 0xfffffffffffU,
             chance[0]);
    snprintf(draft, sizeof draft, DRAFT_PREFIX "%08" PRIx32 "%08" PRIx32, chance[1], chance[2]);
    int fd = openat(spool, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    FILE *stream = fd >= 0 ? must_allocate(fdopen(fd, "w")) : NULL;
    bool is_named = stream != NULL && write_mail(stream, mail, id, reason) &&
                    renameat(spool, draft, spool, id) == 0;
    bool is_kept = is_named && fsync(spool) == 0;
    if (!is_kept) {
        buf_printf(why, "cannot write to the spool: %s", strerror(errno));
        unlinkat(spool, is_named ? id : draft, 0);
    }
    if (stream != NULL)
        fclose(stream);
    return is_kept;
}

bool spool_keep(const char *path, const struct mail *mail, const char *reason, struct buf *why)
{
    int spool = path != NULL ? spool_open(path, why) : -1;
    if (spool < 0)
        return false;
    bool is_kept = has_room(spool, mail->letter.size, why) && spool_add(spool, mail, reason, why);
    close(spool);
    return is_kept;
}

static bool read_line(FILE *stream, struct buf *line)
{
    int byte;
    while ((byte = getc_unlocked(stream)) != EOF && byte != '\n' && buf_len(line) < LINE_LIMIT)
        buf_append_byte(line, (char)byte);
    return byte == '\n';
}

static bool read_head(struct spool_file *file)
{
    struct buf reason = { 0 }, envelope = { 0 };
    if (read_line(file->stream, &reason) && buf_len(&reason) == SPOOL_REASON_SIZE - 1 &&
        read_line(file->stream, &file->mail.marks) && read_line(file->stream, &envelope))
        file->mail.envelope = json_read(buf_peek(&envelope), NULL);
    span_copy(file->reason, sizeof file->reason, span_trim(buf_peek(&reason)));
    buf_free(&reason);
    buf_free(&envelope);
    file->arrival_ms = json_get_int(file->mail.envelope, "arrival");
    return strcmp(text_in(file->mail.envelope, "id"), file->id) == 0 && file->arrival_ms >= 0 &&
           mail_is_sound(&file->mail);
}

enum spool_result spool_file_open(struct spool_file *file, int spool,
                                  const struct spool_entry *entry, bool to_send)
{
    *file = (struct spool_file){ .spool = spool, .id = entry->id, .mail.owner = entry->owner };
    int fd = openat(spool, entry->id,
                    (to_send ? O_RDWR : O_RDONLY) | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? SPOOL_GONE : SPOOL_UNSOUND;
    file->stream = must_allocate(fdopen(fd, "r"));
    struct stat status;
    if ((to_send && flock(fd, LOCK_EX | LOCK_NB) != 0) || fstat(fd, &status) != 0 ||
        status.st_size == 0 || status.st_nlink == 0 || status.st_uid != entry->owner)
        return SPOOL_GONE;
    if (status.st_mode != (S_IFREG | FILE_MODE) || !read_head(file))
        return SPOOL_UNSOUND;
    file->due_ms = due_ms_of(&status);
    file->message_size = status.st_size - ftell(file->stream);
    return SPOOL_OPENED;
}

bool spool_file_save(struct spool_file *file)
{
    int fd = fileno(file->stream);
    if (!span_has_any(buf_peek(&file->mail.marks), (char[]){ MARK_WAITING, '\0' }))
        return ftruncate(fd, 0) == 0 && fsync(fd) == 0 &&
               (unlinkat(file->spool, file->id, 0) == 0 || errno == ENOENT);
    struct buf state = { 0 };
    append_state(&state, file->reason, &file->mail.marks);
    const struct timespec due = { .tv_sec = (time_t)(file->due_ms / SECOND_MS) };
    bool saved = pwrite(fd, state.data, buf_len(&state), 0) == (ssize_t)buf_len(&state) &&
                 futimens(fd, (struct timespec[]){ due, due }) == 0 && fsync(fd) == 0;
    buf_free(&state);
    return saved;
}

void spool_file_put_aside(struct spool_file *file)
{
    const struct timespec due = { .tv_sec = (time_t)((wall_ms() + HOUR_MS) / SECOND_MS) };
    if (file->stream != NULL)
        futimens(fileno(file->stream), (struct timespec[]){ due, due });
}

void spool_file_close(struct spool_file *file)
{
    if (file->stream != NULL)
        fclose(file->stream);
    mail_free(&file->mail);
}
