/* storage/embedded/backup.c - the database is copied in one read, but the files of long bodies come
 * and go meanwhile. So they are copied first, while no read holds the log back, and the two parts
 * are matched up afterwards. A body never changes once a message names it. */
#include "storage/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "storage/embedded/embedded.h"

#define BEING_REMOVED "id IN (SELECT id FROM pending WHERE state = 'deleting')"
#define UNNAMED "NOT EXISTS (SELECT 1 FROM deliveries WHERE deliveries.id = messages.id)"
#define ALIVE "NOT (" BEING_REMOVED " AND " UNNAMED ")"

enum { ROWS_AT_ONCE = 1000, COPY_STEP = 16 << 20 };

struct backup {
    struct embedded *live, copy;
    struct stat owner;
    struct backup_counts *counts;
};

static bool is_going_well(const struct backup *backup)
{
    return sql_ok(backup->live) && sql_ok(&backup->copy);
}

static bool fail(struct backup *backup, const char *doing, const char *name)
{
    return store_fail(&backup->copy.store, "cannot %s %s: %s", doing, name, strerror(errno));
}

static bool hand_over(const struct backup *backup, int fd)
{
    return (geteuid() != 0 || fchown(fd, backup->owner.st_uid, backup->owner.st_gid) == 0) &&
           fsync(fd) == 0;
}

/* Root may be copying for a lesser account, which must not gain a file by linking to it. */
static int open_own_file(const struct backup *backup, const char *name)
{
    struct stat status;
    int fd = openat(backup->live->bodies, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                   (backup->owner.st_uid == 0 || status.st_uid == backup->owner.st_uid)))
        return fd;
    close(fd);
    errno = EPERM;
    return -1;
}

