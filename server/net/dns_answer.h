/* server/net/dns_answer.h - what a DNS question came to, and the reader of responses. No I/O. */
#ifndef GODWIT_SERVER_NET_DNS_ANSWER_H
#define GODWIT_SERVER_NET_DNS_ANSWER_H

#include "base/buf.h"
#include "base/endpoint.h"

enum { DNS_NAME_SIZE = 256, DNS_RECORD_LIMIT = 64 };

/* The values are those on the wire. */
enum dns_type {
    DNS_A = 1,
    DNS_CNAME = 5,
    DNS_PTR = 12,
    DNS_MX = 15,
    DNS_TXT = 16,
    DNS_AAAA = 28,
    DNS_TLSA = 52,
};

enum dns_status {
    DNS_FOUND,     /* At least one record. */
    DNS_NO_DATA,   /* The name exists, without records of this type. */
    DNS_NO_DOMAIN, /* The name does not exist, or cannot. */
    DNS_FAILED,    /* Nothing is known. */
};

struct dns_record {
    struct endpoint address; /* A and AAAA, with port 0. */
    char *name;              /* MX, PTR, CNAME: untrusted, with no final dot; the root is "". */
    unsigned preference;     /* MX. */
    struct buf data;         /* TXT: its strings joined. TLSA: as on the wire. */
};

/* Owns its records and its alias. */
struct dns_answer {
    enum dns_status status;
    const char *error; /* Static text, for DNS_FAILED. */
    bool shortage;     /* It failed because this machine lacks what `error` says. */
    struct dns_record *records;
    size_t count;
    char *alias;    /* Where the name's CNAME records lead, or NULL. */
    int64_t ttl_ms; /* The shortest of its records and aliases. */
    bool secure;    /* The name server says that DNSSEC proves all of it, or the absence. */
};

/* A response that is malformed, has an error code or only refers elsewhere gives DNS_FAILED. */
struct dns_answer dns_answer_read(struct span response, enum dns_type type);
/* Takes over the record's name and data. Records beyond DNS_RECORD_LIMIT are dropped. */
void dns_answer_add(struct dns_answer *answer, struct dns_record record);
void dns_answer_add_address(struct dns_answer *answer, enum dns_type type, const void *bytes);
/* The MX hosts in lower case, sorted, with spaces between them. The caller frees it. */
char *dns_answer_site(const struct dns_answer *answer);
void dns_answer_free(struct dns_answer *answer);

#endif
