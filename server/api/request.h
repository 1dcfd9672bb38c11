/* server/api/request.h - one HTTP request, as a route sees it. A route may reply at any moment;
 * what is left of the body is then thrown away, and only `more` and `release` still come. */
#ifndef GODWIT_SERVER_API_REQUEST_H
#define GODWIT_SERVER_API_REQUEST_H

#include "base/endpoint.h"
#include "base/json.h"
#include "server/auth/api_credentials.h"
#include "server/intake/identity.h"

struct request;

/* Only `end` is required. */
struct handler {
    void (*begin)(struct request *request);
    void (*data)(struct request *request, struct span bytes); /* If NULL, they go to `body`. */
    void (*end)(struct request *request);  /* The body is whole: reply, now or later. */
    void (*more)(struct request *request); /* The client has taken the reply so far. */
    /* If `state` is set: once, when the reply or the client has gone. Cancel what is pending. */
    void (*release)(struct request *request);
    bool takes_mail; /* Its body may be as large as api.maxSize. */
};

struct parameters {
    bool refuse_others;
    const struct parameter *list; /* See parameters.h. */
};

/* access.c's own, but for what request_tenant() and request_credentials() give. */
struct admission {
    unsigned needed; /* The route's scope. */
    char token[DIGEST_TEXT_SIZE];
    int64_t account;
    struct identity identity;
    struct identity_lookup lookup;
    void (*proceed)(struct request *request);
};

struct request {
    const char *verb;
    const char *path; /* Not decoded. */
    struct endpoint peer;
    struct buf body;

    /* Set by the router. */
    const struct handler *handler;
    const char *caller; /* Stands for the token or the tenant; "" without either. */
    unsigned scopes;    /* What the caller may do. */
    const char *method; /* The name of a forwarded route, or of a script's. */
    struct parameters parameters;
    json_t *path_parameters;
    struct admission admission;

    void *state; /* The handler's. */
};

const char *request_header(const struct request *request, const char *name); /* Or NULL. */
json_t *request_query(const struct request *request);                        /* A new object. */
int request_socket(const struct request *request);                           /* Borrowed. */

const struct identity *request_tenant(const struct request *request); /* NULL for the operator. */
struct credentials request_credentials(const struct request *request);

/* While paused, neither `data` nor `end` comes. A reply ends the pause. */
void request_pause(struct request *request, bool paused);
void request_resume(void *request);
/* Counts memory that the handler holds against api.maxBuffered, until the request is over. False,
 * after a reply of 503, if there is no room. */
bool request_hold(struct request *request, size_t size);

/* Replaces the Content-Security-Policy, which otherwise allows nothing. `policy` must be static. */
void reply_policy(struct request *request, const char *policy);

/* These copy their arguments. A reply after the first is ignored. */
void reply_header(struct request *request, const char *name, const char *value); /* One at most. */
void reply_with(struct request *request, int status, const char *type, struct span body);
void reply_json(struct request *request, int status, json_t *body); /* Takes over body. */
/* ZoneMTA's two shapes: {"error"} from a route, and {"code", "message"} from before one. */
void reply_error(struct request *request, int status, const char *format, ...) PRINTF_LIKE(3);
void reply_refusal(struct request *request, int status, const char *code, const char *format, ...)
    PRINTF_LIKE(4);
/* A tenant gets the status that fits, and others 500, as from ZoneMTA. Retry-After marks what SMTP
 * would defer. */
void reply_failure(struct request *request, const struct failure *failure);
int status_of_mistake(const struct request *request); /* 400 for a tenant, and else 500. */

/* A reply in pieces. Each `more` is answered, later, by one reply_piece() or reply_cut(). */
void reply_begin(struct request *request, int status, const char *type, struct span first);
void reply_piece(struct request *request, struct span piece, bool last);
void reply_cut(struct request *request);

#endif