static bool copy_file(const struct backup *backup, int from, const char *name)
{
    int to = openat(backup->copy.bodies, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (to < 0)
        return false;
    ssize_t sent;
    while ((sent = sendfile(to, from, NULL, COPY_STEP)) > 0) {
    }
    bool copied = sent == 0 && hand_over(backup, to);
    close(to);
    return copied;
}

/* Returns whether the copy has the whole body. */
static bool copy_body(struct backup *backup, const char *id, int64_t length)
{
    if (body_size(&backup->copy, id) >= length)
        return true;
    char *name = body_name(id);
    int from = open_own_file(backup, name);
    if (from < 0 ? errno != ENOENT : !copy_file(backup, from, name))
        fail(backup, "copy the body", name);
    if (from >= 0)
        close(from);
    free(name);
    return body_size(&backup->copy, id) >= length;
}

static void forget_message(struct embedded *copy, const char *id)
{
    sql_run(copy, "DELETE FROM deliveries WHERE id = ?", WITH(TEXT(id)));
    sql_run(copy, "DELETE FROM traces WHERE id = ?", WITH(TEXT(id)));
    sql_run(copy, "DELETE FROM messages WHERE id = ?", WITH(TEXT(id)));
}

/* The message has either left the queue since the database was copied, or was damaged before. */
static void settle_missing_body(struct backup *backup, const char *id)
{
    if (sql_number(backup->live, "SELECT 1 FROM messages WHERE id = ? AND " ALIVE, WITH(TEXT(id))))
        backup->counts->damaged++;
    else
        forget_message(&backup->copy, id);
}

/* Copies the bodies that `db` names. Each read ends before its files are touched. */
static void copy_bodies(struct backup *backup, struct embedded *db)
{
    int64_t last = sql_number(db, "SELECT max(rowid) FROM messages", NULL);
    struct buf page = { 0 };
    for (int64_t after = 0; after < last && is_going_well(backup);) {
        sqlite3_stmt *query = sql_query(
            db, "SELECT rowid, id, length FROM messages WHERE rowid > ? ORDER BY rowid LIMIT ?",
            WITH(INT(after), INT(ROWS_AT_ONCE)));
        buf_clear(&page);
        for (after = last; sql_next(db, query);) {
            after = sqlite3_column_int64(query, 0);
            wire_put_text(&page, sql_text(query, 1));
            wire_put_int(&page, sqlite3_column_int64(query, 2));
        }
        struct wire listed = { .rest = buf_peek(&page) };
        while (wire_more(&listed) && is_going_well(backup)) {
            const char *id = wire_text(&listed);
            int64_t length = wire_int(&listed);
            if (length > STORE_CHUNK_SIZE && !copy_body(backup, id, length) && db == &backup->copy)
                settle_missing_body(backup, id);
        }
    }
    buf_free(&page);
}

static void remove_unnamed_bodies(struct embedded *copy)
{
    struct buf id = { 0 };
    while (sql_ok(copy) && bodies_next(copy, &id))
        if (!sql_number(copy, "SELECT 1 FROM messages WHERE id = ?", WITH(TEXT(buf_text(&id)))))
            body_cut(copy, buf_text(&id), 0);
    buf_free(&id);
}

/* The relay's log grows for as long as the read lasts, so the flush is left for later. */
static void copy_database(struct backup *backup, const char *file)
{
    struct embedded *copy = &backup->copy;
    sqlite3_backup *pages = NULL;
    if (sqlite3_open_v2(file, &copy->db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
        sqlite3_exec(copy->db, "PRAGMA synchronous = OFF", NULL, NULL, NULL) == SQLITE_OK)
        pages = sqlite3_backup_init(copy->db, "main", backup->live->db, "main");
    int result = pages != NULL ? sqlite3_backup_step(pages, -1) : sqlite3_errcode(copy->db);
    sqlite3_backup_finish(pages);
    if (result != SQLITE_DONE)
        store_fail(&copy->store, "cannot copy queue.db: %s", sqlite3_errstr(result));
}

/* Nobody will finish the uploads and deletes that were under way. */
static void reconcile(struct backup *backup)
{
    struct embedded *copy = &backup->copy;
    sql_begin(copy);
    sql_run(copy, "DELETE FROM messages WHERE " BEING_REMOVED " AND " UNNAMED, NULL);
    sql_run(copy, "DELETE FROM pending", NULL);
    copy_bodies(backup, copy);
    remove_unnamed_bodies(copy);
    backup->counts->messages = sql_number(copy, "SELECT count(*) FROM messages", NULL);
    backup->counts->rows = sql_number(copy, "SELECT count(*) FROM deliveries", NULL);
    if (sql_end(copy) &&
        sqlite3_wal_checkpoint_v2(copy->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL) != 0)
        sql_fail(copy);
}

static void fill_folder(struct backup *backup, int folder, const char *file)
{
    int fd = open(file, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) {
        fail(backup, "make", file);
        return;
    }
    if (bodies_open(&backup->copy)) {
        copy_bodies(backup, backup->live);
        if (is_going_well(backup) && store_step_done(&backup->copy.store, "bodies-copied"))
            copy_database(backup, file);
        if (is_going_well(backup) && store_step_done(&backup->copy.store, "database-copied"))
            reconcile(backup);
        sql_close(&backup->copy);
        if (is_going_well(backup) &&
            !(hand_over(backup, fd) && hand_over(backup, backup->copy.bodies) &&
              hand_over(backup, folder)))
            fail(backup, "finish", file);
        bodies_close(&backup->copy);
    }
    close(fd);
}

bool embedded_backup(const char *from, const char *to, struct backup_counts *counts,
                     struct buf *error)
{
    struct store *store = store_open(&(struct store_settings){ .path = from }, error);
    struct backup backup = { .live = embedded_of(store),
                             .copy.store.settings = { .path = to, .writer = true },
                             .counts = counts };
    char *file = xasprintf("%s/queue.db", to);
    int folder = open(to, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    *counts = (struct backup_counts){ 0 };
    const char *trouble = store_run(store, NULL, 0);
    if (trouble != NULL)
        store_fail(&backup.copy.store, "cannot open the queue: %s", trouble);
    else if (stat(from, &backup.owner) != 0)
        fail(&backup, "look at", from);
    else
        fill_folder(&backup, folder, file);
    bool done = is_going_well(&backup);
    if (!done)
        buf_append(error,
                   buf_peek(sql_ok(&backup.copy) ? &store->error : &backup.copy.store.error));
    if (folder >= 0)
        close(folder);
    free(file);
    buf_free(&backup.copy.store.error);
    store_close(&store);
    return done;
}
