/* server/compose/compose.h - makes a message from the fields that Nodemailer takes, for POST /send.
 * No text in them can add a header field or a part, and nothing is read from a file or a URL. */
#ifndef GODWIT_SERVER_COMPOSE_COMPOSE_H
#define GODWIT_SERVER_COMPOSE_COMPOSE_H

#include "base/json.h"

struct composed {
    struct buf message; /* Whole, with CRLF line ends. */
    char *from;         /* In its stored form, as are `to`. NULL if there is no sender. */
    char **to;          /* Without duplicates. May be none. */
    size_t to_count;
    char *warning;  /* Says what was left out, or is NULL. */
    json_t *fields; /* Those other keys of `envelope` that a caller may set, or NULL. */
};

/* hostname ends a Message-ID where there is no sender. *composed starts zeroed, and is to be freed
 * whatever the result. On failure appends a sentence for the caller to error. */
bool compose_message(const json_t *request, const char *hostname, struct composed *composed,
                     struct buf *error);
void composed_free(struct composed *composed);

#endif
