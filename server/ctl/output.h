/* server/ctl/output.h - prints text that others wrote so that it stays text. Control characters,
 * those that reorder or hide text, and what the locale cannot show become "\x1b" or "\u202e". */
#ifndef GODWIT_SERVER_CTL_OUTPUT_H
#define GODWIT_SERVER_CTL_OUTPUT_H

#include <stdio.h>

#include "base/json.h"

/* clang-format off */
#define JSON_OPTION { "json", NULL, "print JSON, for scripts" }
/* clang-format on */

/* Appends the safe form, ending in "..." if it needs more than max_width terminal cells. Returns
 * its width. */
size_t text_append(struct buf *out, struct span text, size_t max_width);
size_t text_width(struct span text); /* Of the safe form. */

/* Each prints one safe line, and adds the newline. */
void say(const char *format, ...) PRINTF_LIKE(1);
void complain(const char *format, ...) PRINTF_LIKE(1); /* To stderr, after the program's name. */
void complain_lines(struct span lines);

/* In cells. SIZE_MAX each, unless stdout is a terminal that knows its size. */
struct window {
    size_t width, height;
};

struct window window_size(void);

void print_json(const json_t *value); /* On one line, in ASCII. */

#endif
