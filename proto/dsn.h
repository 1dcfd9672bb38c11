/* proto/dsn.h - composes delivery status notifications (RFC 3464, RFC 6533). */
#ifndef GODWIT_PROTO_DSN_H
#define GODWIT_PROTO_DSN_H

#include "base/buf.h"
#include "proto/failure.h"

enum dsn_action { DSN_FAILED, DSN_DELAYED, DSN_RELAYED, DSN_DELIVERED };

/* Everything is borrowed, and none of it is trusted. */
struct dsn {
    enum dsn_action action;
    const char *daemon_name, *daemon_address; /* From. */
    const char *reporting_mta;
    const char *notice_id; /* The notice's own queue id: makes its Message-ID and boundary. */
    const char *queue_id, *sender, *recipient;
    const char *remote_mta;        /* "" if no host was reached. */
    const struct failure *failure; /* Or the acceptance. */
    struct span envid, orcpt;      /* As in proto/dsn_parameters.h; left out unless valid. */
    struct span original_header;   /* As in proto/header.h. Only its first 64 kB are quoted. */
    /* Unless NULL, a failure returns the whole message, if a MIME part can hold that unencoded. */
    const struct span *original_body;
    int64_t arrival_ms, now_ms;
    int64_t retry_until_ms; /* DSN_DELAYED only; 0 if it is not known. */
};

/* Why mail from this envelope sender must get no notice, or NULL if it may. The header has no say:
 * notices come from the null sender, which is enough to prevent loops. */
const char *dsn_unwanted(const char *sender);
/* Appends the whole notice, header and body, with CRLF line ends. */
void dsn_compose(const struct dsn *dsn, struct buf *out);

#endif
