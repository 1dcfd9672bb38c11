/* proto/tlsrpt/report.h - writes a day's TLS report, and the message that carries it (RFC 8460 4
 * and 5). */
#ifndef GODWIT_PROTO_TLSRPT_REPORT_H
#define GODWIT_PROTO_TLSRPT_REPORT_H

#include "base/json.h"

#define TLSRPT_MEDIA_TYPE "application/tlsrpt+gzip"

/* All of it is borrowed. */
struct tlsrpt_report {
    const char *id;           /* Letters and digits. */
    const char *from;         /* An address in its stored form. */
    const char *organization; /* NULL for the domain of that address. */
    const char *domain;
    int64_t start_ms; /* Of the day. */
    json_t *tally;
};

void tlsrpt_report_write(const struct tlsrpt_report *report, struct buf *out); /* Gzipped JSON. */
/* Appends the whole message, with CRLF line ends. `to` is in its stored form. */
void tlsrpt_report_write_mail(const struct tlsrpt_report *report, const char *to, int64_t now_ms,
                              struct buf *out);

#endif
