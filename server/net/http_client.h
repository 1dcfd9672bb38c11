/* server/net/http_client.h - HTTP and HTTPS requests that never block and always end: libcurl on
 * the loop, with names looked up by our resolver. It follows no redirect and uses no proxy.
 * libcurl is set up by the first client, so make one only when there is something to ask.
 *
 * `done` runs once, from the loop and never from inside an http_ call, unless the request is
 * cancelled. *handle must be NULL at the start and stay where it is; it is cleared before
 * `done`. */
#ifndef GODWIT_SERVER_NET_HTTP_CLIENT_H
#define GODWIT_SERVER_NET_HTTP_CLIENT_H

#include <openssl/x509_vfy.h>

#include "server/net/resolver.h"

struct http_client;
struct http_call;

/* Valid during `done`. Its texts are untrusted. */
struct http_response {
    const char *error;        /* Why there is no whole response, or NULL. */
    const char *shortage;     /* With an error: what this machine lacked, or NULL. Static text. */
    bool distrusted;          /* The error is that the certificate did not pass. */
    const char *host;         /* The URL's; "" if it has none. */
    long status;              /* 0 if none came. */
    const char *content_type; /* "" if it has none. */
    const char *location;     /* Where a redirect points, or NULL. */
    struct span header;       /* As in proto/header.h, without the status line. */
    struct span body;
};

struct http_request {
    const char *url;        /* Copied. */
    const char *user_agent; /* Copied; NULL for none. */
    /* Copied, and ended by a NULL name; or NULL. A malformed one fails the call. */
    const struct text_pair *fields;
    const char *user, *password; /* Copied. For Basic authentication, unless NULL. */
    int64_t timeout_ms;          /* For all of it, from the look-up to the last byte. */
    size_t response_limit;       /* A longer body is an error. */
    bool local_name;             /* The operator named the host: see resolver_find_host(). */
    bool ipv4_only;
    /* Why an address must not be used, or NULL. Ends "an address that ...". May be NULL. */
    const char *(*objection)(void *arg, const struct endpoint *address);
    void (*done)(void *arg, const struct http_response *response);
    void *arg;
};

/* A body that is sent in chunks as it comes, on a connection of its own. */
struct http_upload {
    const char *content_type; /* Copied. */
    /* Gives up to *size bytes and sets *size. False if no more will follow. If it has none for now,
     * it is not asked again until http_resume(). It gets the request's arg, and must not cancel. */
    bool (*read)(void *arg, char *to, size_t *size);
    /* Once the body has begun, these replace the request's timeout: for each pause in it, and for
     * the response after it. */
    int64_t pause_timeout_ms, end_timeout_ms;
};

/* Borrows both. An HTTPS server's certificate must chain to `trusted`, or with NULL to one of the
 * system's authorities. */
struct http_client *http_client_new(struct resolver *resolver, X509_STORE *trusted);
/* No call may be open. Clears *handle, which may be NULL. */
void http_client_free(struct http_client **handle);

void http_get(struct http_client *client, struct http_call **handle,
              const struct http_request *request);
void http_post(struct http_client *client, struct http_call **handle,
               const struct http_request *request, const struct http_upload *upload);
/* Any method, with a body that is at hand, which is copied. content_type may be NULL. */
void http_send(struct http_client *client, struct http_call **handle,
               const struct http_request *request, const char *method, const char *content_type,
               struct span body);
void http_resume(struct http_call *call);
void http_cancel(struct http_call **handle); /* Harmless when nothing is pending. */

/* The host that a request for the URL would go to, which the caller frees; NULL if it would fail.
 */
char *http_host_of(const char *url);

/* Appends NAME=VALUE to a URL-encoded form. A NULL value adds nothing. */
void http_form_add(struct buf *form, const char *name, const char *value);

#endif
