/* server/api/forward.h - routes that the queue process answers. The API checks who is asking, and
 * calls the method (server/ipc/methods.h) with
 *     {"path": {NAME: text}, "query": {NAME: text}, "body": the JSON or form, or {}}.
 * The answer is the reply. One that comes in pieces is streamed, each asked for as the client takes
 * the last; if a later piece fails, the connection is cut so that the client notices. */
#ifndef GODWIT_SERVER_API_FORWARD_H
#define GODWIT_SERVER_API_FORWARD_H

struct forwarded_route {
    const char *verb;
    const char *path; /* As "/message/:id/:seq". The last parameter may be empty. */
    const char *method;
};

/* Ends with a NULL verb. A token that may only read gets each GET, so none may change anything. */
extern const struct forwarded_route queue_routes[];

#endif
