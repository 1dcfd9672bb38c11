#include "server/queue/admin/tenant/backlogs.h"

#include "base/loop.h"
#include "server/queue/admin/finder.h"
#include "shutdown/child.h"

enum {
    SMALL_QUEUE = 20000, /* So many rows are read without a rest. */
    REST_FACTOR = 9,     /* As a multiple of the time that the last slice took. */
    SENDERS_LIMIT = 100000,
};

static struct {
    json_t *last, *next;
    int64_t counted_ms;
    int64_t slice_began_ms, rest_until_ms; /* By elapsed_ms(). */
    struct timer next_slice;
} backlogs;

static void add_row(const struct found_row *found)
{
    bool of_tenant = found->tenant[0] != '\0';
    if (!of_tenant && found->user[0] == '\0')
        return;
    char *key =
        xasprintf("%s %s", of_tenant ? "tenant" : "user", of_tenant ? found->tenant : found->user);
    lower_case(key);
    int64_t rows = json_get_int(backlogs.next, key);
    if (rows > 0 || json_object_size(backlogs.next) < SENDERS_LIMIT)
        json_set_int(backlogs.next, key, rows + 1);
    free(key);
}

static void read_slice(void *finder)
{
    backlogs.slice_began_ms = elapsed_ms();
    if (child_closing())
        finder_give_up(finder);
    else
        finder_next(finder, INT32_MAX);
}

static void on_slice(struct finder *finder, struct wire *rows)
{
    for (struct found_row found; found_row_next(rows, &found);)
        add_row(&found);
    bool is_large = finder->examined > SMALL_QUEUE;
    if (finder->more) {
        int64_t took_ms = lesser(elapsed_ms() - backlogs.slice_began_ms, SECOND_MS);
        timer_start(&backlogs.next_slice, is_large ? REST_FACTOR * took_ms : 0);
        return;
    }
    json_decref(backlogs.last);
    backlogs.last = json_incref(backlogs.next);
    backlogs.counted_ms = finder->now_ms;
    backlogs.rest_until_ms = is_large ? elapsed_ms() + finder_spent_ms(finder) : 0;
    finder_answer(finder, 200, NULL);
}

static void on_ended(struct finder *finder)
{
    json_decref(backlogs.next);
    backlogs.next = NULL;
}

void backlogs_recount(void)
{
    if (backlogs.next != NULL || elapsed_ms() < backlogs.rest_until_ms)
        return;
    struct finder *finder = finder_new_internal(sizeof *finder, on_slice);
    if (finder == NULL)
        return;
    finder->search.with_senders = true;
    finder->release = on_ended;
    backlogs.next = json_object();
    timer_init(&backlogs.next_slice, read_slice, finder);
    read_slice(finder);
}

bool backlogs_are_counting(void)
{
    return backlogs.next != NULL;
}

json_t *backlogs_by_sender(void)
{
    return backlogs.last != NULL ? backlogs.last : backlogs.next;
}

int64_t backlogs_counted_ms(void)
{
    return backlogs.counted_ms;
}
