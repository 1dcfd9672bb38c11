/* server/ctl/store/fsck.c - `godwitctl fsck`: the report, and the checks of all but messages and
 * rows. */
#include "server/ctl/store/fsck.h"

#include "server/ctl/output.h"
#include "server/ctl/progress.h"
#include "server/ctl/settings.h"
#include "server/ctl/words.h"

enum { EXIT_DAMAGED = 7, EXIT_REPAIRED = 8, PROBLEMS_AT_ONCE = 100 };

static const struct {
    const char *name, *repair;
} problems[] = {
    [PROBLEM_DATABASE] = { "database", "rebuild" },
    [PROBLEM_LOST] = { "lost", "none" },
    [PROBLEM_MALFORMED_ROW] = { "malformedRow", "mend" },
    [PROBLEM_UNUSABLE_ROW] = { "unusableRow", "none" },
    [PROBLEM_STRANDED_ROW] = { "strandedRow", "none" },
    [PROBLEM_EXPIRED_MARKER] = { "expiredMarker", "collect" },
    [PROBLEM_STRAY_BODY] = { "strayBody", "remove" },
    [PROBLEM_ORPHAN] = { "orphan", "remove" },
    [PROBLEM_NO_MESSAGE] = { "noMessage", "reject" },
    [PROBLEM_NO_ENVELOPE] = { "noEnvelope", "reject" },
    [PROBLEM_MALFORMED_MESSAGE] = { "malformedMessage", "bounce" },
    [PROBLEM_UNREADABLE] = { "unreadable", "bounce" },
    [PROBLEM_MISSING_CHUNK] = { "missingChunk", "bounce" },
    [PROBLEM_WRONG_LENGTH] = { "wrongLength", "bounce" },
    [PROBLEM_WRONG_HASH] = { "wrongHash", "bounce" },
    [PROBLEM_STALE_HASH] = { "staleHash", "rehash" },
    [PROBLEM_SURPLUS] = { "surplus", "trim" },
};

static const struct column columns[] = {
    { .title = "PROBLEM" }, { .title = "ID" }, { .title = "REPAIR" }, { .title = "DETAIL" }, { 0 }
};

void fsck_report(struct fsck *fsck, enum problem problem, const char *id, const char *detail)
{
    fsck->problems++;
    progress_hide();
    if (fsck->json) {
        json_t *line = json_pack("{ss so ss so}", "problem", problems[problem].name, "id",
                                 json_of_text(null_if_empty(id)), "repair",
                                 problems[problem].repair, "detail", json_of_text(detail));
        print_json(line);
        json_decref(line);
        return;
    }
    table_add(&fsck->table, problems[problem].name);
    table_add(&fsck->table, id);
    table_add(&fsck->table, problems[problem].repair);
    table_add(&fsck->table, detail);
    if (fsck->problems % PROBLEMS_AT_ONCE == 0)
        table_print(&fsck->table);
}

static bool report_findings(struct fsck *fsck, enum store_op_kind kind)
{
    static const enum problem by_kind[] = { [FINDING_DATABASE] = PROBLEM_DATABASE,
                                            [FINDING_LOST] = PROBLEM_LOST,
                                            [FINDING_MENDABLE_ROW] = PROBLEM_MALFORMED_ROW,
                                            [FINDING_UNUSABLE_ROW] = PROBLEM_UNUSABLE_ROW,
                                            [FINDING_STRANDED_ROW] = PROBLEM_STRANDED_ROW };
    struct store_op op = { .kind = kind };
    bool ok = direct_run(&fsck->direct, &op, 1);
    struct wire findings = { .rest = buf_peek(&op.reply) };
    for (struct store_finding finding; ok && store_finding_next(&findings, &finding);) {
        fsck_report(fsck, by_kind[finding.kind], finding.id, finding.detail);
        fsck->unsound |= finding.kind == FINDING_DATABASE;
        fsck->beyond_repair |=
            finding.kind == FINDING_UNUSABLE_ROW || finding.kind == FINDING_STRANDED_ROW;
    }
    buf_free(&op.reply);
    return ok;
}

static bool check_markers(struct fsck *fsck)
{
    struct store_op op = { .kind = STORE_LIST_EXPIRED,
                           .list_expired.limit = DIRECT_PAGE,
                           .result = STORE_MORE };
    struct buf last = { 0 };
    int64_t before = fsck->problems;
    bool ok = true;
    while (ok && op.result == STORE_MORE) {
        op.list_expired.after_id = buf_text(&last);
        ok = direct_run(&fsck->direct, &op, 1);
        struct wire markers = { .rest = buf_peek(&op.reply) };
        for (struct store_marker marker; ok && store_marker_next(&markers, &marker);) {
            fsck_report(fsck, PROBLEM_EXPIRED_MARKER, marker.id,
                        marker.was_writing ? "an upload stopped halfway"
                                           : "a delete stopped halfway");
            op.list_expired.after_file = marker.file;
            buf_clear(&last);
            buf_append_text(&last, marker.id);
        }
    }
    buf_free(&op.reply);
    buf_free(&last);
    return ok && (!fsck->repairs || fsck->problems == before || direct_collect(&fsck->direct));
}

