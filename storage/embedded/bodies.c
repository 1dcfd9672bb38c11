/* storage/embedded/bodies.c - bodies longer than one chunk, as files in the folder `bodies`.
 * SQLite would write each byte twice and read it back to delete it. A file is only made or removed
 * under a durable marker, and is flushed before the transaction that names it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hex.h"
#include "storage/embedded/embedded.h"

#define FOLDER "bodies"

struct body_file {
    int fd; /* -1 if there is no such file, or after a failure. */
    int64_t size;
    char name[NAME_MAX + 1];
};

static void fail(struct embedded *db, const char *name)
{
    store_fail(&db->store, "%s/" FOLDER "/%s: %s", db->store.settings.path, name, strerror(errno));
}

/* If the name cannot even be looked up, it is the folder that is at fault. */
static void fail_on_file(struct embedded *db, const char *name)
{
    int error = errno;
    struct stat status;
    bool exists = fstatat(db->bodies, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    store_fail_by(&db->store, error_blames_item(FROM_FILE, exists ? error : 0),
                  "%s/" FOLDER "/%s: %s", db->store.settings.path, name, strerror(error));
}

bool bodies_open(struct embedded *db)
{
    int queue = open(db->store.settings.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (queue >= 0 && db->store.settings.writer && mkdirat(queue, FOLDER, 0700) == 0)
        fsync(queue);
    db->bodies = queue >= 0 ? openat(queue, FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (db->bodies < 0)
        fail(db, "");
    if (queue >= 0)
        close(queue);
    return db->bodies >= 0;
}

static struct body_file name_body(const char *id)
{
    struct body_file file = { .fd = -1 };
    size_t len = 0;
    for (; *id != '\0' && len + 3 < sizeof file.name; id++) {
        bool plain = (*id >= '0' && *id <= '9') || (*id >= 'a' && *id <= 'z');
        if (plain)
            file.name[len++] = *id;
        else
            len += (size_t)snprintf(file.name + len, 4, "%%%02X", (unsigned char)*id);
    }
    return file;
}

char *body_name(const char *id)
{
    struct body_file file = name_body(id);
    return xstrdup(file.name);
}

static struct body_file open_body(struct embedded *db, const char *id, int flags)
{
    struct body_file file = name_body(id);
    if (!sql_ok(db))
        return file;
    file.fd = openat(db->bodies, file.name, flags | O_CLOEXEC, 0600);
    if (file.fd >= 0)
        file.size = lseek(file.fd, 0, SEEK_END);
    else if (errno != ENOENT)
        fail_on_file(db, file.name);
    return file;
}

static bool write_all(int fd, struct span bytes, int64_t offset)
{
    while (bytes.len > 0) {
        ssize_t written = pwrite(fd, bytes.ptr, bytes.len, offset);
        if (written < 0)
            return false;
        bytes = span_skip(bytes, (size_t)written);
        offset += written;
    }
    return true;
}

/* Linux reports a failed write-back to one flush only, so a second try would seem to succeed. */
static enum store_result flush_body(struct embedded *db, const struct body_file *file)
{
    db->bodies_changed = true;
    if (fdatasync(file->fd) == 0)
        return STORE_DONE;
    fail(db, file->name);
    unlinkat(db->bodies, file->name, 0);
    return STORE_LOST;
}

enum store_result body_write(struct embedded *db, const struct store_upload *upload, bool is_last)
{
    int64_t offset = upload->chunk_number * STORE_CHUNK_SIZE;
    struct body_file file = open_body(db, upload->id, O_WRONLY | (offset == 0 ? O_CREAT : 0));
    if (file.fd < 0)
        return STORE_LOST;
    enum store_result result = STORE_DONE;
    if (file.size < offset) {
        result = STORE_LOST;
    } else if (!write_all(file.fd, upload->chunk, offset)) {
        result = STORE_FULL;
        if (errno != ENOSPC && errno != EDQUOT)
            fail(db, file.name);
    } else if (is_last || (upload->chunk_number + 1) % STORE_PURGE_SLICE == 0) {
        result = flush_body(db, &file); /* In slices, so that none holds up a batch for long. */
    }
    close(file.fd);
    return result;
}

enum store_result body_read(struct embedded *db, const char *id, int64_t chunk_number,
                            struct buf *out)
{
    struct body_file file = open_body(db, id, O_RDONLY);
    if (file.fd < 0)
        return STORE_MISSING;
    ssize_t got = pread(file.fd, buf_reserve(out, STORE_CHUNK_SIZE), STORE_CHUNK_SIZE,
                        chunk_number * STORE_CHUNK_SIZE);
    if (got < 0)
        fail_on_file(db, file.name);
    else
        buf_commit(out, (size_t)got);
    close(file.fd);
    return got > 0 ? STORE_DONE : STORE_MISSING;
}

/* Removing a file takes no right to open it. */
static void unlink_body(struct embedded *db, const char *id)
{
    struct body_file file = name_body(id);
    db->bodies_changed = true;
    if (sql_ok(db) && unlinkat(db->bodies, file.name, 0) != 0 && errno != ENOENT)
        fail_on_file(db, file.name);
}

int64_t body_size(struct embedded *db, const char *id)
{
    struct body_file file = name_body(id);
    struct stat status;
    return fstatat(db->bodies, file.name, &status, 0) == 0 ? status.st_size : -1;
}

enum store_result body_remove_slice(struct embedded *db, const char *id)
{
    int64_t rest = body_size(db, id) - (int64_t)STORE_PURGE_SLICE * STORE_CHUNK_SIZE;
    if (rest > 0 && sql_ok(db)) {
        body_cut(db, id, rest);
        if (!damage_take(&db->store))
            return STORE_MORE;
    }
    unlink_body(db, id);
    return STORE_DONE;
}

void body_cut(struct embedded *db, const char *id, int64_t length)
{
    if (length == 0) {
        unlink_body(db, id);
        return;
    }
    struct body_file file = open_body(db, id, O_WRONLY);
    if (file.fd < 0)
        return;
    db->bodies_changed = true;
    if (file.size > length && ftruncate(file.fd, length) != 0)
        fail_on_file(db, file.name);
    close(file.fd);
}

/* A name that name_body() could not have made gives an id with no file. */
bool bodies_next(struct embedded *db, struct buf *id)
{
    if (db->bodies_listing == NULL)
        db->bodies_listing = fdopendir(openat(db->bodies, ".", O_RDONLY | O_CLOEXEC));
    if (db->bodies_listing == NULL) {
        fail(db, "");
        return false;
    }
    const struct dirent *entry = readdir(db->bodies_listing);
    buf_clear(id);
    if (entry != NULL)
        percent_decode(span_of(entry->d_name), id);
    else
        rewinddir(db->bodies_listing);
    return entry != NULL;
}

void bodies_close(struct embedded *db)
{
    if (db->bodies_listing != NULL)
        closedir(db->bodies_listing);
    close(db->bodies);
}

void bodies_flush(struct embedded *db)
{
    if (db->bodies_changed && fsync(db->bodies) != 0)
        fail(db, "");
    db->bodies_changed = false;
}
