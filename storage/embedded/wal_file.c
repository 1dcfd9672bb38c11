#include "storage/embedded/wal_file.h"

#include <sqlite3.h>

#include "base/buf.h"

enum {
    WRITE_LIMIT = 64 << 10, /* The largest page: SQLite's own files take little more at once. */
    LONGEST_STEP = 1 << 20,
};

struct wal_file {
    sqlite3_file base;
    sqlite3_file *real; /* Follows this struct in memory. */
    struct buf gathered;
    sqlite3_int64 end;        /* Of the last write, and so of what is gathered. */
    sqlite3_int64 known_size; /* The file is at least this long. */
};

#define WAL(file) ((struct wal_file *)(file))
#define REAL(file) (WAL(file)->real)

static sqlite3_vfs *real_system;

/* What fails to be written is forgotten, as the error ends its transaction. */
static int write_gathered(struct wal_file *wal)
{
    int count = (int)buf_len(&wal->gathered);
    if (count == 0)
        return SQLITE_OK;
    int status = wal->real->pMethods->xWrite(wal->real, buf_peek(&wal->gathered).ptr, count,
                                             wal->end - count);
    buf_clear(&wal->gathered);
    return status;
}

/* Doubles a file that has just grown. Without room for that it merely grows more often. */
static void grow_ahead(struct wal_file *wal)
{
    static const char zeros[WRITE_LIMIT];
    const sqlite3_io_methods *methods = wal->real->pMethods;
    if (wal->end <= wal->known_size ||
        methods->xFileSize(wal->real, &wal->known_size) != SQLITE_OK || wal->end < wal->known_size)
        return;
    sqlite3_int64 size = wal->known_size;
    sqlite3_int64 goal = size + (size < LONGEST_STEP ? size : LONGEST_STEP);
    while (size < goal && methods->xWrite(wal->real, zeros, WRITE_LIMIT, size) == SQLITE_OK)
        size += WRITE_LIMIT;
    wal->known_size = size;
}

static int wal_write(sqlite3_file *file, const void *bytes, int count, sqlite3_int64 offset)
{
    struct wal_file *wal = WAL(file);
    if (offset != wal->end || buf_len(&wal->gathered) + (size_t)count > WRITE_LIMIT) {
        int status = write_gathered(wal);
        if (status != SQLITE_OK)
            return status;
    }
    buf_append(&wal->gathered, (struct span){ bytes, (size_t)count });
    wal->end = offset + count;
    /* Without power-safe overwrites SQLite pads a commit to a whole sector, partly after the flush,
     * so then no write may wait. */
    bool may_wait =
        wal->real->pMethods->xDeviceCharacteristics(wal->real) & SQLITE_IOCAP_POWERSAFE_OVERWRITE;
    return may_wait ? SQLITE_OK : write_gathered(wal);
}

static int wal_sync(sqlite3_file *file, int flags)
{
    int status = write_gathered(WAL(file));
    if (status != SQLITE_OK)
        return status;
    grow_ahead(WAL(file));
    return REAL(file)->pMethods->xSync(REAL(file), flags);
}

static int wal_read(sqlite3_file *file, void *bytes, int count, sqlite3_int64 offset)
{
    int status = write_gathered(WAL(file));
    return status != SQLITE_OK ? status
                               : REAL(file)->pMethods->xRead(REAL(file), bytes, count, offset);
}

static int wal_size(sqlite3_file *file, sqlite3_int64 *size)
{
    int status = write_gathered(WAL(file));
    return status != SQLITE_OK ? status : REAL(file)->pMethods->xFileSize(REAL(file), size);
}

static int wal_truncate(sqlite3_file *file, sqlite3_int64 size)
{
    int status = write_gathered(WAL(file));
    WAL(file)->end = WAL(file)->known_size = 0;
    return status != SQLITE_OK ? status : REAL(file)->pMethods->xTruncate(REAL(file), size);
}

/* Anything still gathered belongs to a transaction that was rolled back. */
static int wal_close(sqlite3_file *file)
{
    buf_free(&WAL(file)->gathered);
    return REAL(file)->pMethods->xClose(REAL(file));
}

static int wal_lock(sqlite3_file *file, int level)
{
    return REAL(file)->pMethods->xLock(REAL(file), level);
}

static int wal_unlock(sqlite3_file *file, int level)
{
    return REAL(file)->pMethods->xUnlock(REAL(file), level);
}

static int wal_check_lock(sqlite3_file *file, int *reserved)
{
    return REAL(file)->pMethods->xCheckReservedLock(REAL(file), reserved);
}

static int wal_control(sqlite3_file *file, int operation, void *arg)
{
    return REAL(file)->pMethods->xFileControl(REAL(file), operation, arg);
}

static int wal_sector_size(sqlite3_file *file)
{
    return REAL(file)->pMethods->xSectorSize(REAL(file));
}

static int wal_characteristics(sqlite3_file *file)
{
    return REAL(file)->pMethods->xDeviceCharacteristics(REAL(file));
}

static int open_any(sqlite3_vfs *system, const char *name, sqlite3_file *file, int flags,
                    int *opened_as)
{
    static const sqlite3_io_methods methods = {
        .iVersion = 1,
        .xClose = wal_close,
        .xRead = wal_read,
        .xWrite = wal_write,
        .xTruncate = wal_truncate,
        .xSync = wal_sync,
        .xFileSize = wal_size,
        .xLock = wal_lock,
        .xUnlock = wal_unlock,
        .xCheckReservedLock = wal_check_lock,
        .xFileControl = wal_control,
        .xSectorSize = wal_sector_size,
        .xDeviceCharacteristics = wal_characteristics,
    };
    if (!(flags & SQLITE_OPEN_WAL))
        return real_system->xOpen(real_system, name, file, flags, opened_as);
    *WAL(file) = (struct wal_file){ .real = (sqlite3_file *)(WAL(file) + 1) };
    int status = real_system->xOpen(real_system, name, REAL(file), flags, opened_as);
    if (REAL(file)->pMethods !=
        NULL) /* SQLite closes a file that has methods, even after a failure. */
        file->pMethods = &methods;
    return status;
}

const char *wal_file_system(void)
{
    static sqlite3_vfs system;
    if (real_system == NULL) {
        real_system = must_allocate(sqlite3_vfs_find(NULL));
        system = *real_system;
        system.zName = "godwit";
        system.szOsFile += (int)sizeof(struct wal_file);
        system.xOpen = open_any;
        sqlite3_vfs_register(&system, false);
    }
    return system.zName;
}
