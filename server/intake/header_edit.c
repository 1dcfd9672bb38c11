#include "server/intake/header_edit.h"

#include <string.h>

#include "proto/date.h"
#include "proto/header.h"
#include "proto/line_length.h"
#include "proto/message_id.h"
#include "server/plugin/plugins.h"

/* The values are those of the topmost field of each name. */
struct survey {
    size_t fields, hops;
    struct span message_id, date, sending_zone;
};

/* The fields that are put on top, each in the place of any that came under its name. */
struct additions {
    bool originating_ip, date, message_id;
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
    int64_t now = wall_ms();
    if (date_ms <= now + 5 * MINUTE_MS)
        return 0;
    return date_ms < now + SCHEDULE_LIMIT_MS ? date_ms : now + SCHEDULE_LIMIT_MS;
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
        .date = !dated && text_list_has(&settings->add_missing, SPAN("date")),
        .message_id = survey->message_id.len == 0 &&
                      text_list_has(&settings->add_missing, SPAN("message-id")),
    };
    if (added.originating_ip)
        buf_printf(&edited->fields, "X-Originating-IP: [%s]\r\n", envelope->origin);
    if (added.date) {
        char date[HEADER_DATE_SIZE];
        header_format_date(date, wall_ms());
        buf_printf(&edited->fields, "Date: %s\r\n", date);
    }
    if (added.message_id) {
        buf_append(&edited->fields, SPAN("Message-ID: "));
        message_id_new(&edited->fields, envelope->from, config->hostname);
        buf_append(&edited->fields, SPAN("\r\n"));
    }
    return added;
}

static bool is_removed(struct span name, const struct additions *added)
{
    return span_is(name, "x-sending-zone") ||
           (added->originating_ip && span_is(name, "x-originating-ip")) ||
           (added->date && span_is(name, "date")) ||
           (added->message_id && span_is(name, "message-id"));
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
        if ((completes || envelope->from_header) && span_is(field.name, "bcc")) {
            buf_append(&edited->bcc, field.value);
            buf_append_byte(&edited->bcc, ',');
        } else if (!completes || !is_removed(field.name, &added)) {
            append_folded_field(&edited->fields, field.line);
        }
    }
    size_t column = 0;
    if (!refuse_long_lines || lines_fit(&column, buf_peek(&edited->fields)))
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
    free(edited->requested_zone);
    *edited = (struct edited_header){ 0 };
}
