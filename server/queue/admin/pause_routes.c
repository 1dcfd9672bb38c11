/* server/queue/admin/pause_routes.c - lists, begins and ends pauses. */
#include <string.h>

#include "proto/pasted_address.h"
#include "server/event/event.h"
#include "server/queue/admin/resumption.h"
#include "server/queue/admin/routes.h"
#include "server/queue/mail/pause.h"
#include "server/queue/tenant/journal.h"
#include "server/queue/tenant/usage/standing.h"

enum { NAME_LIMIT = 900 };

struct editing {
    struct pause_edit edit;
    struct question *question;
    const char *reason;
    bool paused;
    char tenant[TENANT_NAME_LIMIT + 2]; /* With room to tell a name that is too long. */
};

static void on_edited(struct pause_edit *edit)
{
    struct editing *editing = CONTAINER_OF(edit, struct editing, edit);
    if (edit->changed)
        event_emit(edit->pause != NULL ? "PAUSED" : "RESUMED", FIELD_TEXT(edit->kind, edit->name),
                   FIELD_TEXT("reason", json_get_text(edit->pause, "reason")));
    if (edit->changed && edit->pause == NULL && pause_is_by_sender(edit->kind))
        resumption_add(edit->kind, edit->name);
    if (edit->stored)
        answer_json(editing->question, 200,
                    json_pack("{sbso}", "changed", edit->changed, "pauses", pauses_view()));
    else
        answer_store_away(editing->question);
    json_decref(edit->pause);
    free(editing);
}

static void edit_pause(struct editing *editing)
{
    if (editing->paused)
        editing->edit.pause = pause_new(editing->edit.kind, editing->edit.name, editing->reason);
    answer_pending_if_late(editing->question);
    pause_edit(&editing->edit);
}

static void on_tenant_released(void *arg, const struct standing_answer *answer)
{
    struct editing *editing = arg;
    if (answer->result == STANDING_DONE)
        edit_pause(editing);
    else
        on_edited(&editing->edit);
}

/* A tenant is released before its pause ends, or its old figures would pause it again. */
static void edit_tenant_pause(void *arg)
{
    struct editing *editing = arg;
    span_copy(editing->tenant, sizeof editing->tenant, span_of(editing->edit.name));
    lower_case(editing->tenant);
    editing->edit.name = editing->tenant;
    const struct tenant *tenant = tenants_are_loaded() ? tenant_find(editing->tenant) : NULL;
    if (tenant == NULL && !tenants_are_current()) {
        on_edited(&editing->edit);
    } else if (tenant == NULL &&
               (editing->paused || pause_find("tenant", editing->tenant) == NULL)) {
        answer_error(editing->question, 404, "There is no tenant %s", editing->tenant);
        free(editing);
    } else if (tenant == NULL || editing->paused) {
        edit_pause(editing);
    } else {
        standing_release(tenant, on_tenant_released, editing);
    }
}

/* A row has an address literal without its brackets. */
static bool is_a_domain(const char *name)
{
    char *literal = xasprintf("[%s]", name);
    bool valid = name[0] != '[' && (pasted_domain_fault(span_of(name)) == NULL ||
                                    pasted_domain_fault(span_of(literal)) == NULL);
    free(literal);
    return valid;
}

static bool is_a_sender(const char *name)
{
    return strcmp(name, NULL_SENDER) == 0 ||
           (name[0] == '@' ? pasted_domain_fault(span_of(name + 1))
                           : pasted_address_fault(span_of(name))) == NULL;
}

/* A name that can match nothing is refused, or the operator would believe the mail stopped. */
static const char *problem_with_pause(const char *kind, const char *name)
{
    if (strcmp(kind, "zone") == 0 && !zone_is_known(name))
        return "That is not a zone of this node or of one that is running";
    if (strcmp(kind, "domain") == 0 && !is_a_domain(name))
        return "A domain is one whole name, such as example.com";
    if (strcmp(kind, "sender") == 0 && !is_a_sender(name))
        return "A sender is an address, @domain or " NULL_SENDER;
    if (pause_is_by_sender(kind) && strchr(name, '*') != NULL)
        return "A pause takes a whole name, not a pattern";
    return strcmp(kind, "tenant") != 0 && pauses_are_full() && pause_find(kind, name) == NULL
               ? "There are too many pauses"
               : NULL;
}

static void set_paused(struct question *question, const json_t *parameters, bool paused)
{
    const char *kind = path_text(parameters, "kind"), *name = path_text(parameters, "name");
    /* Filters spell a sender's whole domain with a star, so that is taken too. */
    name += strcmp(kind, "sender") == 0 && span_starts(span_of(name), "*@");
    const char *problem = paused ? problem_with_pause(kind, name) : NULL;
    if (problem != NULL) {
        answer_error(question, 400, "%s", problem);
    } else if (strcmp(kind, "zone") != 0 && strcmp(kind, "provider") != 0 &&
               strcmp(kind, "domain") != 0 && strcmp(kind, "tenant") != 0 &&
               !pause_is_by_sender(kind)) {
        answer_error(question, 404,
                     "Only a zone, provider, domain, user, sender or tenant can be paused");
    } else if (name[0] == '\0' || strlen(name) > NAME_LIMIT) {
        answer_error(question, 400, "The name must have 1 to %d bytes", NAME_LIMIT);
    } else if (store_is_open(question)) {
        const char *reason = json_get_text(json_object_get(parameters, "body"), "reason");
        struct editing *editing = xmalloc(sizeof *editing);
        *editing = (struct editing){ .edit = { kind, name, .done = on_edited },
                                     .question = question,
                                     .reason = reason,
                                     .paused = paused };
        if (strcmp(kind, "tenant") == 0)
            tenants_await(edit_tenant_pause, editing);
        else
            edit_pause(editing);
    }
}

void route_pause(struct question *question, json_t *parameters)
{
    set_paused(question, parameters, true);
}

void route_resume(struct question *question, json_t *parameters)
{
    set_paused(question, parameters, false);
}

void route_list_pauses(struct question *question, json_t *parameters)
{
    if (store_is_open(question))
        answer_json(question, 200, json_pack("{so}", "pauses", pauses_view()));
}
