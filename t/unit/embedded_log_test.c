/* When the writer waits for a reader, so that its log can start over. The readers here never end,
 * so the tests count the waits in the place of SQLite's sleeping. */
#include "t/unit/unit.h"

#include "storage/embedded/embedded.h"

enum { BATCHES = 5 }; /* Of 10 MB each, which pass the size at which the writer waits. */

static int waits;

static int count_wait(void *arg, int tries)
{
    waits++;
    return 0;
}

static void run(sqlite3 *db, const char *script)
{
    ck_assert_msg(sqlite3_exec(db, script, NULL, NULL, NULL) == SQLITE_OK, "%s: %s", script,
                  sqlite3_errmsg(db));
}

static struct store *open_writer(void)
{
    struct buf error = { 0 };
    struct store *store =
        store_open(&(struct store_settings){ .path = ".", .writer = true }, &error);
    ck_assert_msg(store != NULL, "%s", buf_text(&error));
    ck_assert_ptr_null(store_run(store, NULL, 0));
    run(embedded_of(store)->db, "CREATE TABLE filler (bytes)");
    sqlite3_busy_handler(embedded_of(store)->db, count_wait, NULL);
    waits = 0;
    return store;
}

static sqlite3 *begin_read(void)
{
    sqlite3 *db;
    ck_assert_int_eq(sqlite3_open("queue.db", &db), SQLITE_OK);
    run(db, "BEGIN; SELECT count(*) FROM filler");
    return db;
}

static void write_batch(struct store *store)
{
    run(embedded_of(store)->db, "INSERT INTO filler VALUES (zeroblob(10000000))");
    store_tidy(store);
}

static void compact(struct store *store)
{
    ck_assert_ptr_null(store_run(store, &(struct store_op){ .kind = STORE_COMPACT }, 1));
}

START_TEST(a_long_read_is_not_waited_for)
{
    struct store *store = open_writer();
    sqlite3 *reader = begin_read();
    for (int i = 0; i < BATCHES; i++) {
        write_batch(store);
        compact(store);
    }
    ck_assert_int_eq(waits, 0);
    sqlite3_close(reader);
    compact(store);
    ck_assert_int_eq(embedded_of(store)->wal_pages, 0);
    store_close(&store);
}
END_TEST

START_TEST(overlapping_reads_are_waited_for_however_far_behind)
{
    struct store *store = open_writer();
    for (int i = 0; i < BATCHES; i++) {
        sqlite3 *reader = begin_read();
        write_batch(store);
        sqlite3_close(reader);
    }
    ck_assert_int_gt(waits, 0);
    store_close(&store);
}
END_TEST

void add_tests(TCase *tests)
{
    add_folder_fixture(tests);
    tcase_add_test(tests, a_long_read_is_not_waited_for);
    tcase_add_test(tests, overlapping_reads_are_waited_for_however_far_behind);
}
