#include "server/api/parameters.h"

#include <string.h>

static bool is_one_of(struct span word, const char *choices)
{
    for (struct span rest = span_of(choices); rest.len > 0;) {
        struct span choice = span_cut(&rest, ' ');
        if (!span_is(choice, "or") && span_equal(span_cut(&choice, ','), word))
            return true;
    }
    return false;
}

static bool check_value(struct request *request, const struct parameter *parameter,
                        const json_t *value)
{
    struct span text = json_span(value);
    uint64_t most = (uint64_t)parameter->most, count = (uint64_t)json_integer_value(value);
    bool is_count = (json_is_integer(value) || span_to_u64(text, &count)) && count > 0;
    const char *name = parameter->name;
    if (parameter->type == PARAMETER_TEXT && (!json_is_string(value) || text.len > most))
        reply_error(request, 400, "%s must be text of at most %d bytes", name, parameter->most);
    else if (parameter->type == PARAMETER_COUNT && (!is_count || count > most))
        reply_error(request, 400, "%s must be from 1 to %d", name, parameter->most);
    else if (parameter->type == PARAMETER_FLAG && !json_is_boolean(value) &&
             !span_is(text, "true") && !span_is(text, "false"))
        reply_error(request, 400, "%s must be true or false", name);
    else if (parameter->type == PARAMETER_CHOICE && !is_one_of(text, parameter->choices))
        reply_error(request, 400, "%s must be %s", name, parameter->choices);
    else
        return true;
    return false;
}

bool parameters_check(struct request *request, json_t *given, bool from_query)
{
    bool in_place = from_query == (strcmp(request->verb, "GET") == 0);
    const char *name;
    json_t *value;
    json_object_foreach (given, name, value) {
        const struct parameter *known = request->parameters.list;
        while (known->name != NULL && strcmp(known->name, name) != 0)
            known++;
        if (known->name != NULL && in_place) {
            if (!check_value(request, known, value))
                return false;
        } else if (request->parameters.refuse_others) {
            reply_error(request, 400, "%.100s %s", name,
                        known->name == NULL ? "is not a parameter here"
                        : from_query        ? "belongs in the body, not the query"
                                            : "belongs in the query, not the body");
            return false;
        }
    }
    return true;
}

bool parameters_check_query(struct request *request)
{
    json_t *query = request_query(request);
    bool good = parameters_check(request, query, true);
    json_decref(query);
    return good;
}
