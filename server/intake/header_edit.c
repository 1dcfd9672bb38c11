#include "server/intake/header_edit.h"

#include <string.h>

#include "proto/author.h"
#include "proto/date.h"
#include "proto/header.h"
#include "proto/header_decode.h"
#include "proto/line_length.h"
#include "proto/message_id.h"
#include "proto/tags.h"
#include "server/hook/plugin.h"

enum { TAGS_FIELD_LIMIT = 8 << 10 };

/* The values are those of the topmost field of each name. */
struct survey {
    size_t fields, hops;
    struct span from, message_id, date, sending_zone;
    bool is_signed;
};

/* The fields that are put on top, each in the place of any that came under its name. */
struct additions {
    bool originating_ip, from, date, message_id;
};

static struct survey survey_header(struct span header)
{
    struct survey survey = { 0 };
    for (struct header_field field; header_next(&header, &field); survey.fields++) {
        if (span_is(field.name, "received"))
            survey.hops++;
        else if (span_is(field.name, "message-id") && survey.message_id.len == 0)
            survey.message_id = field.value;
        else if (span_is(field.name, "date") && survey.date.len == 0)
            survey.date = field.value;
        else if (span_is(field.name, "x-sending-zone") && survey.sending_zone.len == 0)
            survey.sending_zone = field.value;
        else if (span_is(field.name, "from") && survey.from.len == 0)
            survey.from = field.value;
        else
            survey.is_signed |= header_is_signature(field.name);
    }
    return survey;
}

static bool check_survey(const struct config *config, enum plugin_context context,
                         const struct survey *survey, struct failure *refusal)
{
    if (survey->fields > HEADER_FIELD_LIMIT)
        *refusal = failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                                 "Message header has more than %d fields", HEADER_FIELD_LIMIT);
    else if ((int64_t)survey->hops > config->headers.max_hops &&
             plugin_runs_in(config, "core/delivery-loop", context))
        *refusal = failure_local(FAILED_MESSAGE, 554, STATUS(5, 4, 6),
                                 "Mail loop detected: %zu Received fields", survey->hops);
    else
        return true;
    return false;
}

/* An origin may be a caller's claim, so it goes into a field only if it looks like an address. */
static bool is_remote_origin(const char *origin)
{
    return origin != NULL && origin[0] != '\0' &&
           origin[strspn(origin, "0123456789abcdefABCDEF.:")] == '\0' &&
           strcmp(origin, "127.0.0.1") != 0 && strcmp(origin, "::1") != 0;
}

static int64_t scheduled_time(int64_t date_ms)
{
    return date_ms > wall_ms() + 5 * MINUTE_MS ? date_ms : 0;
}

/* Mending a field would break the client's own signature. */
static bool may_write(const struct header_config *settings, const struct survey *survey,
                      const char *name, struct span present)
{
    return text_list_has(&settings->add_missing, span_of(name)) &&
           (present.len == 0 || !survey->is_signed);
}

static struct additions apply_defaults(const struct config *config, const struct envelope *envelope,
                                       const struct survey *survey, struct edited_header *edited)
{
    const struct header_config *settings = &config->headers;
    int64_t date_ms = 0;
    bool dated = date_parse(survey->date, &date_ms);
    if (dated && settings->future_date)
        edited->defer_until_ms = scheduled_time(date_ms);
    if (survey->sending_zone.len > 0 &&
        text_list_has(&settings->allow_routing_headers, span_of(envelope->interface)))
        edited->requested_zone = span_dup(survey->sending_zone);

    struct additions added = {
        .originating_ip = settings->originating_ip && is_remote_origin(envelope->origin),
        .from = !author_is_well_formed(survey->from) &&
                may_write(settings, survey, "from", survey->from),
        .date = !(dated && date_is_well_formed(survey->date)) &&
                may_write(settings, survey, "date", survey->date),
        .message_id = !message_id_is_well_formed(survey->message_id) &&
                      may_write(settings, survey, "message-id", survey->message_id),
    };
    if (added.originating_ip)
        buf_printf(&edited->fields, "X-Originating-IP: [%s]\r\n", envelope->origin);
    if (added.date) {
        char date[HEADER_DATE_SIZE];
        header_format_date(date, dated ? date_ms : wall_ms());
        buf_printf(&edited->fields, "Date: %s\r\n", date);
    }
    if (added.message_id) {
        buf_append(&edited->fields, SPAN("Message-ID: "));
        message_id_mend(&edited->fields, survey->message_id, envelope->from, config->hostname);
        buf_append(&edited->fields, SPAN("\r\n"));
    }
    if (added.from) {
        buf_append(&edited->fields, SPAN("From: "));
        author_mend(&edited->fields, survey->from, envelope->from, config->hostname);
        buf_append(&edited->fields, SPAN("\r\n"));
    }
    return added;
}

