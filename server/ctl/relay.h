/* server/ctl/relay.h - asks a running relay over its HTTP API, and waits for the answer. */
#ifndef GODWIT_SERVER_CTL_RELAY_H
#define GODWIT_SERVER_CTL_RELAY_H

#include <curl/curl.h>

#include "base/json.h"
#include "server/ctl/command.h"
#include "server/ctl/locate.h"

struct relay {
    struct location location;
    int64_t timeout_seconds;
    CURL *transfer;
    /* Of the last request: an exit status, and unless that is success, the cause. */
    int status;
    struct buf cause;
    /* If set, it is asked at least once a second during a request; false abandons that. */
    bool (*keep_waiting)(void *arg);
    void *arg;
};

/* Borrowed. */
struct relay_request {
    const char *method;      /* NULL for GET. */
    const char *const *path; /* Its segments, as PATH() makes them. */
    json_t *parameters;      /* For GET the query, all text; else the body. May be NULL. */
};

#define PATH(...) ((const char *const[]){ __VA_ARGS__, NULL })

extern const struct command_option relay_options[];

/* Runs the command's `with_relay`. If that returns the status of a request that failed, complains
 * of the cause. */
int relay_run(const struct arguments *arguments);

/* An object that the caller owns, or NULL. */
json_t *relay_ask(struct relay *relay, const struct relay_request *request);

/* Follows the cursor, in the request's parameters, until the end or until `take` returns false.
 * Returns relay->status. */
typedef bool relay_page_fn(void *arg, json_t *page);
int relay_page_through(struct relay *relay, const struct relay_request *request,
                       relay_page_fn *take, void *arg);

/* For an answer of any type and size. Returns relay->status. */
typedef bool relay_piece_fn(void *arg, struct span piece);
int relay_stream(struct relay *relay, const struct relay_request *request, relay_piece_fn *take,
                 void *arg);

#endif
