/* server/api/form.h - reads a request's parameters, whichever way they are written. */
#ifndef GODWIT_SERVER_API_FORM_H
#define GODWIT_SERVER_API_FORM_H

#include "server/api/request.h"

json_t *form_decode(struct span escaped); /* A new string, with each "%XX" undone. */

/* Empties the request's body, which is JSON, a URL-encoded form, a multipart form or nothing, into
 * a new object. A repeated form field is an array. NULL after a reply that says what is wrong. */
json_t *form_read(struct request *request);

/* The same in two steps. The first returns 200; or else the status to refuse with, and then *fields
 * is NULL and the cause is appended to error, which starts empty. */
int form_parse(struct request *request, json_t **fields, struct buf *error);
void form_refuse(struct request *request, int status, const char *cause);

#endif
