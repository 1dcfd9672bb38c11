/* proto/failure.h - why mail was refused or not delivered, made where the cause is known and
 * logged where it is acted on. Holds no pointers, so it can be copied and outlive a connection. */
#ifndef GODWIT_PROTO_FAILURE_H
#define GODWIT_PROTO_FAILURE_H

#include "base/alloc.h"
#include "base/wire.h"

/* RFC 3463. */
struct enhanced_status {
    unsigned short class, subject, detail;
};

#define STATUS(class, subject, detail) ((struct enhanced_status){ class, subject, detail })
#define STATUS_FORMAT "%u.%u.%u"
#define STATUS_ARG(status) (status).class, (status).subject, (status).detail

enum failure_scope { FAILED_RECIPIENT, FAILED_MESSAGE, FAILED_HOST };

struct failure {
    enum failure_scope scope;
    int code; /* SMTP code: 4xx may be retried, 5xx may not. */
    struct enhanced_status status;
    bool from_peer;    /* A bounce quotes the peer only if the peer said it. */
    int retry_after_s; /* If the client has sent too much: how long it is to wait. Else 0. */
    char cause[512];   /* One line of UTF-8, cut to fit. From a peer: its reply, codes included. */
};

struct failure failure_local(enum failure_scope scope, int code, struct enhanced_status status,
                             const char *format, ...) PRINTF_LIKE(4);
/* Sets the cause: control bytes become spaces, and malformed UTF-8 becomes '?'. */
void failure_set_cause(struct failure *failure, struct span cause);

void failure_put(struct buf *out, const struct failure *failure);
struct failure failure_get(struct wire *in);

#endif
