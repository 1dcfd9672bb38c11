#include "server/plugin/plugins.h"

#include <string.h>

#include "server/event/counters.h"
#include "server/hook/hook.h"
#include "server/lua/plugin.h"
#include "shutdown/child.h"

/* Built-in plugins that work through hooks. The others are part of intake, signing or notices. */
static const struct {
    const char *key;
    plugin_start_fn *start;
} built_in[] = {
    { "modules/zonemta-delivery-counters", counters_start },
    { "", NULL },
};

static plugin_start_fn *starter_of(const struct plugin_config *plugin)
{
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (strcmp(built_in[i].key, plugin->key) == 0)
            return built_in[i].start;
    return script_start;
}

bool plugin_runs_in(const struct config *config, const char *key, enum plugin_context context)
{
    for (size_t i = 0; i < config->plugin_count; i++)
        if (strcmp(config->plugins[i].key, key) == 0)
            return (config->plugins[i].contexts & context) != 0;
    return false;
}

bool plugins_start(const struct config *config, enum plugin_context context)
{
    struct buf error = { 0 };
    bool started = true;
    hooks_begin();
    for (size_t i = 0; started && i < config->plugin_count; i++) {
        const struct plugin_config *plugin = &config->plugins[i];
        plugin_start_fn *start = starter_of(plugin);
        if (plugin->contexts & context)
            started = start(config, plugin, context, &error);
    }
    if (!started)
        child_report_failure("%s", buf_text(&error));
    buf_free(&error);
    return started;
}
