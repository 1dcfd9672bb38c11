/* proto/capabilities.h - what a server offers in its reply to EHLO. Zeroed, it offers nothing. */
#ifndef GODWIT_PROTO_CAPABILITIES_H
#define GODWIT_PROTO_CAPABILITIES_H

#include "proto/reply.h"

struct capabilities {
    bool pipelining, chunking, size, eight_bit_mime, smtputf8, starttls, dsn, require_tls;
    unsigned mechanisms; /* A set of enum sasl_mechanism. */
};

struct capabilities capabilities_read(const struct reply *ehlo);

#endif
