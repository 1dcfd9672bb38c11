#include "server/ctl/story.h"

#include <string.h>

#include "server/ctl/filter.h"
#include "server/ctl/output.h"
#include "server/ctl/words.h"

enum { EVENT_LIMIT = 20000, ROW_LIMIT = 20000 };

struct gathering {
    json_t *story, *by_seq;
    size_t rows, events;
    bool cut_short;
};

static json_t *recipient_at(struct gathering *gathering, const char *seq, const char *to)
{
    json_t *recipient = json_object_get(gathering->by_seq, seq);
    if (recipient == NULL) {
        recipient = json_pack("{sss[]}", "seq", seq, "events");
        json_object_set_new(gathering->by_seq, seq, recipient);
    }
    json_set_text(recipient, "to", to);
    return recipient;
}

static void copy_if_missing(json_t *to, const char *key, json_t *value)
{
    if (value != NULL && json_object_get(to, key) == NULL)
        json_object_set(to, key, value);
}

static bool has_room(struct gathering *gathering, const json_t *page, bool room)
{
    gathering->cut_short |= !room && json_get_text(page, "cursor") != NULL;
    return room;
}

static bool take_rows(void *arg, json_t *page)
{
    struct gathering *gathering = arg;
    static const char *const keys[] = { "sender", "user", "tenant", "tags", "subject", "meta" };
    size_t i;
    json_t *row;
    for (i = 0; i < COUNT_OF(keys); i++)
        copy_if_missing(gathering->story, keys[i], json_object_get(page, keys[i]));
    json_array_foreach (json_object_get(page, "rows"), i, row)
        json_object_set(recipient_at(gathering, text_in(row, "seq"), text_in(row, "recipient")),
                        "row", row);
    gathering->rows += i;
    return has_room(gathering, page, gathering->rows < ROW_LIMIT);
}

/* Each page is older than the one before. */
static bool take_events(void *arg, json_t *page)
{
    struct gathering *gathering = arg;
    json_t *events = json_object_get(page, "events"), *outcome;
    for (size_t i = json_array_size(events); i-- > 0; gathering->events++) {
        json_t *event = json_array_get(events, i);
        const char *seq = json_get_text(event, "seq");
        json_t *owner =
            seq ? recipient_at(gathering, seq, json_get_text(event, "to")) : gathering->story;
        json_array_insert(json_object_get(owner, "events"), 0, event);
        copy_if_missing(gathering->story, "sender", json_object_get(event, "from"));
        copy_if_missing(gathering->story, "user", json_object_get(event, "user"));
        copy_if_missing(gathering->story, "tenant", json_object_get(event, "tenant"));
        copy_if_missing(gathering->story, "tags", json_object_get(event, "tags"));
        copy_if_missing(gathering->story, "subject", json_object_get(event, "subject"));
    }
    const char *seq;
    json_object_foreach (json_object_get(page, "recipients"), seq, outcome)
        copy_if_missing(recipient_at(gathering, seq, NULL), "fate",
                        json_object_get(outcome, "fate"));
    return has_room(gathering, page, gathering->events < EVENT_LIMIT);
}

static int compare_seq(const void *left, const void *right)
{
    const char *a = text_in(*(json_t *const *)left, "seq");
    const char *b = text_in(*(json_t *const *)right, "seq");
    return strlen(a) != strlen(b) ? (strlen(a) < strlen(b) ? -1 : 1) : strcmp(a, b);
}

static json_t *in_order(json_t *by_seq)
{
    json_t *list = json_array(), *recipient;
    const char *seq;
    json_object_foreach (by_seq, seq, recipient)
        json_array_append(list, recipient);
    sort_json(list, compare_seq);
    return list;
}

/* False if the relay failed. */
static bool gather(struct relay *relay, const struct relay_request *request, relay_page_fn *take,
                   struct gathering *gathering)
{
    int status = relay_page_through(relay, request, take, gathering);
    return status == EXIT_SUCCESS || status == EXIT_NOT_FOUND;
}

json_t *story_fetch(struct relay *relay, const struct arguments *arguments, enum story_depth depth)
{
    const char *id = arguments->operands[0];
    struct gathering gathering = { .story = json_pack("{sos[]}", "id", json_of_text(id), "events"),
                                   .by_seq = json_object() };
    json_t *filter = filter_given(arguments);
    struct relay_request rows = { NULL, PATH("queue", depth == STORY_WHY ? "why" : "messages", id),
                                  filter };
    struct relay_request events = { NULL, PATH("history", id), filter };
    bool answered = gather(relay, &rows, take_rows, &gathering);
    if (answered && (depth == STORY_WHOLE || gathering.rows == 0))
        answered = gather(relay, &events, take_events, &gathering);
    bool known = gathering.rows + gathering.events > 0;
    if (answered && !known) {
        relay->status = EXIT_NOT_FOUND;
        buf_clear(&relay->cause);
        buf_printf(&relay->cause, "neither the queue nor the history has %s%s", id,
                   json_object_size(filter) > 0 ? " with such a recipient" : "");
    }
    if (gathering.cut_short)
        complain("some is left out, as there is too much: choose with --seq or --recipient");
    json_object_set_new(gathering.story, "recipients", in_order(gathering.by_seq));
    json_decref(gathering.by_seq);
    json_decref(filter);
    if (answered && known)
        return gathering.story;
    json_decref(gathering.story);
    return NULL;
}
