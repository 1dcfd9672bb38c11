#include "server/queue/admin/tenant/request.h"

#include <stdarg.h>
#include <string.h>

#include "server/queue/client/records.h"

static void forget_answer(struct tenant_request *request)
{
    json_decref(request->answer);
    json_decref(request->chore);
    request->answer = request->chore = NULL;
}

json_t *request_answer(struct tenant_request *request, json_t *answer, json_t *change)
{
    forget_answer(request);
    request->status = 200;
    request->answer = answer;
    return change;
}

json_t *request_refuse(struct tenant_request *request, int status, const char *format, ...)
{
    char text[800];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    request_answer(request, json_pack("{so}", "error", json_of_text(text)), NULL);
    request->status = status;
    return NULL;
}

json_t *request_chore(struct tenant_request *request, json_t *chore)
{
    forget_answer(request);
    request->chore = chore;
    return NULL;
}

static json_t *run_step(struct tenant_edit *edit)
{
    struct tenant_request *request = CONTAINER_OF(edit, struct tenant_request, edit);
    request->tenant = tenant_find(request->name);
    request->uses_key = false;
    if (request->tenant == NULL && !request->may_create)
        return request_refuse(request, 404, "There is no tenant %.100s", request->name);
    return request->step(request);
}

static void send_answer(struct tenant_request *request, enum edit_outcome outcome)
{
    if (outcome == EDIT_STORE_AWAY)
        answer_store_away(request->question);
    else if (request->chore != NULL)
        answer_with(request->question,
                    &(struct call_answer){ .status = CALL_NEEDS_CHORE,
                                           .next = json_incref(request->chore) });
    else
        answer_json(request->question, request->status, json_incref(request->answer));
}

static void end_request(struct tenant_edit *edit, enum edit_outcome outcome)
{
    struct tenant_request *request = CONTAINER_OF(edit, struct tenant_request, edit);
    if (request->spare_key != NULL && !request->uses_key && outcome != EDIT_STORE_AWAY)
        record_drop(admin_context()->writer, TENANT_KEY_SHELF, request->spare_key,
                    REQUEST_TIMES_OUT, NULL, NULL);
    if (request->stored != NULL && outcome == EDIT_STORED)
        request->stored(request);
    if (request->question != NULL)
        send_answer(request, outcome);
    forget_answer(request);
    free(request->spare_key);
    free(request->name);
    free(request);
}

static void await_store(struct tenant_edit *edit)
{
    struct tenant_request *request = CONTAINER_OF(edit, struct tenant_request, edit);
    if (request->question != NULL)
        answer_pending_if_late(request->question);
}

struct tenant_request *tenant_request_new(struct question *question, const json_t *parameters,
                                          tenant_step_fn *step)
{
    struct tenant_request *request = xmalloc(sizeof *request);
    *request = (struct tenant_request){
        .edit = { .decide = run_step, .done = end_request, .writing = await_store },
        .question = question,
        .parameters = parameters,
        .body = json_object_get(parameters, "body"),
        .made = json_object_get(parameters, "made"),
        .by_operator = json_object_get(parameters, "tenant") == NULL,
        .name = xstrdup(path_text(parameters, "tenant")),
        .step = step,
    };
    lower_case(request->name);
    return request;
}

void tenant_change(struct question *question, const json_t *parameters, tenant_step_fn *step)
{
    tenant_edit_submit(&tenant_request_new(question, parameters, step)->edit);
}

static void read_now(void *arg)
{
    struct tenant_request *request = arg;
    if (tenants_are_loaded())
        run_step(&request->edit);
    bool is_doubtful = !tenants_are_loaded() || (request->status == 404 && !tenants_are_current());
    end_request(&request->edit, is_doubtful ? EDIT_STORE_AWAY : EDIT_DECLINED);
}

void tenant_read(struct question *question, const json_t *parameters, tenant_step_fn *step)
{
    struct tenant_request *request = tenant_request_new(question, parameters, step);
    request->may_create = json_object_get(json_object_get(parameters, "path"), "tenant") == NULL;
    tenants_await(read_now, request);
}

json_t *roster_page(const struct tenant_request *request, const struct roster *roster,
                    const char *key, json_t *(*view)(const void *object))
{
    int64_t limit = count_in(json_object_get(request->parameters, "query"), "limit", USUAL_PAGE);
    size_t place = roster_after(roster, query_text(request->parameters, "cursor"));
    json_t *list = json_array();
    const char *last = NULL, *part = query_text(request->parameters, "containing");
    for (; place < roster->count; place++) {
        if (strcasestr(roster->entries[place].name, part) == NULL)
            continue;
        if (limit-- == 0)
            break;
        json_array_append_new(list, view(roster->entries[place].object));
        last = roster->entries[place].name;
    }
    return json_pack("{soso}", key, list, "cursor",
                     json_of_text(place < roster->count ? last : NULL));
}

bool flag_is_set(const json_t *value)
{
    return json_is_true(value) || span_is(json_span(value), "true");
}
