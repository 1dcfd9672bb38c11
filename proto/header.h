/* proto/header.h - a message's top-level header, kept as the bytes that go on the wire: whole
 * fields, each ending in CRLF, without the blank line after them. */
#ifndef GODWIT_PROTO_HEADER_H
#define GODWIT_PROTO_HEADER_H

#include "base/span.h"

/* All three point into the header. */
struct header_field {
    struct span line;  /* The whole field with its folds, without the final CRLF. */
    struct span name;  /* Trimmed. Empty for a line with no colon. */
    struct span value; /* Trimmed, folds kept. */
};

bool header_next(struct span *rest, struct header_field *field); /* False at the end. */
/* The topmost field of that name, case-blind. */
bool header_find(struct span header, const char *name, struct header_field *field);
struct span header_value(struct span header, const char *name); /* Empty if there is none. */
size_t header_count(struct span header, const char *name);
bool header_is_signature(
    struct span name); /* Whether a field of that name is one, by DKIM or ARC. */
/* The name in the earliest Received field's "(Authenticated sender: NAME)". Else a NULL pointer. */
struct span header_first_login(struct span header);

enum { HEADER_DATE_SIZE = 32 };
/* As "Fri, 25 Dec 2026 02:35:04 +0000". */
void header_format_date(char date[HEADER_DATE_SIZE], int64_t unix_ms);

#endif
