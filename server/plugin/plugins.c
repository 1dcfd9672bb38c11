#include "server/plugin/plugins.h"

#include <string.h>

#include "server/config/settings.h"
#include "server/hook/hook.h"
#include "server/ipc/control.h"
#include "server/lua/plugin.h"
#include "server/plugin/built_in.h"

/* Built-in plugins that work through hooks. The others are part of intake, signing or notices. */
static const struct starter {
    const char *key;
    plugin_start_fn *start;
    unsigned contexts; /* Where it works, whichever `enabled` names; 0 to go by that. */
} built_in[] = {
    { "core/clamav", clamav_start, 0 },
    { "core/http-auth", http_auth_start, 0 },
    { "core/http-config", http_config_start, 0 },
    { "core/image-hashes", image_hashes_start, 0 },
    { "core/milter", milter_start, 0 },
    { "core/rspamd", rspamd_start, 0 },
    { "core/srs", srs_start, 0 },
    { "modules/zonemta-delivery-counters", counters_start, 0 },
    { "modules/zonemta-limiter", limiter_start, CONTEXT_RECEIVER | CONTEXT_MAIN },
    { "modules/zonemta-loop-breaker", loop_breaker_start, CONTEXT_SENDER },
};

static struct starter starter_of(const struct plugin_config *plugin)
{
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (strcmp(built_in[i].key, plugin->key) == 0)
            return built_in[i];
    return (struct starter){ plugin->key, script_start, 0 };
}

/* A scanner guards every way in that its `interfaces` names, whichever one `enabled` does. */
static unsigned contexts_of(const struct plugin_config *plugin, struct starter starter)
{
    const unsigned intake = CONTEXT_RECEIVER | CONTEXT_MAIN;
    bool scans = starter.start == clamav_start || starter.start == milter_start ||
                 starter.start == rspamd_start;
    if (scans && (plugin->contexts & intake) != 0)
        return plugin->contexts | intake;
    return starter.contexts != 0 ? starter.contexts : plugin->contexts;
}

bool plugins_start(const struct config *config, enum plugin_context context)
{
    struct buf error = { 0 };
    bool started = true;
    hooks_begin();
    for (size_t i = 0; started && i < config->plugin_count; i++) {
        const struct plugin_config *plugin = &config->plugins[i];
        struct starter starter = starter_of(plugin);
        if (contexts_of(plugin, starter) & context)
            started = starter.start(config, plugin, context, &error);
    }
    if (!started)
        child_report_failure("%s", buf_text(&error));
    buf_free(&error);
    return started;
}

bool plugins_use_http(const struct config *config, enum plugin_context context)
{
    for (size_t i = 0; i < config->plugin_count; i++) {
        const struct plugin_config *plugin = &config->plugins[i];
        struct starter starter = starter_of(plugin);
        bool asks = starter.start == http_auth_start || starter.start == http_config_start ||
                    starter.start == rspamd_start || !setting_names_key(plugin->options);
        if (asks && (contexts_of(plugin, starter) & context) != 0)
            return true;
    }
    return false;
}
