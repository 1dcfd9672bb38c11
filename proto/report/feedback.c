#include "proto/report/feedback.h"

#include "proto/header.h"
#include "proto/mime_header.h"
#include "proto/report/text.h"

#define OUTLOOK_RECIPIENT "X-HmXmrOriginalRecipient"

/* No recipient has objected to mail that failed DMARC (RFC 6591) or was not spam (RFC 6430). */
static const char *category_of(struct span type)
{
    static const char *const complaints[] = { "abuse", "fraud", "virus", "opt-out" };
    for (size_t i = 0; i < COUNT_OF(complaints); i++)
        if (span_starts(type, complaints[i]))
            return complaints[i];
    bool is_no_complaint = span_starts(type, "auth-failure") || span_starts(type, "dkim") ||
                           span_starts(type, "not-spam");
    return is_no_complaint ? NULL : "other";
}

static void add_each(struct passages *recipients, struct span fields, const char *name)
{
    for (struct header_field field; header_next(&fields, &field);) {
        struct span address =
            span_is(field.name, name) ? text_first_address(field.value) : SPAN("");
        if (address.len > 0)
            passages_add(recipients, address);
    }
}

bool feedback_read(const struct report_parts *parts, const char **category,
                   struct passages *recipients)
{
    static struct wording outlook_subject = { .regex = "^complaint about message from" };
    struct span header = buf_peek(&parts->header), returned = buf_peek(&parts->returned);
    struct span fields = buf_peek(&parts->fields);
    if (fields.len == 0 && span_is(mime_header_read(header).type, "multipart/report"))
        fields = buf_peek(&parts->text);
    struct header_field type;
    if (header_find(fields, "Feedback-Type", &type)) {
        *category = category_of(type.value);
        add_each(recipients, fields, "Original-Rcpt-To");
        add_each(recipients, fields, "Removal-Recipient");
    } else if (returned.len > 0 && wording_is_in(&outlook_subject, buf_peek(&parts->subject))) {
        *category = "abuse";
        add_each(recipients, returned, OUTLOOK_RECIPIENT);
    } else if (span_is(header_value(header, "X-Apple-Unsubscribe"), "true")) {
        *category = "opt-out";
        add_each(recipients, header, "From");
    } else {
        return false;
    }
    return true;
}
