/* core/clamav: streams each message to clamd with INSTREAM, and refuses what it finds infected. */
#include <arpa/inet.h>

#include "server/event/event.h"
#include "server/net/services.h"
#include "server/net/stream.h"
#include "server/plugin/built_in.h"
#include "server/plugin/scanner.h"
#include "storage/envelope.h"

enum {
    /* Gathered before connecting, so that a slow client seldom keeps one of clamd's threads. */
    WINDOW = 256 << 10,
    REPLY_LIMIT = 1024,
};

struct virus_scan {
    struct scan scan;
    struct buf early; /* Output from before there is a stream. */
    char *host;
    uint16_t port;
    enum dns_type family;
    struct lookup *lookup;
    struct stream *stream;
    struct timer patience;
    bool ended;
};

static struct virus_scan *scan_of(struct reader *reader)
{
    return CONTAINER_OF(reader, struct virus_scan, scan.reader);
}

static void on_cancel(struct reader *reader)
{
    struct virus_scan *virus = scan_of(reader);
    lookup_cancel(&virus->lookup);
    stream_free(&virus->stream);
    timer_stop(&virus->patience);
    buf_free(&virus->early);
    free(virus->host);
    free(virus);
}

static void fail(struct virus_scan *virus, const char *cause)
{
    scan_fail(&virus->scan, cause);
    on_cancel(&virus->scan.reader);
}

static void on_timeout(void *arg)
{
    fail(arg, "timed out");
}

static size_t unsent(const struct virus_scan *virus)
{
    return virus->stream != NULL ? stream_unsent(virus->stream) : buf_len(&virus->early);
}

/* The time in which clamd waits for the client does not count. */
static void on_wrote(void *arg)
{
    struct virus_scan *virus = arg;
    reader_set_full(&virus->scan.reader, unsent(virus) >= WINDOW);
    if (virus->ended || unsent(virus) > 0)
        timer_start(&virus->patience, virus->scan.timeout_ms);
    else
        timer_stop(&virus->patience);
}

static void conclude(struct virus_scan *virus, struct span name)
{
    json_t *finding = json_pack("{sb}", "clean", name.ptr == NULL);
    if (name.ptr != NULL)
        json_object_set_new(finding, "response", json_of_span(name));
    json_object_set_new(virus->scan.reader.findings, "virus", finding);
    event_emit("VIRUSCHECK", FIELD_TEXT("id", virus->scan.id),
               FIELD_TEXT("result", name.ptr != NULL ? "infected" : "clean"),
               FIELD_SPAN("response", name),
               FIELD_TEXT("tenant", json_get_text(virus->scan.envelope, ENVELOPE_TENANT_KEY)),
               FIELD_TEXT("tags", json_get_text(virus->scan.envelope, "tags")));
    reader_close(&virus->scan.reader, NULL);
    on_cancel(&virus->scan.reader);
}

static void take_reply(struct virus_scan *virus, struct span reply)
{
    const struct span opening = SPAN("stream: "), found = SPAN(" FOUND");
    struct span verdict = span_skip(reply, opening.len);
    size_t name_len = verdict.len > found.len ? verdict.len - found.len : 0;
    if (span_starts(reply, opening.ptr) && span_equal(span_skip(verdict, name_len), found)) {
        conclude(virus, span_head(verdict, name_len));
    } else if (virus->ended && span_is(reply, "stream: OK")) {
        conclude(virus, (struct span){ 0 });
    } else {
        char *cause = xasprintf("clamd said: %.*s", SPAN_ARG(span_head(reply, REPLY_LIMIT)));
        fail(virus, cause);
        free(cause);
    }
}

static void on_readable(void *arg)
{
    struct virus_scan *virus = arg;
    struct span input = stream_input(virus->stream);
    struct span rest = input;
    struct span reply = span_cut(&rest, '\0');
    if (reply.len < input.len || input.len > REPLY_LIMIT)
        take_reply(virus, reply);
}

