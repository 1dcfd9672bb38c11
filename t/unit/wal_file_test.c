/* Every look at what was written is through SQLite's own file system. */
#include "t/unit/unit.h"

#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "storage/embedded/wal_file.h"

static void run(sqlite3 *db, const char *script)
{
    ck_assert_msg(sqlite3_exec(db, script, NULL, NULL, NULL) == SQLITE_OK, "%s: %s", script,
                  sqlite3_errmsg(db));
}

/* With so small a cache, a long transaction writes pages early, and reads them back. */
static sqlite3 *open_writer(void)
{
    sqlite3 *db;
    ck_assert_int_eq(
        sqlite3_open_v2("db", &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, wal_file_system()),
        SQLITE_OK);
    run(db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = 10;"
            "PRAGMA wal_autocheckpoint = 0; CREATE TABLE t (id INTEGER PRIMARY KEY, value TEXT)");
    return db;
}

static int put_row(sqlite3 *db, uint32_t id, uint32_t length)
{
    char *sql =
        xasprintf("INSERT OR REPLACE INTO t VALUES (%u, printf('%%.%uc', 'x'))", id, length);
    int status = sqlite3_exec(db, sql, NULL, NULL, NULL);
    free(sql);
    return status;
}

static int64_t total_length(const char *path)
{
    sqlite3 *db;
    sqlite3_stmt *query;
    ck_assert_int_eq(sqlite3_open(path, &db), SQLITE_OK);
    ck_assert_int_eq(sqlite3_prepare_v2(db,
                                        "SELECT total(length(value)), count(*) FILTER "
                                        "(WHERE ltrim(value, 'x') != '') FROM t",
                                        -1, &query, NULL),
                     SQLITE_OK);
    ck_assert_int_eq(sqlite3_step(query), SQLITE_ROW);
    ck_assert_int_eq(sqlite3_column_int(query, 1), 0);
    int64_t total = sqlite3_column_int64(query, 0);
    sqlite3_finalize(query);
    sqlite3_close(db);
    return total;
}

static void copy_file(const char *from, const char *to)
{
    FILE *in = fopen(from, "r"), *out = fopen(to, "w");
    ck_assert(in != NULL && out != NULL);
    char block[1 << 16];
    for (size_t got; (got = fread(block, 1, sizeof block, in)) > 0;)
        fwrite(block, 1, got, out);
    fclose(in);
    ck_assert_int_eq(fclose(out), 0);
}

/* Without the log's index, SQLite finds the commits by reading the log to its end. */
static int64_t total_length_after_crash(void)
{
    copy_file("db", "copy");
    copy_file("db-wal", "copy-wal");
    return total_length("copy");
}

static off_t log_size(void)
{
    struct stat status;
    ck_assert_int_eq(stat("db-wal", &status), 0);
    return status.st_size;
}

START_TEST(readers_and_recovery_see_each_commit_and_no_more)
{
    static const char *const checkpoints[] = { "PRAGMA wal_checkpoint(PASSIVE)",
                                               "PRAGMA wal_checkpoint(TRUNCATE)" };
    uint64_t seed = (uint64_t)_i + 1;
    struct lengths {
        uint32_t of[12];
    } committed = { 0 };
    sqlite3 *db = open_writer();
    for (int round = 0; round < 30; round++) {
        struct lengths written = committed;
        run(db, "BEGIN");
        for (uint32_t rows = 1 + seeded_below(&seed, 8); rows > 0; rows--) {
            uint32_t id = seeded_below(&seed, COUNT_OF(written.of));
            written.of[id] = 1 + seeded_below(&seed, seeded_below(&seed, 2) ? 100 : 90000);
            ck_assert_int_eq(put_row(db, id, written.of[id]), SQLITE_OK);
        }
        bool commits = seeded_below(&seed, 4) > 0;
        run(db, commits ? "COMMIT" : "ROLLBACK");
        if (commits)
            committed = written;
        if (seeded_below(&seed, 4) == 0)
            run(db, checkpoints[seeded_below(&seed, COUNT_OF(checkpoints))]);

        int64_t expected = 0;
        for (size_t id = 0; id < COUNT_OF(committed.of); id++)
            expected += committed.of[id];
        ck_assert_int_eq(total_length("db"), expected);
        ck_assert_int_eq(total_length_after_crash(), expected);
    }
    sqlite3_close(db);
}
END_TEST

START_TEST(few_commits_grow_the_log)
{
    sqlite3 *db = open_writer();
    for (int spell = 0; spell < 2; spell++) {
        int grew = 0;
        for (uint32_t id = 0; id < 50; id++) {
            off_t before = log_size();
            ck_assert_int_eq(put_row(db, id, 10000 + (uint32_t)spell), SQLITE_OK);
            grew += log_size() != before;
        }
        ck_assert_int_le(grew, 6);
        run(db, "PRAGMA wal_checkpoint(TRUNCATE)");
        ck_assert_int_eq(log_size(), 0);
    }
    sqlite3_close(db);
}
END_TEST

START_TEST(a_commit_fails_only_when_its_own_pages_do_not_fit)
{
    enum { ROOM = 300000, ROW = 10000, MOST_FOR_A_ROW = 8 * 4120 };
    sqlite3 *db = open_writer();
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit usual, tight;
    getrlimit(RLIMIT_FSIZE, &usual);
    tight = (struct rlimit){ ROOM, usual.rlim_max };
    setrlimit(RLIMIT_FSIZE, &tight);
    uint32_t stored = 0;
    while (stored <= ROOM / ROW && put_row(db, stored, ROW) == SQLITE_OK)
        stored++;
    setrlimit(RLIMIT_FSIZE, &usual);

    ck_assert_uint_ge(stored, ROOM / MOST_FOR_A_ROW);
    ck_assert_uint_lt(stored, ROOM / ROW);
    ck_assert_int_eq(total_length_after_crash(), (int64_t)stored * ROW);
    ck_assert_int_eq(put_row(db, stored, ROW), SQLITE_OK);
    ck_assert_int_eq(total_length_after_crash(), (int64_t)(stored + 1) * ROW);
    sqlite3_close(db);
}
END_TEST

void add_tests(TCase *tests)
{
    add_folder_fixture(tests);
    tcase_add_loop_test(tests, readers_and_recovery_see_each_commit_and_no_more, 0, 4);
    tcase_add_test(tests, few_commits_grow_the_log);
    tcase_add_test(tests, a_commit_fails_only_when_its_own_pages_do_not_fit);
}
