/* modules/zonemta-loop-breaker: marks each delivery with a keyed hash of its recipient, and bounces
 * one that carries its mark already. */
#include "proto/header.h"
#include "proto/keyed_hash.h"
#include "server/hook/hook.h"
#include "server/net/services.h"
#include "server/plugin/built_in.h"

static bool has_field(struct span header, const char *name, const char *value)
{
    for (struct header_field field; header_next(&header, &field);)
        if (span_is(field.name, name) && span_is(field.value, value))
            return true;
    return false;
}

static void put_on_top(struct buf *header, const char *name, const char *value)
{
    struct buf marked = { 0 };
    buf_printf(&marked, "%s: %s\r\n", name, value);
    buf_append(&marked, buf_peek(header));
    buf_free(header);
    *header = marked;
}

static void on_delivery_header(void *state, struct hook_turn *turn)
{
    const struct loop_breaker_config *settings = &services_config()->loop_breaker;
    const json_t *envelope = json_object_get(turn->arguments.values[0], "envelope");
    struct buf mark = { 0 };
    if (!keyed_hash(settings->algorithm, settings->secret,
                    json_span(json_object_get(envelope, "to")), &mark)) {
        hook_fail(turn, "this system's OpenSSL withholds %s", settings->algorithm);
    } else if (has_field(buf_peek(turn->arguments.header), settings->field, buf_text(&mark))) {
        hook_refuse(turn, failure_local(FAILED_RECIPIENT, 554, STATUS(5, 4, 6),
                                        "Mail loop detected: already sent to this recipient"));
    } else {
        put_on_top(turn->arguments.header, settings->field, buf_text(&mark));
        hook_pass(turn);
    }
    buf_free(&mark);
}

bool loop_breaker_start(const struct config *config, const struct plugin_config *plugin,
                        enum plugin_context context, struct buf *error)
{
    hooks_add_plugin(plugin->key, NULL, NULL);
    hook_add(HOOK_SENDER_HEADERS, on_delivery_header);
    return true;
}
