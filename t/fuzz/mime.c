/* t/fuzz/mime.c - the walk through a message's parts, which is the same wherever it is cut. */
#include <string.h>

#include "server/plugin/mime_walk.h"
#include "t/fuzz/fuzz.h"

struct seen {
    struct buf all;
    bool in_part;
};

static bool on_begin(void *arg, const char *type, const char *name)
{
    struct seen *seen = arg;
    assert(!seen->in_part && strchr(type, '/') != NULL && strpbrk(type, "ABCDEFGHIJKLM") == NULL);
    buf_printf(&seen->all, "<%s %s>", type, name != NULL ? name : "");
    seen->in_part = strcmp(type, "text/html") != 0;
    return seen->in_part;
}

static void on_content(void *arg, struct span decoded)
{
    struct seen *seen = arg;
    assert(seen->in_part);
    buf_append(&seen->all, decoded);
}

static void on_end(void *arg)
{
    struct seen *seen = arg;
    assert(seen->in_part);
    seen->in_part = false;
}

static struct buf walk_through(struct span message, bool in_pieces)
{
    static const struct mime_events events = { on_begin, on_content, on_end };
    struct seen seen = { 0 };
    struct mime_walk *walk = mime_walk_new(&events, &seen);
    while (in_pieces && message.len > 0)
        mime_walk_write(walk, fuzz_piece(&message));
    mime_walk_write(walk, message);
    mime_walk_end(walk);
    mime_walk_free(&walk);
    assert(!seen.in_part);
    return seen.all;
}

void fuzz(struct span input)
{
    struct buf whole = walk_through(input, false), joined = walk_through(input, true);
    assert(span_equal(buf_peek(&whole), buf_peek(&joined)));
    buf_free(&whole);
    buf_free(&joined);
}
