/* server/net/http_loop.h - libcurl's transfers, driven by the loop. Use it through
 * server/net/http_client.h. */
#ifndef GODWIT_SERVER_NET_HTTP_LOOP_H
#define GODWIT_SERVER_NET_HTTP_LOOP_H

#include "base/libcurl.h"
#include "base/loop.h"

struct http_loop {
    CURLM *multi; /* NULL until it is opened. Add transfers, and remove them when they end. */
    struct timer timer;
    void (*ended)(CURL *transfer, CURLcode code);
    /* The transfer now reads from that socket, or with -1 from none. It may be libcurl's own. */
    void (*reads)(CURL *transfer, int fd);
};

void http_loop_init(struct http_loop *loop, void (*ended)(CURL *transfer, CURLcode code),
                    void (*reads)(CURL *transfer, int fd));
bool http_loop_open(struct http_loop *loop); /* False if descriptors or memory are lacking. */
void http_loop_free(struct http_loop *loop); /* It must have no transfers. Not from `ended`. */

#endif
