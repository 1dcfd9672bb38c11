/* core/srs: rewrites MAIL FROM, so that forwarded mail passes SPF. */
#include "proto/srs.h"

#include "base/clock.h"
#include "proto/address.h"
#include "server/hook/hook.h"
#include "server/net/services.h"
#include "server/plugin/built_in.h"

static void on_delivery_header(void *state, struct hook_turn *turn)
{
    const struct srs_config *settings = &services_config()->srs;
    const json_t *delivery = turn->arguments.values[0];
    json_t *envelope = json_object_get(delivery, "envelope");
    struct span sender = json_span(json_object_get(envelope, "from"));
    struct span domain = address_domain(sender);
    if (domain.len == 0 || span_is(domain, settings->rewrite_domain) ||
        text_list_has(&settings->exclude_domains, domain) ||
        json_is_truthy(json_object_get(delivery, "skipSRS"))) {
        hook_pass(turn);
        return;
    }
    struct buf address = { 0 };
    if (srs_rewrite(sender, settings->secret, wall_ms(), &address)) {
        buf_printf(&address, "@%s", settings->rewrite_domain);
        json_set_text(envelope, "from", buf_text(&address));
        hook_pass(turn);
    } else {
        hook_fail(turn, "this system's OpenSSL withholds sha1");
    }
    buf_free(&address);
}

bool srs_start(const struct config *config, const struct plugin_config *plugin,
               enum plugin_context context, struct buf *error)
{
    hooks_add_plugin(plugin->key, NULL, NULL);
    hook_add(HOOK_SENDER_HEADERS, on_delivery_header);
    return true;
}