static bool settle_stray(struct fsck *fsck, const struct store_marker *stray)
{
    if (fsck->repairs &&
        !direct_do(&fsck->direct,
                   (struct store_op){ .kind = STORE_TRIM,
                                      .trim = { .id = stray->id, .file = stray->file } }))
        return false;
    struct buf detail = { 0 };
    buf_append_text(&detail, "no message has ");
    if (stray->id[0] != '\0') {
        buf_append_text(&detail, "its file in bodies/");
    } else {
        buf_append_text(&detail, "the chunks with files_id ");
        buf_append_hex(&detail, stray->file.bytes, sizeof stray->file.bytes);
    }
    fsck_report(fsck, PROBLEM_STRAY_BODY, stray->id, buf_text(&detail));
    buf_free(&detail);
    return true;
}

static bool check_strays(struct fsck *fsck)
{
    struct store_op op = { .kind = STORE_LIST_STRAYS,
                           .strays_after = { { 0 } },
                           .result = STORE_MORE };
    bool ok = true;
    progress_start(PROGRESS_ALSO_IN_LOG, "Pages of bodies checked", 0);
    while (ok && op.result == STORE_MORE && (ok = direct_run(&fsck->direct, &op, 1))) {
        struct wire strays = { .rest = buf_peek(&op.reply) };
        wire_raw(&strays, &op.strays_after, sizeof op.strays_after);
        for (struct store_marker stray; ok && store_marker_next(&strays, &stray);)
            ok = settle_stray(fsck, &stray);
        progress_add(1);
    }
    buf_free(&op.reply);
    return ok;
}

static bool check_contents(struct fsck *fsck)
{
    int64_t rows, messages;
    if (!check_markers(fsck) || !direct_count(&fsck->direct, 0, &rows, &messages))
        return false;
    progress_start(PROGRESS_ALSO_IN_LOG, "Messages checked", messages);
    if (!fsck_messages(fsck))
        return false;
    progress_start(PROGRESS_ALSO_IN_LOG, "Recipients checked", rows);
    return fsck_rows(fsck) && check_strays(fsck);
}

/* What a damaged database file says cannot be trusted, least of all to remove anything. */
static int check(struct fsck *fsck)
{
    if (!report_findings(fsck, STORE_CHECK))
        return EXIT_FAILURE;
    if (fsck->unsound && !fsck->rebuilds)
        return EXIT_DAMAGED;
    if ((fsck->unsound && !report_findings(fsck, STORE_REBUILD)) || !check_contents(fsck))
        return EXIT_FAILURE;
    if (fsck->problems == 0)
        return EXIT_SUCCESS;
    return fsck->repairs && !fsck->beyond_repair ? EXIT_REPAIRED : EXIT_DAMAGED;
}

static void summarise(const struct fsck *fsck, int status)
{
    const char *result = status == EXIT_SUCCESS    ? "clean"
                         : status == EXIT_REPAIRED ? "repaired"
                                                   : "damaged";
    if (fsck->json) {
        json_t *line = json_pack("{ss}", "result", result);
        json_set_int(line, "messages", fsck->messages);
        json_set_int(line, "rows", fsck->rows);
        json_set_int(line, "problems", fsck->problems);
        json_set_int(line, "givenUp", fsck->given_up);
        print_json(line);
        json_decref(line);
        return;
    }
    say("%s: %s in %s and %s", result, count_words(fsck->problems, "problem").text,
        count_words(fsck->messages, "message").text, count_words(fsck->rows, "recipient").text);
    if (fsck->given_up > 0)
        say("A relay has yet to reject %s given up earlier.",
            count_words(fsck->given_up, "message").text);
}

/* Only one process may write to the embedded store. */
static bool open_store(struct fsck *fsck, const struct config *config)
{
    struct direct_store *direct = &fsck->direct;
    return direct_exists(direct) &&
           (!fsck->repairs || queue_is_shared(&direct->queue) || direct_lock(direct, config)) &&
           direct_assume_user(direct, config) && direct_open(direct, fsck->repairs);
}

static int run_fsck(const struct arguments *arguments)
{
    struct config *config = settings_load(option_text(arguments, "config"));
    if (config == NULL)
        return EXIT_FAILURE;
    struct fsck fsck = { .direct.queue = config->queue,
                         .repairs = option_given(arguments, "repair") ||
                                    option_given(arguments, "rebuild"),
                         .rebuilds = option_given(arguments, "rebuild"),
                         .json = option_given(arguments, "json"),
                         .table.columns = columns };
    int status = open_store(&fsck, config) ? check(&fsck) : EXIT_FAILURE;
    progress_hide();
    if (fsck.table.cell_count > 0)
        table_print(&fsck.table);
    if (status != EXIT_FAILURE)
        summarise(&fsck, status);
    direct_close(&fsck.direct);
    config_free(&config);
    return status;
}

const struct command fsck_command = {
    .name = "fsck",
    .summary = "find orphans and broken messages in the store, and repair them",
    .details = "It may run beside a relay, except to repair the embedded store.\n"
               "The exit status is 0 if the queue is clean, 7 if damaged, and 8 if repaired.\n",
    .options = { OPTIONS(
        { "repair", NULL, "remove orphans, and have broken mail bounced" },
        { "rebuild", NULL, "repair, after copying a damaged queue.db to a new file" }, JSON_OPTION,
        CONFIG_OPTION) },
    .run = run_fsck,
};
