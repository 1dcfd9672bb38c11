/* server/api/form.h - reads a request's parameters, whichever way they are written. */
#ifndef GODWIT_SERVER_API_FORM_H
#define GODWIT_SERVER_API_FORM_H

#include "server/api/request.h"

json_t *form_decode(struct span escaped); /* A new string, with each "%XX" undone. */

/* Empties the request's body, which is JSON, a URL-encoded form, a multipart form or nothing, into
 * a new object. A repeated form field is an array. NULL after a reply that says what is wrong. */
json_t *form_read(struct request *request);

#endif
