/* server/compose/parts.c - the body, nested as
 *     mixed( alternative( text, related( html, inline parts ) ), attachments )
 * without the levels that it does not need. */
#include <string.h>

#include "server/compose/part.h"

static struct part *leaf(const json_t *source, const char *type)
{
    struct part *part = xcalloc(1, sizeof *part);
    part->source = source;
    part->type = type;
    return part;
}

static void add(struct part **list, struct part *part)
{
    while (*list != NULL)
        list = &(*list)->next;
    *list = part;
}

static struct part *container(const char *type, struct part *children)
{
    if (children == NULL || children->next == NULL)
        return children;
    struct part *part = leaf(NULL, type);
    part->children = children;
    return part;
}

static void parts_free(struct part *part)
{
    for (struct part *next; part != NULL; part = next) {
        next = part->next;
        parts_free(part->children);
        free(part);
    }
}

static size_t count_of(struct composer *composer, const char *key)
{
    const json_t *list = json_object_get(composer->request, key);
    if (json_array_size(list) > COMPOSE_PART_LIMIT) {
        composer_fail(composer, "More than %d %s", COMPOSE_PART_LIMIT, key);
        return 0;
    }
    return json_is_array(list) ? json_array_size(list) : is_given(list);
}

static const json_t *item_of(struct composer *composer, const char *key, size_t position)
{
    const json_t *list = json_object_get(composer->request, key);
    const json_t *item = json_is_array(list) ? json_array_get(list, position) : list;
    if (!json_is_object(item))
        composer_fail(composer, "Each of %s must be an object", key);
    return item;
}

static struct part *text_part(struct composer *composer, const char *key, const char *type)
{
    const json_t *source = json_object_get(composer->request, key);
    return is_given(source) ? leaf(source, type) : NULL;
}

static struct part *build(struct composer *composer)
{
    struct part *html = text_part(composer, "html", "text/html");
    struct part *event = text_part(composer, "icalEvent", "text/calendar");
    struct part *attached = NULL, *alternatives = NULL;
    for (size_t i = 0, count = count_of(composer, "attachments"); i < count; i++) {
        struct part *part = leaf(item_of(composer, "attachments", i), NULL);
        part->attachment_number = i + 1;
        add(html != NULL && text_of(composer, part->source, "cid") ? &html : &attached, part);
    }
    if (event != NULL) {
        struct part *invitation = leaf(event->source, "application/ics");
        invitation->attachment_number = count_of(composer, "attachments") + 1;
        invitation->filename = "invite.ics";
        add(&attached, invitation);
        event->is_event = true;
    }
    add(&alternatives, text_part(composer, "text", "text/plain"));
    add(&alternatives, text_part(composer, "watchHtml", "text/watch-html"));
    add(&alternatives, text_part(composer, "amp", "text/x-amp-html"));
    add(&alternatives, container("multipart/related; type=\"text/html\"", html));
    add(&alternatives, event);
    for (size_t i = 0, count = count_of(composer, "alternatives"); i < count; i++)
        add(&alternatives, leaf(item_of(composer, "alternatives", i), NULL));

    struct part *all = container("multipart/alternative", alternatives);
    add(&all, attached);
    return all != NULL ? container("multipart/mixed", all) : leaf(NULL, "text/plain");
}

static void write_part(struct composer *composer, const struct part *part, json_t *custom);

static void write_child(struct composer *composer, const struct part *part, const char *boundary)
{
    buf_printf(composer->out, "--%s\r\n", boundary);
    size_t start = buf_len(composer->out);
    json_t *custom = json_array();
    write_part(composer, part, custom);
    json_decref(custom);
    struct span written = span_skip(buf_peek(composer->out), start);
    if (part->children == NULL && memmem(written.ptr, written.len, composer->boundary_stem,
                                         strlen(composer->boundary_stem)) != NULL)
        composer_fail(composer, "A part holds the boundary; choose another baseBoundary");
    buf_append(composer->out, SPAN("\r\n"));
}

static void write_container(struct composer *composer, const struct part *part, json_t *custom)
{
    char *boundary = xasprintf("%s%d", composer->boundary_stem, ++composer->boundaries);
    json_t *own_type = custom_take(custom, "Content-Type");
    json_decref(custom_take(custom, "Content-Transfer-Encoding"));
    bool is_multipart = span_starts(span_trim(json_span(own_type)), "multipart/");
    GMimeContentType *type =
        content_type_of(composer, is_multipart ? json_string_value(own_type) : part->type);
    g_mime_content_type_set_parameter(type, "boundary", boundary);
    write_custom_fields(composer, custom);
    write_content_type(composer, type);
    buf_append(composer->out, SPAN("\r\n"));
    for (const struct part *child = part->children; child != NULL; child = child->next)
        write_child(composer, child, boundary);
    buf_printf(composer->out, "--%s--\r\n", boundary);
    json_decref(own_type);
    free(boundary);
}

static void write_part(struct composer *composer, const struct part *part, json_t *custom)
{
    if (buf_len(&composer->error) > 0)
        return;
    if (part->children != NULL)
        write_container(composer, part, custom);
    else
        write_leaf(composer, part, custom);
}

void write_body(struct composer *composer, json_t *custom)
{
    struct part *root = build(composer);
    write_part(composer, root, custom);
    parts_free(root);
}