static void on_closed(void *arg, const char *cause)
{
    fail(arg, cause != NULL ? cause : "clamd closed the connection");
}

static void connect_to(struct virus_scan *virus, struct endpoint address)
{
    static const struct stream_events events = {
        .connected = on_wrote, .readable = on_readable, .wrote = on_wrote, .closed = on_closed
    };
    endpoint_set_port(&address, virus->port);
    virus->stream = stream_connect(&address, NULL, &events, virus);
    buf_append(stream_output(virus->stream), buf_peek(&virus->early));
    buf_free(&virus->early);
}

static void on_addresses(void *arg, const struct dns_answer *answer)
{
    struct virus_scan *virus = arg;
    if (answer->count > 0) {
        connect_to(virus, answer->records[0].address);
    } else if (virus->family == DNS_A) {
        virus->family = DNS_AAAA;
        resolver_find_host(services_resolver(), &virus->lookup, DNS_AAAA, virus->host, on_addresses,
                           virus);
    } else {
        fail(virus, "no address was found for its host");
    }
}

static void reach_clamd(struct virus_scan *virus)
{
    struct endpoint address;
    if (!timer_running(&virus->patience))
        timer_start(&virus->patience, virus->scan.timeout_ms);
    if (virus->stream != NULL || virus->lookup != NULL)
        return;
    if (endpoint_parse(span_of(virus->host), 0, &address))
        connect_to(virus, address);
    else
        resolver_find_host(services_resolver(), &virus->lookup, DNS_A, virus->host, on_addresses,
                           virus);
}

static void send_block(struct virus_scan *virus, struct span bytes)
{
    struct buf *out = virus->stream != NULL ? stream_output(virus->stream) : &virus->early;
    uint32_t length = htonl((uint32_t)bytes.len);
    buf_append(out, (struct span){ (const char *)&length, sizeof length });
    buf_append(out, bytes);
}

static void on_read(struct reader *reader, struct span bytes)
{
    struct virus_scan *virus = scan_of(reader);
    send_block(virus, bytes);
    reader_set_full(reader, unsent(virus) >= WINDOW);
    if (reader->full || virus->stream != NULL)
        reach_clamd(virus);
}

static void on_end(struct reader *reader)
{
    struct virus_scan *virus = scan_of(reader);
    virus->ended = true;
    send_block(virus, SPAN(""));
    reach_clamd(virus);
}

static void on_store(void *state, struct hook_turn *turn)
{
    static const struct reader_events events = { on_read, on_end, on_cancel };
    const struct clamav_config *settings = &services_config()->clamav;
    if (!scanner_looks_at(&settings->scanner, turn->arguments.values[0])) {
        hook_pass(turn);
        return;
    }
    struct virus_scan *virus = xmalloc(sizeof *virus);
    *virus = (struct virus_scan){ .host = xstrdup(settings->host),
                                  .port = (uint16_t)settings->port,
                                  .family = DNS_A };
    buf_append(&virus->early, SPAN("zINSTREAM\0"));
    timer_init(&virus->patience, on_timeout, virus);
    scan_open(&virus->scan, "clamav", &settings->scanner, turn, &events);
}

static void on_queue(void *state, struct hook_turn *turn)
{
    const json_t *envelope = turn->arguments.values[0];
    if (json_is_false(json_object_get(json_object_get(envelope, "virus"), "clean")) &&
        scanner_decides(&services_config()->clamav.scanner, envelope))
        hook_refuse(turn, failure_local(FAILED_MESSAGE, 550, STATUS(5, 7, 1),
                                        "This message contains a virus and may not be delivered"));
    else
        hook_pass(turn);
}

bool clamav_start(const struct config *config, const struct plugin_config *plugin,
                  enum plugin_context context, struct buf *error)
{
    hooks_add_plugin(plugin->key, NULL, NULL);
    hook_add(HOOK_MESSAGE_STORE, on_store);
    hook_add(HOOK_MESSAGE_QUEUE, on_queue);
    return true;
}
