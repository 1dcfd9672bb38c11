/* server/ctl/cat.c - prints a queued message. */
#include <string.h>
#include <unistd.h>

#include "server/ctl/output.h"
#include "server/ctl/relay.h"

enum { LONGEST_CHARACTER = 4 };

static bool print_exactly(void *arg, struct span piece)
{
    return fwrite(piece.ptr, 1, piece.len, stdout) == piece.len;
}

/* Leaves the last `kept` bytes, which the next piece may complete. */
static void print_safely(struct buf *pending, size_t kept)
{
    struct buf shown = { 0 };
    struct span rest = buf_peek(pending);
    while (rest.len > kept) {
        size_t length = utf8_char_length(rest);
        struct span character = span_head(rest, length > 0 ? length : 1);
        if (rest.ptr[0] == '\n' || rest.ptr[0] == '\t')
            buf_append(&shown, character);
        else if (!span_starts(rest, "\r\n"))
            text_append(&shown, character, SIZE_MAX);
        rest = span_skip(rest, character.len);
    }
    fputs(buf_text(&shown), stdout);
    buf_free(&shown);
    buf_consume(pending, buf_len(pending) - rest.len);
}

static bool print_for_terminal(void *pending, struct span piece)
{
    buf_append(pending, piece);
    print_safely(pending, LONGEST_CHARACTER - 1);
    return !ferror(stdout);
}

static int cat(struct relay *relay, const struct arguments *arguments)
{
    struct buf pending = { 0 };
    json_t *query = option_given(arguments, "body") ? json_pack("{ss}", "body", "yes") : NULL;
    relay_stream(relay,
                 &(struct relay_request){ NULL, PATH("fetch", arguments->operands[0]), query },
                 isatty(STDOUT_FILENO) ? print_for_terminal : print_exactly, &pending);
    print_safely(&pending, 0);
    buf_free(&pending);
    json_decref(query);
    return relay->status;
}

const struct command cat_command = {
    .name = "cat",
    .operands = "ID",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "print a queued message",
    .details = "A file or pipe gets its exact bytes, and a terminal a harmless form.\n",
    .options = { OPTIONS({ "body", NULL, "leave the header out" }), relay_options },
    .with_relay = cat,
};
