/* proto/report/text.h - finds wording and mail addresses in a report's text. */
#ifndef GODWIT_PROTO_REPORT_TEXT_H
#define GODWIT_PROTO_REPORT_TEXT_H

#include "base/buf.h"

enum { REPORT_LINE_LIMIT = 998 };

/* A case-blind regex, to be kept in a static variable. It is compiled at its first use. */
struct wording {
    const char *regex;
    struct pattern *compiled;
};

bool wording_is_in(struct wording *wording, struct span text); /* text may be any bytes. */

/* Finds the next mail address in running text, and moves *rest past it. */
bool text_next_address(struct span *rest, struct span *address);
struct span text_first_address(struct span text); /* Empty if there is none. */
bool text_same_address(struct span a, struct span b);

/* What lies between the start of text and `point`, which is within it. */
struct span text_before(struct span text, const char *point);
/* Appends text with each run of white space or control characters as one space, and none at
 * either end. */
void text_append_words(struct buf *out, struct span text);
char *text_dup_line(struct span text); /* The same as UTF-8, cut to fit. The caller frees it. */

#endif
