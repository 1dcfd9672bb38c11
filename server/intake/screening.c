#include "server/intake/screening.h"

#include "base/log.h"
#include "proto/line_length.h"
#include "server/config/policy/mail_rules.h"
#include "server/intake/feed.h"
#include "server/net/services.h"

/* Each names what is to be done next. */
enum step {
    ADMIT,
    OPEN_READERS,
    FEED_READERS,
    SHOW_HEADER,
    REWRITE,
    END_REWRITING,
    ASK_TO_QUEUE,
    PLAN,
    ROUTE,
    ADD_ROW
};

struct screening {
    struct draft draft;
    const struct submission_setup
        *unseen; /* Set if no hook sees the message, and it has no JSON. */
    struct manifest *manifest;
    const struct screening_events *events;
    void *arg;
    enum step step;
    struct task advance;
    struct hook_run *run;
    struct hook_result result;
    struct feed feed;
    struct buf received_header;
    struct spool *spool;
    json_t *session, *log_info, *wishes, *routings;
    struct hook_constants recipient_lists; /* Out of the envelope while queue:route runs. */
    enum hook first_hook;
    bool has_header, has_ended, held_back, passed;
};

static void on_hook_done(void *arg, const struct hook_result *result)
{
    struct screening *screening = arg;
    screening->result = *result;
    task_schedule(&screening->advance);
}

static void run(struct screening *screening, enum hook hook, json_t *second)
{
    struct hook_arguments arguments = { .values = { screening->draft.envelope, second } };
    if (screening->step >= SHOW_HEADER)
        arguments.header = &screening->draft.header.fields;
    if (screening->recipient_lists.keys != NULL)
        arguments.constants = &screening->recipient_lists;
    if (hook_wanted(hook))
        hook_run(&screening->run, hook, &arguments, on_hook_done, screening);
}

static void fail_for(struct screening *screening, struct buf *fault)
{
    log_event(LEVEL_ERROR, "BAD_ENVELOPE",
              FIELD_TEXT("id", json_get_text(screening->draft.original, "id")),
              FIELD_SPAN("cause", buf_peek(fault)));
    screening->result = (struct hook_result){
        HOOK_FAILED, failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 5),
                                   "A local plugin left an unusable envelope, try again later")
    };
    buf_free(fault);
}

static void take_zone_of_session(struct screening *screening)
{
    json_t *envelope = screening->draft.envelope;
    if (!json_is_truthy(json_object_get(envelope, "sendingZone")))
        json_set_text(envelope, "sendingZone", json_get_text(screening->session, "sendingZone"));
}

static void show_header(struct screening *screening)
{
    if (draft_take_header(&screening->draft, services_config(),
                          buf_peek(&screening->received_header), &screening->result.failure))
        run(screening, HOOK_MESSAGE_HEADERS, screening->log_info);
    else
        screening->result.verdict = HOOK_REFUSED;
    buf_free(&screening->received_header);
}

/* queue:route runs once for each recipient. The recipient lists are converted for Lua only once, or
 * the cost would be quadratic. A null stays in the envelope, to keep the order of its keys. */
static void lift_recipient_lists(struct screening *screening)
{
    static const char *const keys[] = { "to", "parsedEnvelope" };
    static int64_t serial;
    json_t *envelope = screening->draft.envelope;
    screening->recipient_lists = (struct hook_constants){ json_object(), ++serial };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = json_object_get(envelope, keys[i]);
        if (value == NULL)
            continue;
        json_object_set(screening->recipient_lists.keys, keys[i], value);
        json_object_set_new(envelope, keys[i], json_null());
    }
}

static void restore_recipient_lists(struct screening *screening)
{
    if (screening->recipient_lists.keys != NULL)
        json_object_update_new(screening->draft.envelope, screening->recipient_lists.keys);
    screening->recipient_lists.keys = NULL;
}

static void plan(struct screening *screening)
{
    struct buf fault = { 0 };
    if (!draft_check(&screening->draft, &fault)) {
        fail_for(screening, &fault);
        return;
    }
    screening->routings = draft_routings(&screening->draft, services_config());
    if (hook_wanted(HOOK_QUEUE_ROUTE))
        lift_recipient_lists(screening);
}