static bool is_removed(struct span name, const struct additions *added)
{
    return span_is(name, "x-sending-zone") ||
           (added->originating_ip && span_is(name, "x-originating-ip")) ||
           (added->from && span_is(name, "from")) || (added->date && span_is(name, "date")) ||
           (added->message_id && span_is(name, "message-id"));
}

/* Large providers refuse a second Date or Message-ID, so only the first that has a value stays. */
static bool is_repeat(const struct header_config *settings, const struct survey *survey,
                      const struct header_field *field)
{
    bool is_date = span_is(field->name, "date");
    if (!is_date && !span_is(field->name, "message-id"))
        return false;
    struct span first = is_date ? survey->date : survey->message_id;
    return first.len > 0 && field->value.ptr != first.ptr &&
           may_write(settings, survey, is_date ? "date" : "message-id", first);
}

/* False if folding at white space was not enough. */
static bool fold_long_lines(struct buf *fields)
{
    if (lines_fit(&(size_t){ 0 }, buf_peek(fields)))
        return true;
    struct buf folded = { 0 };
    bool is_exact = header_fold(buf_peek(fields), &folded);
    buf_free(fields);
    *fields = folded;
    return is_exact;
}

static bool take_tags(struct span value, struct buf *tags, struct failure *refusal)
{
    struct buf decoded = { 0 };
    header_decode(span_head(value, TAGS_FIELD_LIMIT), &decoded);
    const char *fault =
        value.len > TAGS_FIELD_LIMIT ? "The field is too long" : tags_add(tags, buf_peek(&decoded));
    buf_free(&decoded);
    if (fault != NULL)
        *refusal = failure_local(FAILED_MESSAGE, 550, STATUS(5, 6, 0), TAGS_FIELD ": %s", fault);
    return fault == NULL;
}

bool header_edit(const struct config *config, const struct envelope *envelope, struct span header,
                 bool refuse_long_lines, struct edited_header *edited, struct failure *refusal)
{
    enum plugin_context context = envelope->session_id != NULL ? CONTEXT_RECEIVER : CONTEXT_MAIN;
    bool completes = plugin_runs_in(config, "core/default-headers", context);
    struct survey survey = survey_header(header);
    if (!check_survey(config, context, &survey, refusal))
        return false;
    struct additions added = { 0 };
    if (completes)
        added = apply_defaults(config, envelope, &survey, edited);
    for (struct header_field field; header_next(&header, &field);) {
        bool is_blind = span_is(field.name, "bcc") || span_is(field.name, "resent-bcc");
        if (span_is(field.name, TAGS_FIELD)) {
            if (!take_tags(field.value, &edited->tags, refusal))
                return false;
        } else if ((completes || envelope->from_header) && is_blind) {
            if (span_is(field.name, "bcc")) {
                buf_append(&edited->bcc, field.value);
                buf_append_byte(&edited->bcc, ',');
            }
        } else if (!completes || !(is_removed(field.name, &added) ||
                                   is_repeat(&config->headers, &survey, &field))) {
            buf_append(&edited->fields, field.line);
            buf_append(&edited->fields, SPAN("\r\n"));
        }
    }
    if (fold_long_lines(&edited->fields) || !refuse_long_lines)
        return true;
    *refusal = long_line_refusal();
    return false;
}

struct failure long_line_refusal(void)
{
    return failure_local(FAILED_MESSAGE, 550, STATUS(5, 6, 0),
                         "Message has a line of more than %d bytes", LINE_LIMIT);
}

void edited_header_free(struct edited_header *edited)
{
    buf_free(&edited->fields);
    buf_free(&edited->bcc);
    buf_free(&edited->tags);
    free(edited->requested_zone);
    *edited = (struct edited_header){ 0 };
}
