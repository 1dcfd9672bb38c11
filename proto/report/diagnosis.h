/* proto/report/diagnosis.h - finds the reply in what a bounce says of one recipient, gives it the
 * form that it had on the wire, and has the reply rules judge it. */
#ifndef GODWIT_PROTO_REPORT_DIAGNOSIS_H
#define GODWIT_PROTO_REPORT_DIAGNOSIS_H

#include "proto/report/report.h"

/* Any of it may be empty. */
struct evidence {
    struct span status, diagnostic; /* The values of the fields of RFC 3464. */
    struct span passage;            /* What the text says of this recipient alone. */
    struct span shared;             /* What it says of all of them. */
    struct span subject;
    bool is_delay;
    bool is_one_of_many; /* Less of it is then read, which bounds the work for a whole report. */
};

/* Sets the recipient's reply, category and `dead`. */
void diagnose(const struct evidence *evidence, struct report_recipient *recipient);
bool quotes_refusal(struct span text); /* Whether it holds a 4xx or 5xx reply, or such a status. */

#endif