static json_t *next_routing(const struct screening *screening)
{
    if (manifest_is_too_large(screening->manifest))
        return NULL;
    return json_array_get(screening->routings, screening->manifest->count);
}

static void route_or_finish(struct screening *screening)
{
    struct buf fault = { 0 };
    if (next_routing(screening) != NULL) {
        run(screening, HOOK_QUEUE_ROUTE, next_routing(screening));
        return;
    }
    bool was_shown = screening->recipient_lists.keys != NULL;
    restore_recipient_lists(screening);
    if (was_shown && !draft_check(&screening->draft, &fault)) {
        fail_for(screening, &fault);
        return;
    }
    draft_finish(&screening->draft, screening->manifest);
    screening->passed = true;
}

static void add_row(struct screening *screening)
{
    struct buf fault = { 0 };
    json_t *routing = next_routing(screening);
    if (!draft_add_row(&screening->draft, services_config(), routing, screening->manifest, &fault))
        fail_for(screening, &fault);
    json_object_clear(routing);
}

/* Its handlers may sign the message, so they get the header and addresses as they will be sent. */
static void rewrite(struct screening *screening)
{
    struct draft *draft = &screening->draft;
    struct buf fault = { 0 }, folded = { 0 };
    if (!draft_check(draft, &fault)) {
        fail_for(screening, &fault);
        return;
    }
    header_fold(buf_peek(&draft->header.fields), &folded);
    buf_free(&draft->header.fields);
    draft->header.fields = folded;
    struct hook_arguments arguments = {
        .values = { draft->envelope, screening->wishes, screening->session },
        .header = &draft->header.fields,
        .body = screening->spool,
    };
    hook_run(&screening->run, HOOK_MESSAGE_REWRITE, &arguments, on_hook_done, screening);
}

/* False if the step has to wait for the message or its readers. */
static bool take_step(struct screening *screening)
{
    switch (screening->step) {
    case ADMIT:
        take_zone_of_session(screening);
        if (screening->session != NULL)
            run(screening, screening->first_hook, screening->session);
        break;
    case OPEN_READERS:
        take_zone_of_session(screening);
        if (screening->feed.state == FEED_HOLDING)
            run(screening, HOOK_MESSAGE_STORE, NULL);
        break;
    case FEED_READERS:
        feed_flow(&screening->feed);
        break;
    case SHOW_HEADER:
        if (!screening->has_header)
            return false;
        show_header(screening);
        break;
    case REWRITE:
        if (screening->wishes == NULL)
            break;
        if (screening->spool == NULL || feed_has_readers(&screening->feed))
            return false;
        rewrite(screening);
        break;
    case END_REWRITING:
        if (screening->spool != NULL)
            return false; /* advance() hands it back. */
        break;
    case ASK_TO_QUEUE:
        if (!screening->has_ended || feed_has_readers(&screening->feed))
            return false;
        json_object_update(screening->draft.envelope, screening->feed.findings);
        draft_show_end(&screening->draft);
        run(screening, HOOK_MESSAGE_QUEUE, screening->log_info);
        break;
    case PLAN:
        plan(screening);
        break;
    case ROUTE:
        route_or_finish(screening);
        break;
    case ADD_ROW:
        add_row(screening);
        screening->step = ROUTE;
        return true;
    }
    screening->step++;
    return true;
}

static bool is_decided(struct screening *screening)
{
    if (screening->result.verdict == HOOK_PASSED)
        screening->result = screening->feed.result;
    return screening->passed || screening->result.verdict != HOOK_PASSED;
}

static void advance(void *arg)
{
    struct screening *screening = arg;
    while (!is_decided(screening) && screening->run == NULL && screening->unseen == NULL &&
           take_step(screening))
        continue;
    if (is_decided(screening)) {
        struct hook_result result = screening->result;
        if (result.verdict == HOOK_REFUSED || result.verdict == HOOK_FAILED)
            result.failure = hook_refusal(&result, 450, STATUS(4, 7, 1), "Message refused");
        screening_stop(screening);
        screening->events->decided(screening->arg, &result);
    } else if (screening->step == END_REWRITING && screening->run == NULL) {
        screening->spool = NULL;
        screening->step++;
        screening->manifest->is_held = json_is_true(json_object_get(screening->wishes, "hold"));
        screening->events->rewritten(screening->arg, buf_peek(&screening->draft.header.fields));
    } else if (screening->held_back && !screening_congested(screening)) {
        screening->events->writable(screening->arg);
    }
}

