/* server/net/http_loop.h - libcurl's transfers, driven by the loop. Use it through
 * server/net/http_client.h. */
#ifndef GODWIT_SERVER_NET_HTTP_LOOP_H
#define GODWIT_SERVER_NET_HTTP_LOOP_H

#include "base/libcurl.h"
#include "base/loop.h"

struct http_loop {
    CURLM *multi; /* Add transfers to it, and remove them when they end. */
    struct timer timer;
    void (*ended)(CURL *transfer, CURLcode code);
};

void http_loop_init(struct http_loop *loop, void (*ended)(CURL *transfer, CURLcode code));
void http_loop_free(struct http_loop *loop); /* It must have no transfers. Not from `ended`. */

#endif
