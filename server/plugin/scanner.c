#include "server/plugin/scanner.h"

#include "base/endpoint.h"
#include "base/log.h"

static bool came_by_smtp(const json_t *envelope)
{
    return json_is_truthy(json_object_get(envelope, "sessionId"));
}

/* A notice holds only what has passed already, and its refusal would hide a failure from a sender.
 */
bool scanner_looks_at(const struct scanner_config *settings, const json_t *envelope)
{
    struct span interface = json_span(json_object_get(envelope, "interface"));
    bool is_notice = span_is(interface, "bounce") && !came_by_smtp(envelope);
    return text_list_has(&settings->interfaces, interface) ||
           (!is_notice && text_list_has(&settings->interfaces, SPAN("*")));
}

/* Over HTTP, the origin is only what the caller claims, and so excuses nothing. */
bool scanner_decides(const struct scanner_config *settings, const json_t *envelope)
{
    struct endpoint origin;
    struct network network;
    if (!came_by_smtp(envelope) ||
        !endpoint_parse(json_span(json_object_get(envelope, "origin")), 0, &origin))
        return true;
    for (size_t i = 0; i < settings->ignore_origins.count; i++)
        if (network_parse(span_of(settings->ignore_origins.items[i]), &network) &&
            network_contains(&network, &origin))
            return false;
    return true;
}

void scan_open(struct scan *scan, const char *scanner, const struct scanner_config *settings,
               struct hook_turn *turn, const struct reader_events *events)
{
    const json_t *envelope = turn->arguments.values[0];
    scan->scanner = scanner;
    span_copy(scan->id, sizeof scan->id, json_span(json_object_get(envelope, "id")));
    scan->envelope = envelope;
    scan->defers_on_failure =
        span_is(span_of(settings->on_failure), "defer") && scanner_decides(settings, envelope);
    scan->timeout_ms = settings->timeout_ms;
    reader_open(&scan->reader, turn, events);
    hook_pass(turn);
}

void scan_fail(struct scan *scan, const char *cause)
{
    log_event(LEVEL_ERROR, "SCAN_FAILED", FIELD_TEXT("id", scan->id),
              FIELD_TEXT("scanner", scan->scanner),
              FIELD_TEXT("action", scan->defers_on_failure ? "defer" : "accept"),
              FIELD_TEXT("cause", cause));
    struct hook_result deferral = {
        HOOK_FAILED, failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                   "The message could not be scanned, try again later")
    };
    reader_close(&scan->reader, scan->defers_on_failure ? &deferral : NULL);
}