/* Only an SMTP session lends its setup for long enough to make the JSON later. */
static bool goes_unseen(const struct submission_setup *setup)
{
    return setup->envelope.session_id != NULL && setup->fields == NULL &&
           mail_rules(setup->config) == NULL &&
           json_object_get(setup->session, "sendingZone") == NULL && !hook_wanted(HOOK_SMTP_DATA) &&
           !hook_wanted(HOOK_MESSAGE_STORE) && !hook_wanted(HOOK_MESSAGE_HEADERS) &&
           !hook_wanted(HOOK_MESSAGE_REWRITE) && !hook_wanted(HOOK_MESSAGE_QUEUE) &&
           !hook_wanted(HOOK_QUEUE_ROUTE);
}

struct screening *screening_start(const struct submission_setup *setup, struct manifest *manifest,
                                  const struct screening_events *events, void *arg)
{
    struct screening *screening = xmalloc(sizeof *screening);
    *screening =
        (struct screening){ .manifest = manifest,
                            .events = events,
                            .arg = arg,
                            .session = json_incref(setup->session),
                            .log_info = json_object(),
                            .first_hook = setup->envelope.session_id != NULL ? HOOK_SMTP_DATA
                                                                             : HOOK_API_MAIL };
    task_init(&screening->advance, advance, screening);
    draft_take_tenant(&screening->draft, &setup->tenant);
    if (goes_unseen(setup)) {
        screening->unseen = setup;
        return screening;
    }
    draft_init(&screening->draft, setup);
    task_schedule(&screening->advance);
    if (hook_wanted(HOOK_MESSAGE_REWRITE))
        screening->wishes = json_object();
    if (hook_wanted(HOOK_MESSAGE_STORE))
        feed_open(&screening->feed, screening->draft.envelope, &screening->advance);
    return screening;
}

void screening_write(struct screening *screening, struct span bytes)
{
    feed_write(&screening->feed, bytes);
}

bool screening_congested(struct screening *screening)
{
    screening->held_back = feed_congested(&screening->feed);
    return screening->held_back;
}

void screening_take_header(struct screening *screening, struct span header)
{
    const struct submission_setup *unseen = screening->unseen;
    if (unseen == NULL)
        buf_append(&screening->received_header, header);
    else if (!draft_take_header_unseen(&screening->draft, unseen, header,
                                       &screening->result.failure))
        screening->result.verdict = HOOK_REFUSED;
    screening->has_header = true;
    task_schedule(&screening->advance);
}

void screening_take_spool(struct screening *screening, struct spool *body)
{
    screening->spool = body;
    feed_end(&screening->feed);
    task_schedule(&screening->advance);
}

void screening_take_end(struct screening *screening, const struct envelope *ended, bool was_encoded)
{
    screening->draft.body_was_encoded = was_encoded;
    if (screening->unseen == NULL) {
        draft_take_end(&screening->draft, ended);
    } else if (screening->result.verdict == HOOK_PASSED) {
        draft_finish_unseen(&screening->draft, screening->unseen, *ended, screening->manifest);
        screening->passed = true;
    }
    screening->has_ended = true;
    feed_end(&screening->feed);
    task_schedule(&screening->advance);
}

void screening_stop(struct screening *screening)
{
    hook_cancel(&screening->run);
    restore_recipient_lists(screening);
    feed_close(&screening->feed);
    task_cancel(&screening->advance);
}

const struct originators *screening_originators(const struct screening *screening)
{
    return &screening->draft.originators;
}

struct draft *screening_draft(struct screening *screening)
{
    if (screening->draft.envelope == NULL)
        draft_init_unseen(&screening->draft, screening->unseen,
                          screening->has_header && screening->result.verdict == HOOK_PASSED,
                          screening->manifest);
    return &screening->draft;
}

void screening_free(struct screening **handle)
{
    struct screening *screening = *handle;
    if (screening == NULL)
        return;
    screening_stop(screening);
    draft_free(&screening->draft);
    buf_free(&screening->received_header);
    json_decref(screening->session);
    json_decref(screening->log_info);
    json_decref(screening->wishes);
    json_decref(screening->routings);
    free(screening);
    *handle = NULL;
}
