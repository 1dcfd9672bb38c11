/* server/net/stream.h - a buffered, non-blocking TCP connection that can switch to TLS.
 * Callbacks come from the loop, never from inside a stream_ call, and may free the stream.
 * Timeouts are the owner's. */
#ifndef GODWIT_SERVER_NET_STREAM_H
#define GODWIT_SERVER_NET_STREAM_H

#include <openssl/ssl.h>

#include "base/buf.h"
#include "base/endpoint.h"

/* Reading stops while this much input is unconsumed. */
enum { STREAM_INPUT_LIMIT = 256 << 10 };

struct stream;

struct stream_events {
    void (*connected)(void *arg); /* stream_connect() only. */
    void (*secured)(void *arg);   /* The TLS handshake is over. */
    void (*readable)(void *arg);  /* More input came. */
    void (*wrote)(void *arg);     /* Some output left; see stream_unsent(). May be NULL. */
    /* Once, after `readable` for all that came; unconsumed input stays readable. cause is NULL if
     * the peer merely finished sending, and then output still flows. */
    void (*closed)(void *arg, const char *cause);
};

/* Takes over a connected, non-blocking socket. events must outlive the stream. */
struct stream *stream_new(int fd, const struct stream_events *events, void *arg);
/* local may be NULL. Every failure, even an immediate one, arrives through `closed`. */
struct stream *stream_connect(const struct endpoint *remote, const struct endpoint *local,
                              const struct stream_events *events, void *arg);
struct stream *stream_connect_unix(struct span path, const struct stream_events *events, void *arg);
/* Writes what the socket takes at once, closes it, and clears *handle, which may be NULL. */
void stream_free(struct stream **handle);

struct span stream_input(const struct stream *stream); /* Valid until consumed or the next turn. */
void stream_consume(struct stream *stream, size_t count);

/* Append to the result; it leaves at the end of this turn of the loop. The owner bounds it. */
struct buf *stream_output(struct stream *stream);
size_t stream_unsent(const struct stream *stream);

/* Takes over tls, which is in the accept or connect state. Unconsumed input is thrown away, and
 * output queued so far leaves in the clear before the handshake. Write again after `secured`. */
void stream_start_tls(struct stream *stream, SSL *tls);
/* The same, where the unconsumed input is the start of the peer's handshake. */
void stream_start_tls_with_input(struct stream *stream, SSL *tls);
/* After a certificate callback said to wait. */
void stream_resume_handshake(struct stream *stream);
SSL *stream_tls(const struct stream *stream); /* Borrowed; NULL until `secured`. */
/* After `closed`: what this machine lacked, if that broke it (see shortage.h), or else NULL. */
const char *stream_shortage(const struct stream *stream);
int stream_socket(const struct stream *stream); /* Borrowed. */
bool stream_local_endpoint(const struct stream *stream, struct endpoint *local);

#endif
