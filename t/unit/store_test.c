/* The store's contract. By itself this tests the embedded store; test_store_contract.py runs
 * it again with GODWIT_TEST_MONGO_URI set. */
#include <bson/bson.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "storage/store.h"
#include "t/unit/unit.h"

static struct store *writer, *reader;
static char folder[32];
static struct buf reply, rows;
static const struct span envelope = { "\x13\0\0\0\x04headers\0\x05\0\0\0\0", 19 }; /* No fields. */

static void open_stores(void)
{
    span_copy(folder, sizeof folder, SPAN("/tmp/godwit-store-XXXXXX"));
    ck_assert_ptr_nonnull(mkdtemp(folder));
    const char *uri = getenv("GODWIT_TEST_MONGO_URI");
    const char *name = folder + strlen("/tmp/");
    struct store_settings settings = { .writer = true,
                                       .path = uri == NULL ? folder : NULL,
                                       .uri = uri,
                                       .collection = name,
                                       .gfs = name,
                                       .instance_id = "test" };
    struct buf error = { 0 };
    writer = store_open(&settings, &error);
    settings.writer = false;
    reader = store_open(&settings, &error);
    ck_assert_msg(writer != NULL && reader != NULL, "%s", buf_text(&error));
    ck_assert_ptr_null(store_run(writer, NULL, 0));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static void close_stores(void)
{
    store_close(&reader);
    store_close(&writer);
    ck_assert_int_eq(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static enum store_result run(struct store_op op)
{
    bool reads = op.kind == STORE_LOAD || op.kind == STORE_READ || op.kind == STORE_SCAN ||
                 op.kind == STORE_SCAN_OLDEST || op.kind == STORE_WALK || op.kind == STORE_FIND ||
                 op.kind == STORE_TALLY;
    const char *error = store_run(reads ? reader : writer, &op, 1);
    ck_assert_msg(error == NULL, "%s", error);
    buf_free(&reply);
    reply = op.reply;
    return op.result;
}

static struct span add_row(const char *seq, const char *domain, const char *flow, int64_t due_ms)
{
    size_t start = buf_len(&rows);
    store_row_put(&rows, &(struct store_row){ .key = store_key_new(wall_ms()),
                                              .id = "m",
                                              .seq = seq,
                                              .zone = "z",
                                              .domain = domain,
                                              .flow = flow,
                                              .recipient = "r",
                                              .due_ms = due_ms,
                                              .created_ms = wall_ms() });
    return span_skip(buf_peek(&rows), start);
}

static struct store_op commit_op(void)
{
    return (struct store_op){ .kind = STORE_COMMIT,
                              .upload = { .id = "m",
                                          .file = store_key_new(wall_ms()),
                                          .opens = true,
                                          .chunk = SPAN("body"),
                                          .chunk_count = 1,
                                          .length = 4,
                                          .envelope = envelope,
                                          .rows = buf_peek(&rows) } };
}

/* Another operation on the same upload. */
static struct store_op as(struct store_op op, enum store_op_kind kind)
{
    struct store_upload upload = op.upload;
    op.kind = kind;
    if (kind == STORE_REMOVE)
        op.remove =
            (struct store_remove){ upload.id, upload.file, upload.chunk_count, upload.rows };
    else if (kind == STORE_READ)
        op.read = (struct store_read){ upload.id, upload.file, upload.chunk_number };
    else if (kind == STORE_LOAD || kind == STORE_PURGE)
        op.message = (struct store_message_name){ upload.id, upload.file };
    else if (kind == STORE_RELEASE || kind == STORE_CLAIM_NAMED)
        op.row_list = upload.rows;
    return op;
}

static struct store_op as_append(struct store_op op)
{
    static const char full[STORE_CHUNK_SIZE];
    op.upload.chunk = (struct span){ full, sizeof full };
    return as(op, STORE_APPEND);
}

/* The reply's seqs, or its due domains and flows, each followed by a space. */
static void assert_reply(bool of_rows, const char *expected)
{
    struct buf text = { 0 };
    struct wire in = { .rest = buf_peek(&reply) };
    for (struct store_row row; of_rows && store_row_next(&in, &row);)
        buf_printf(&text, "%s ", row.seq);
    for (struct store_flow flow; store_flow_next(&in, &flow);)
        if (flow.due)
            buf_printf(&text, "%s%s ", flow.domain, flow.name);
    assert_span(buf_peek(&text), expected);
    buf_free(&text);
}

START_TEST(a_repeated_commit_stores_one_message)
{
    add_row("001", "a", "", 1);
    struct store_op commit = commit_op();
    ck_assert_int_eq(run(commit), STORE_DONE);
    commit.replay = true;
    ck_assert_int_eq(run(commit), STORE_DONE);
    ck_assert_int_eq(run((struct store_op){ .kind = STORE_LIST_CLAIMED, .most_listed = 9 }),
                     STORE_DONE);
    assert_reply(true, "001 ");

    struct store_message message;
    ck_assert_int_eq(run(as(commit, STORE_LOAD)), STORE_DONE);
    ck_assert(store_message_next(&(struct wire){ .rest = buf_peek(&reply) }, &message));
    ck_assert(message.length == 4 && span_equal(message.envelope, envelope));
    assert_span(message.first_chunk, "body");
}
END_TEST

START_TEST(a_message_stored_without_rows_keeps_no_marker)
{
    struct store_op commit = commit_op();
    ck_assert_int_eq(run(as_append(commit)), STORE_DONE);
    commit.upload.opens = false;
    commit.upload.chunk_number = 1;
    commit.upload.chunk_count = 2;
    commit.upload.length = STORE_CHUNK_SIZE + 4;
    ck_assert_int_eq(run(commit), STORE_DONE);
    ck_assert_int_eq(run(as(commit, STORE_READ)), STORE_DONE);
    assert_span(buf_peek(&reply), "body");

    /* A beat never makes a marker, so the second finds none either. */
    commit.upload.chunk = SPAN("");
    ck_assert_int_eq(run(as(commit, STORE_APPEND)), STORE_LOST);
    ck_assert_int_eq(run(as(commit, STORE_APPEND)), STORE_LOST);
    ck_assert_int_eq(run(as(commit, STORE_PURGE)), STORE_DONE);
    ck_assert_int_eq(run(as(commit, STORE_LOAD)), STORE_DONE);
}
END_TEST

START_TEST(an_upload_whose_marker_was_taken_over_is_lost)
{
    add_row("001", "a", "", 1);
    struct store_op commit = commit_op();
    ck_assert_int_eq(run(as_append(commit)), STORE_DONE);
    struct store_op removal = as(commit, STORE_REMOVE);
    removal.remove.chunk_count = STORE_PURGE_SLICE + 1;
    ck_assert_int_eq(run(removal), STORE_MORE);
    commit.upload.opens = false;
    ck_assert_int_eq(run(commit), STORE_LOST);
    ck_assert_int_eq(run(as(commit, STORE_LOAD)), STORE_MISSING);
}
END_TEST

static int count_chunks(struct store_op op)
{
    int found = 0;
    for (op.upload.chunk_number = 0; op.upload.chunk_number < op.upload.chunk_count;
         op.upload.chunk_number++)
        found += run(as(op, STORE_READ)) == STORE_DONE;
    return found;
}

START_TEST(a_big_delete_goes_in_slices)
{
    struct store_op op = as_append(commit_op());
    op.upload.chunk_count = 2 * STORE_PURGE_SLICE + 1;
    for (; op.upload.chunk_number < op.upload.chunk_count;
         op.upload.chunk_number++, op.upload.opens = false)
        ck_assert_int_eq(run(op), STORE_DONE);
    ck_assert_int_eq(run(as(op, STORE_REMOVE)), STORE_MORE);
    ck_assert_int_eq(run(as(op, STORE_PURGE)), STORE_MORE);
    ck_assert_int_eq(run(as(op, STORE_PURGE)), STORE_MORE);
    ck_assert_int_eq(count_chunks(op), 1);
    ck_assert_int_eq(run(as(op, STORE_PURGE)), STORE_DONE);
    ck_assert_int_eq(count_chunks(op), 0);
}
END_TEST

START_TEST(a_message_goes_with_its_last_row)
{
    size_t first = add_row("001", "a", "", 1).len;
    add_row("002", "a", "", 1);
    struct store_op op = commit_op();
    ck_assert_int_eq(run(op), STORE_DONE);
    op.upload.rows = span_head(buf_peek(&rows), first);
    ck_assert_int_eq(run(as(op, STORE_REMOVE)), STORE_DONE);
    ck_assert_int_eq(run(as(op, STORE_REMOVE)), STORE_DONE);
    ck_assert_int_eq(run(as(op, STORE_READ)), STORE_DONE);
    op.upload.rows = span_skip(buf_peek(&rows), first);
    ck_assert_int_eq(run(as(op, STORE_REMOVE)), STORE_DONE);
    ck_assert_int_eq(run(as(op, STORE_READ)), STORE_MISSING);
    ck_assert_int_eq(run(as(op, STORE_LOAD)), STORE_MISSING);
}
END_TEST

START_TEST(due_rows_are_found_and_claimed_oldest_first_and_once)
{
    add_row("001", "a", "", 30);
    add_row("002", "a", "", 10);
    add_row("003", "a", "", 20);
    add_row("004", "b", "", 900);
    add_row("005", "c", "", 40);
    add_row("006", "a", "+", 5);
    struct store_op op = commit_op();
    ck_assert_int_eq(run(op), STORE_DONE);
    struct store_op search = { .scan = { .zone = "z", .due_by_ms = 100, .limit = 3 } };
    ck_assert_int_eq(run(as(search, STORE_SCAN)), STORE_DONE);
    assert_reply(false, "");

    ck_assert_int_eq(run(as(op, STORE_RELEASE)), STORE_DONE);
    ck_assert_int_eq(run(as(search, STORE_SCAN)), STORE_MORE);
    assert_reply(false, "c a a ");
    ck_assert_int_eq(run(as(search, STORE_SCAN_OLDEST)), STORE_MORE);
    assert_reply(false, "a+ a a ");
    search.walk = (struct store_walk){ .zone = "z", .due_by_ms = 100, .limit = 9 };
    ck_assert_int_eq(run(as(search, STORE_WALK)), STORE_DONE);
    assert_reply(false, "a a+ c ");
    search.walk.after_domain = "a";
    ck_assert_int_eq(run(as(search, STORE_WALK)), STORE_DONE);
    assert_reply(false, "a+ c ");

    search.claim = (struct store_claim){ .zone = "z", .domain = "a", .due_by_ms = 100, .limit = 2 };
    ck_assert_int_eq(run(as(search, STORE_CLAIM)), STORE_MORE);
    assert_reply(true, "002 003 ");
    ck_assert_int_eq(run(as(search, STORE_CLAIM)), STORE_DONE);
    assert_reply(true, "001 ");
}
END_TEST

START_TEST(a_message_without_rows_fails_if_its_marker_stays)
{
    /* Whoever runs this test makes MongoDB refuse the marker's removal. */
    struct store_op commit = commit_op();
    ck_assert_ptr_nonnull(store_run(writer, &commit, 1));
    ck_assert_int_eq(commit.result, STORE_LOST);
}
END_TEST

START_TEST(named_rows_are_claimed_once_and_a_held_one_never_expires)
{
    add_row("001", "a", "", 1);
    struct store_op second = { .upload.rows = add_row("002", "a", "", 1) };
    struct store_op commit = commit_op();
    run(commit);
    run(as(second, STORE_RELEASE));
    run(as(commit, STORE_CLAIM_NAMED));
    assert_reply(true, "002 ");
    run(as(commit, STORE_CLAIM_NAMED));
    assert_reply(true, "");

    struct buf held = { 0 };
    struct store_row row;
    store_row_next(&(struct wire){ .rest = second.upload.rows }, &row);
    row.due_ms += STORE_HOLD_MS;
    store_row_put(&held, &row);
    for (int replay = 0; replay < 2; replay++)
        run((struct store_op){ .kind = STORE_MOVE, .row_list = buf_peek(&held), .replay = replay });
    run(as(commit, STORE_RELEASE));
    run((struct store_op){ .kind = STORE_CLAIM_EXPIRED,
                           .claim_expired = { wall_ms() + DAY_MS, 9 } });
    assert_reply(true, "001 ");
    buf_free(&held);
}
END_TEST

enum { MIXED_ROWS = 120, NOW_MS = 5 };

static int64_t most_ties; /* Of the mixed rows: those alike in due time, domain and claim. */

/* Many share a due time, and a third stay claimed. Returns their backlog as of NOW_MS. */
static struct backlog commit_mixed_rows(uint64_t seed)
{
    struct backlog sum = { 0 };
    struct buf released = { 0 };
    int64_t ties[2][10][2][2] = { 0 };
    most_ties = 0;
    for (int i = 0; i < MIXED_ROWS; i++) {
        char seq[16];
        snprintf(seq, sizeof seq, "%03d", i);
        int64_t due_ms = 1 + seeded_below(&seed, 9) + (i % 7 == 0 ? STORE_HOLD_MS : 0);
        struct span row = add_row(seq, i % 2 ? "a" : "b", "", due_ms);
        bool waits = seeded_below(&seed, 3) > 0;
        if (waits)
            buf_append(&released, row);
        int64_t alike = ++ties[i % 7 == 0][due_ms % STORE_HOLD_MS][i % 2][waits];
        most_ties = alike > most_ties ? alike : most_ties;
        sum.held += i % 7 == 0;
        sum.queued += due_ms <= NOW_MS;
    }
    sum.deferred = MIXED_ROWS - sum.held - sum.queued;
    run(commit_op());
    run((struct store_op){ .kind = STORE_RELEASE, .row_list = buf_peek(&released) });
    buf_free(&released);
    return sum;
}

START_TEST(a_count_in_slices_sees_each_row_once)
{
    struct backlog expected = commit_mixed_rows((uint64_t)_i), sum = { 0 };
    struct store_op op = { .kind = STORE_TALLY, .tally = { .now_ms = NOW_MS, .limit = _i } };
    /* A query on MongoDB cannot begin among equal keys, so a slice there finishes them. */
    int64_t most = op.tally.limit + (getenv("GODWIT_TEST_MONGO_URI") != NULL ? most_ties : 0);
    for (enum store_result result = STORE_MORE; result == STORE_MORE;) {
        result = run(op);
        struct wire in = { .rest = buf_peek(&reply) };
        op.tally.from = wire_span(&in);
        int64_t before = sum.queued + sum.deferred + sum.held;
        for (struct tally tally; tally_next(&in, &tally);)
            backlog_add(&sum, &tally.backlog);
        if (before > 0) /* The first has all that are claimed. */
            ck_assert_int_le(sum.queued + sum.deferred + sum.held - before, most);
    }
    ck_assert_int_eq(sum.queued, expected.queued);
    ck_assert_int_eq(sum.deferred, expected.deferred);
    ck_assert_int_eq(sum.held, expected.held);
    ck_assert_int_eq(sum.oldest_due_ms, 1);
}
END_TEST

START_TEST(a_search_in_slices_sees_each_row_once_in_any_order)
{
    int64_t expected = commit_mixed_rows((uint64_t)_i).queued, count = 0, last = -1;
    struct row_search search = { .filter = { .zone = "z", .states = ROW_QUEUED },
                                 .by_due = _i & 1,
                                 .descending = _i & 2,
                                 .after.due_ms = _i & 2 ? NOW_MS : 0 };
    bool seen[MIXED_ROWS] = { false };
    for (enum store_result result = STORE_MORE; result == STORE_MORE;) {
        result = run((struct store_op){ .kind = STORE_FIND, .find = { search, NOW_MS, 3 } });
        struct wire in = { .rest = buf_peek(&reply) };
        struct search_progress progress;
        search_progress_next(&in, &progress);
        search.after = progress.reached;
        for (struct found_row found; found_row_next(&in, &found); count++) {
            int64_t number = strtol(found.row.seq, NULL, 10);
            int64_t key = search.by_due ? found.row.due_ms : number;
            ck_assert(!seen[number]);
            ck_assert(count == 0 || (search.descending ? key <= last : key >= last));
            seen[number] = true;
            last = key;
        }
    }
    ck_assert_int_eq(count, expected);
}
END_TEST

START_TEST(every_operation_is_packed_and_read_back)
{
    struct store_op op, again;
    struct buf packed = { 0 };
    memset(&op, 0, sizeof op);
    for (op.kind = 0; op.kind < STORE_OP_KINDS; op.kind++) {
        buf_clear(&packed);
        store_op_put(&packed, &op);
        struct wire in = { .rest = buf_peek(&packed) };
        ck_assert(store_op_get(&in, &again) && wire_finished(&in) && again.kind == op.kind);
        in.rest = span_head(buf_peek(&packed), buf_len(&packed) - 1);
        ck_assert(!store_op_get(&in, &again));
    }
    buf_free(&packed);
}
END_TEST

START_TEST(a_store_says_which_operations_it_lacks)
{
    bool shared = getenv("GODWIT_TEST_MONGO_URI") != NULL;
    struct store_op adopt = { .kind = STORE_ADOPT_DUE, .adopt_due.limit = 1 };
    ck_assert_int_eq(run(adopt), shared ? STORE_DONE : STORE_UNSUPPORTED);
    ck_assert_int_eq(run((struct store_op){ .kind = STORE_COUNT_ASSIGNED }),
                     shared ? STORE_DONE : STORE_UNSUPPORTED);
    if (shared)
        ck_assert_int_eq(run((struct store_op){ .kind = STORE_REBUILD }), STORE_UNSUPPORTED);

    struct store_op load = as(commit_op(), STORE_LOAD), commit = commit_op();
    ck_assert(store_run(writer, &load, 1) == NULL && store_run(reader, &commit, 1) == NULL);
    ck_assert(load.result == STORE_UNSUPPORTED && commit.result == STORE_UNSUPPORTED);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_stores, close_stores);
    if (getenv("GODWIT_TEST_DELETES_FAIL") != NULL) {
        tcase_add_test(tests, a_message_without_rows_fails_if_its_marker_stays);
        return;
    }
    tcase_add_test(tests, every_operation_is_packed_and_read_back);
    tcase_add_test(tests, a_store_says_which_operations_it_lacks);
    tcase_add_test(tests, a_repeated_commit_stores_one_message);
    tcase_add_test(tests, a_message_stored_without_rows_keeps_no_marker);
    tcase_add_test(tests, an_upload_whose_marker_was_taken_over_is_lost);
    tcase_add_test(tests, a_big_delete_goes_in_slices);
    tcase_add_test(tests, a_message_goes_with_its_last_row);
    tcase_add_test(tests, due_rows_are_found_and_claimed_oldest_first_and_once);
    tcase_add_test(tests, named_rows_are_claimed_once_and_a_held_one_never_expires);
    tcase_add_loop_test(tests, a_count_in_slices_sees_each_row_once, 1, 3);
    tcase_add_loop_test(tests, a_search_in_slices_sees_each_row_once_in_any_order, 0, 4);
}
