#include "proto/tags.h"

bool tags_have(struct span list, struct span tag)
{
    while (list.len > 0)
        if (span_equal(span_cut(&list, ','), tag))
            return true;
    return false;
}

static size_t count_tags(struct span list)
{
    size_t count = 0;
    for (; list.len > 0; count++)
        span_cut(&list, ',');
    return count;
}

const char *tags_add(struct buf *list, struct span typed)
{
    while (typed.len > 0) {
        struct span tag = span_trim(span_cut(&typed, ','));
        if (tag.len > TAG_LENGTH_LIMIT)
            return "A tag is longer than 100 bytes";
        if (span_has_control(tag) || !span_is_utf8(tag))
            return "A tag must be one line of UTF-8";
        if (span_is(tag, ".") || span_is(tag, "..")) /* No URL could ask for its counts. */
            return "A tag cannot be \".\" or \"..\"";
        if (tag.len == 0 || tags_have(buf_peek(list), tag))
            continue;
        if (count_tags(buf_peek(list)) == TAGS_LIMIT)
            return "A message may have at most 10 tags";
        buf_append_text(list, buf_len(list) > 0 ? "," : "");
        buf_append(list, tag);
    }
    return NULL;
}

static const char *add_one(struct buf *list, const json_t *given)
{
    if (!json_is_integer(given))
        return json_is_string(given) ? tags_add(list, json_span(given))
                                     : "tags must be text or an array of texts";
    struct buf digits = { 0 };
    json_write(given, &digits);
    const char *fault = tags_add(list, buf_peek(&digits));
    buf_free(&digits);
    return fault;
}

const char *tags_add_json(struct buf *list, const json_t *given)
{
    if (given == NULL || json_is_null(given))
        return NULL;
    const char *fault = json_is_array(given) ? NULL : add_one(list, given);
    for (size_t i = 0; i < json_array_size(given) && fault == NULL; i++)
        fault = add_one(list, json_array_get(given, i));
    return fault;
}

json_t *tags_to_json(struct span list)
{
    json_t *array = json_array();
    while (list.len > 0)
        json_array_append_new(array, json_of_span(span_cut(&list, ',')));
    return array;
}

void tags_show_as_array(json_t *object)
{
    const char *list = json_get_text(object, "tags");
    if (list != NULL)
        json_object_set_new(object, "tags", tags_to_json(span_of(list)));
}
