/* server/sender/http_delivery.h - posts one message to its route's URL, as the body comes in. */
#ifndef GODWIT_SERVER_SENDER_HTTP_DELIVERY_H
#define GODWIT_SERVER_SENDER_HTTP_DELIVERY_H

#include "server/sender/body.h"
#include "server/sender/sender.h"

struct http_delivery;

/* Borrows all it is given. */
struct http_delivery_request {
    struct sender_process *sender;
    const struct route *route;
    const char *from;
    struct span header; /* With the blank line after it. */
    struct body *body;  /* Its first chunk has come, and no other was asked for. */
    /* Once, from the loop. It may free the delivery. */
    void (*done)(void *arg, const struct result *result, const struct hop *hop);
    void *arg;
};

struct http_delivery *http_delivery_start(const struct http_delivery_request *request);
/* For each later chunk that the body accepted. */
void http_delivery_add_chunk(struct http_delivery *delivery, struct span chunk);
bool http_delivery_is_under_way(const struct http_delivery *delivery); /* Some of it has left. */
/* Cuts off a form that is under way, and clears *handle, which may be NULL. */
void http_delivery_free(struct http_delivery **handle);

#endif
