/* server/api/suppression_import.c - takes a CSV file of suppressions. It reads the file twice, a
 * batch at a time: to check all of it, and then to pass it to the queue process. */
#include <inttypes.h>

#include "base/loop.h"
#include "proto/suppression_csv.h"
#include "server/api/router.h"
#include "server/ipc/call.h"

struct import {
    struct suppression_csv *csv;
    struct task step;
    struct call *call;
    bool checked;
    int64_t added, stored; /* Given to the queue, and confirmed by it. */
};

static void on_answer(void *arg, const struct call_answer *answer)
{
    struct request *request = arg;
    struct import *import = request->state;
    if (answer->status == 200) {
        import->stored = import->added;
        task_schedule(&import->step);
    } else if (answer->status == 202 || import->stored > 0) {
        reply_error(request, 503,
                    "The import was interrupted, and only its first %" PRId64
                    " entries take effect. Repeat it",
                    answer->status == 202 ? import->added : import->stored);
    } else {
        reply_with(request, answer->status, answer->content_type, answer->body);
    }
}

/* Takes over the entries. */
static void add(struct request *request, json_t *entries)
{
    struct import *import = request->state;
    json_t *body = request_query(request), *parameters = json_pack("{so}", "body", body);
    import->added += (int64_t)json_array_size(entries);
    json_object_set_new(body, "entries", entries);
    if (request_tenant(request) != NULL)
        json_set_text(parameters, "tenant", request_tenant(request)->tenant);
    call_queue(&import->call, "route_add_suppressions", parameters, on_answer, request);
}

static void step(void *arg)
{
    struct request *request = arg;
    struct import *import = request->state;
    struct buf error = { 0 };
    json_t *entries = suppression_csv_next(import->csv, &error);
    if (buf_len(&error) > 0) {
        reply_error(request, 400, "Nothing was imported: %s", buf_text(&error));
    } else if (!import->checked) {
        import->checked = entries == NULL;
        if (import->checked)
            suppression_csv_rewind(import->csv);
        json_decref(entries);
        task_schedule(&import->step);
    } else if (entries != NULL) {
        add(request, entries);
    } else {
        reply_json(request, 200, json_pack("{sI}", "added", (json_int_t)import->added));
    }
    buf_free(&error);
}

static void begin_import(struct request *request)
{
    if (span_starts(span_of(request_header(request, "Content-Type")), "multipart/")) {
        reply_error(request, 400, "Send the file itself as the body, as curl --data-binary does");
        return;
    }
    if (!request_hold(request, 0))
        return;
    struct import *import = request->state = xcalloc(1, sizeof *import);
    import->csv = suppression_csv_open(buf_peek(&request->body));
    task_init(&import->step, step, request);
    task_schedule(&import->step);
}

static void release(struct request *request)
{
    struct import *import = request->state;
    task_cancel(&import->step);
    call_cancel(&import->call);
    suppression_csv_free(&import->csv);
    free(import);
}

const struct handler import_suppressions_handler = { .end = begin_import,
                                                     .release = release,
                                                     .takes_mail = true };
