/* proto/report/report.h - reads mail that reports on other mail: delivery status notices (RFC 3464
 * and 6533), bounces in free text, feedback reports (RFC 5965) and automatic replies (RFC 3834).
 * Any bytes may be given, and the work and the result are bounded. Anyone can write a report, so
 * nothing in the result is to be believed until it is tied to a delivery.
 * Replies are judged by the rules in use; see proto/reply_rule.h. */
#ifndef GODWIT_PROTO_REPORT_REPORT_H
#define GODWIT_PROTO_REPORT_REPORT_H

#include "base/buf.h"
#include "proto/failure.h"
#include "proto/return_path.h"

enum {
    REPORT_READ_LIMIT = 1 << 20, /* What follows so many bytes is not read, and need not be kept. */
    REPORT_RECIPIENT_LIMIT = 100,
    REPORT_HEADER_LIMIT = 64 << 10,
};

enum report_kind {
    REPORT_OTHER, /* Also word of success, a read receipt, and feedback that is no complaint. */
    REPORT_BOUNCE,
    REPORT_DELAY,
    REPORT_COMPLAINT,
    REPORT_AUTO_REPLY,
};

struct report_recipient {
    char *address; /* "" if the report does not say whom it is about. */
    /* For a complaint it is all zero. Otherwise its status and code are always set, and its cause
     * is the report's own words, which may be none. */
    struct failure reply;
    /* As in proto/reply_rule.h. For a complaint, "abuse", "fraud", "virus", "opt-out" or "other".
     */
    const char *category;
    bool dead; /* The address does not exist. Only in a bounce. */
};

/* What a report quotes of the message that it is about. Each is "" if it does not. */
struct report_origin {
    char *return_path; /* The returned header's Return-Path, as a bare address. */
    char *mail_from;   /* Original-Mail-From, as a bare address. */
    char *envelope_id; /* Original-Envelope-Id. */
    char *delivery;    /* The returned header's topmost DELIVERY_FIELD. */
    char *message_id;  /* The returned header's, with its brackets. */
};

/* Every text is UTF-8 on one line, of under 1,000 bytes. */
struct report {
    enum report_kind kind;
    /* A bounce, a delay and a complaint have at least one, and other kinds have none. A bounce
     * lists only those that failed. */
    struct report_recipient *recipients;
    size_t recipient_count;
    struct report_origin origin;
    struct buf returned_header; /* As in proto/header.h, but in any charset. It may be empty. */
};

/* Lines may end in CRLF, LF or CR, and a byte order mark or an mbox "From " line may come first.
 * Keeps nothing of the message. The caller frees the result with report_free(). */
struct report report_read(struct span message);
void report_free(struct report *report);

const char *report_kind_name(enum report_kind kind); /* As "auto-reply". */

#endif
