/* server/queue/admin/action_routes.c - starts an action, from our route or from ZoneMTA's. */
#include <string.h>

#include "server/queue/admin/action.h"
#include "server/queue/admin/filter.h"
#include "server/queue/admin/routes.h"

static const char *const verbs[VERBS] = {
    "hold", "release", "retry", "reroute", "bounce", "delete"
};

static bool is_set(const json_t *body, const char *flag)
{
    const json_t *value = json_object_get(body, flag);
    return json_is_true(value) || span_is(json_span(value), "true");
}

static const char *problem_with(const struct order *order, json_t *body)
{
    if (!filter_is_given(body) && !is_set(body, "all"))
        return "Give a filter, or all: true for the whole queue";
    if (strchr(text_in(body, "provider"), '(') != NULL)
        return "A name in brackets is no one provider: give another filter";
    if ((order->verb == VERB_REROUTE) != (order->to_zone != NULL))
        return "toZone is needed for reroute, and only there";
    if (order->to_zone != NULL && !zone_is_known(order->to_zone))
        return "toZone is not a zone of this node or of one that is running";
    return NULL;
}

void route_act(struct question *question, json_t *parameters)
{
    json_t *body = json_object_get(parameters, "body");
    struct order order = { .to_zone = json_get_text(body, "toZone"),
                           .reason = json_get_text(body, "reason"),
                           .dry_run = is_set(body, "dryRun") };
    while (order.verb < VERBS && strcmp(verbs[order.verb], path_text(parameters, "action")) != 0)
        order.verb++;
    if (order.verb == VERBS) {
        answer_error(question, 404,
                     "The actions are hold, release, retry, reroute, bounce and delete");
        return;
    }
    if (question_tenant(question) != NULL &&
        (order.verb == VERB_HOLD || order.verb == VERB_RELEASE || order.verb == VERB_REROUTE)) {
        answer_error(question, 403, "Only the operator may hold, release or reroute");
        return;
    }
    const char *problem = problem_with(&order, body);
    if (problem != NULL) {
        answer_error(question, 400, "%s", problem);
        return;
    }
    struct action *action = action_new(question, &order);
    if (action != NULL && finder_read(&action->finder, body))
        action_run(action);
}

static void act_on_message(struct question *question, const json_t *parameters, enum verb verb)
{
    struct row_filter filter = { .id = path_text(parameters, "id"),
                                 .seq = path_text(parameters, "seq") };
    if (filter.id[0] == '\0') {
        answer_error(question, 404, NO_SUCH_MESSAGE);
        return;
    }
    struct action *action = action_new(question, &(struct order){ verb, .to_the_end = true });
    if (action == NULL)
        return;
    action->finder.search.filter = filter;
    action_run(action);
}

void route_retry_message(struct question *question, json_t *parameters)
{
    act_on_message(question, parameters, VERB_RETRY);
}

void route_delete_message(struct question *question, json_t *parameters)
{
    act_on_message(question, parameters, VERB_DELETE);
}
