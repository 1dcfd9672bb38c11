#include "server/sender/lines.h"

#include "server/ipc/link.h"

struct sender_line *lines_hold(struct lines *lines, int64_t id)
{
    if (id == 0)
        return NULL;
    struct sender_line *line = index_find(&lines->by_id, KEY_OF(id));
    if (line == NULL) {
        line = xmalloc(sizeof *line);
        *line = (struct sender_line){ .id = id, .lines = lines };
        index_add(&lines->by_id, &line->entry, KEY_OF(line->id), line);
    }
    return sender_line_hold(line);
}

struct sender_line *sender_line_hold(struct sender_line *line)
{
    if (line != NULL)
        line->holders++;
    return line;
}

void sender_line_release(struct sender_line *line)
{
    if (line == NULL || --line->holders > 0)
        return;
    frame_send_number(line->lines->queue, LINK_LINE_CLOSED, line->id);
    index_remove(&line->lines->by_id, &line->entry);
    free(line);
}
