#include "server/sender/trace.h"

#include <bson/bson.h>

#include "base/loop.h"
#include "base/wire.h"

enum { TRACE_LIMIT = 4096, TEXT_LIMIT = 512, USUAL_SIZE = 768 };

struct entry_head {
    int64_t time_ms;
    enum trace_source source;
};

static struct span read_entry(struct wire *in, struct entry_head *head)
{
    wire_raw(in, head, sizeof *head);
    return wire_span(in);
}

void trace_note(struct trace *trace, enum trace_source source, struct span text)
{
    struct entry_head head = { (int64_t)(ev_now(process_loop) * 1000), source };
    if (buf_len(&trace->entries) == 0)
        buf_reserve(&trace->entries, USUAL_SIZE);
    wire_put_raw(&trace->entries, &head, sizeof head);
    wire_put_span(&trace->entries, span_head(span_trim(text), TEXT_LIMIT));

    struct wire kept = { .rest = buf_peek(&trace->entries) };
    while (kept.rest.len > TRACE_LIMIT)
        read_entry(&kept, &head);
    buf_consume(&trace->entries, buf_len(&trace->entries) - kept.rest.len);
}

void trace_encode(const struct trace *trace, struct buf *out)
{
    static const char *const sources[] = {
        [TRACE_NETWORK] = "network", [TRACE_CLIENT] = "client", [TRACE_SERVER] = "server"
    };
    if (buf_len(&trace->entries) == 0)
        return;
    bson_t array = BSON_INITIALIZER;
    struct wire in = { .rest = buf_peek(&trace->entries) };
    for (uint32_t i = 0; wire_more(&in); i++) {
        struct entry_head head;
        char text[TEXT_LIMIT + 1];
        span_copy(text, sizeof text, read_entry(&in, &head));
        utf8_scrub(text);

        char digits[16];
        const char *key;
        bson_t entry;
        bson_uint32_to_string(i, &key, digits, sizeof digits);
        BSON_APPEND_DOCUMENT_BEGIN(&array, key, &entry);
        BSON_APPEND_DOUBLE(&entry, "time", (double)head.time_ms);
        BSON_APPEND_UTF8(&entry, "level", head.source == TRACE_NETWORK ? "info" : "debug");
        BSON_APPEND_UTF8(&entry, "tnx", sources[head.source]);
        BSON_APPEND_UTF8(&entry, "message", text);
        bson_append_document_end(&array, &entry);
    }
    wire_put_raw(out, bson_get_data(&array), array.len);
    bson_destroy(&array);
}

void trace_free(struct trace *trace)
{
    buf_free(&trace->entries);
}
