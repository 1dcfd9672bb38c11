/* server/config/plugin_rules.c - what the built-in plugins need before they may be enabled,
 * and their defaults that follow other settings. */
#include "proto/dkim_key.h"
#include "server/config/stages.h"

static const struct need {
    const char *plugin, *key;
} needs[] = {
    { "core/http-config", "url" },
    { "core/srs", "secret" },
    { "core/srs", "rewriteDomain" },
    { "modules/zonemta-loop-breaker", "secret" },
};

/* Plugins that do nothing outside of these contexts. */
static const struct workplace {
    const char *plugin, *context, *other_context;
} workplaces[] = {
    { "core/default-headers", "receiver", "main" }, { "core/delivery-loop", "receiver", "main" },
    { "core/http-config", "receiver", "main" },     { "core/image-hashes", "receiver", "main" },
    { "core/rspamd", "receiver", "main" },          { "core/clamav", "receiver", "main" },
    { "core/milter", "receiver", "main" },          { "core/srs", "sender", "sender" },
};

/* The plugin's table, or NULL if it is off. */
static const struct toml *enabled_plugin(const struct toml *root, const char *key)
{
    const struct toml *plugin = toml_get(node_at(root, "plugins"), span_of(key));
    return plugin != NULL && node_is_on(node_at(plugin, "enabled")) ? plugin : NULL;
}

static void check_need(const struct toml *root, const struct need *need, struct report *report)
{
    const struct toml *plugin = enabled_plugin(root, need->plugin);
    if (plugin != NULL && node_text(node_at(plugin, need->key)) == NULL)
        report_error(report, node_at(plugin, "enabled"), "needs %s", need->key);
}

static void check_workplace(const struct toml *root, const struct workplace *workplace,
                            struct report *report)
{
    const struct toml *plugin = enabled_plugin(root, workplace->plugin);
    const struct toml *enabled = plugin != NULL ? node_at(plugin, "enabled") : NULL;
    if (enabled == NULL || enabled->type != TOML_ARRAY)
        return;
    for (const struct toml *name = toml_first(enabled); name != NULL; name = toml_next(name))
        if (span_is(name->text, "*") || span_is(name->text, workplace->context) ||
            span_is(name->text, workplace->other_context))
            return;
    report_warning(report, enabled, "the plugin does not run where it is needed; add \"%s\"",
                   workplace->context);
}

/* Two relays with one secret take each other's marks for their own, and bounce good mail. */
static void check_loop_secret(const struct toml *root, struct report *report)
{
    const struct toml *plugin = enabled_plugin(root, "modules/zonemta-loop-breaker");
    const struct toml *secret = plugin != NULL ? node_at(plugin, "secret") : NULL;
    if (secret != NULL &&
        (span_is(secret->text, "super secret value") || span_is(secret->text, "a cat")))
        report_warning(report, secret,
                       "is a published example, so mail from another relay that has it would "
                       "bounce as a loop; choose a random one");
}

static void check_limiter(const struct toml *root, struct report *report)
{
    const struct toml *plugin = enabled_plugin(root, "modules/zonemta-limiter");
    if (plugin != NULL && node_at(plugin, "per")->place.source == NULL)
        report_warning(report, node_at(plugin, "enabled"),
                       "limits each authenticated user as well as each pair of sender and "
                       "recipient; set per = \"pair\" to count only as the npm module does");
}

static void check_milters(const struct toml *root, struct report *report)
{
    const struct toml *plugin = enabled_plugin(root, "core/milter");
    const struct toml *servers = plugin != NULL ? node_at(plugin, "servers") : NULL;
    if (plugin != NULL && (servers == NULL || toml_first(servers) == NULL))
        report_error(report, node_at(plugin, "enabled"), "needs servers");
}

static void check_dkim_selector(const struct toml *root, struct report *report)
{
    const struct toml *plugin = enabled_plugin(root, "core/dkim");
    const struct toml *selector = plugin != NULL ? node_at(plugin, "selector") : NULL;
    const char *warning = selector != NULL ? dkim_selector_warning(selector->text) : NULL;
    if (warning != NULL)
        report_warning(report, selector, "%s", warning);
}

/* A machine that needs a smarthost seldom gets through by MX. So notices take the smarthost too,
 * unless the operator has said anything about their zone. */
static void route_notices(const struct toml *root)
{
    struct toml *plugin = toml_get(node_at(root, "plugins"), SPAN("core/email-bounce"));
    const struct toml *chosen = toml_get(plugin, SPAN("sendingZone"));
    const struct toml *bounces = node_at(root, "zones.bounces");
    if (chosen == NULL || chosen->place.source != NULL || bounces == NULL ||
        !node_is_on(node_at(root, "zones.default.host")) ||
        node_is_on(node_at(root, "zones.default.disabled")))
        return;
    for (const struct toml *each = toml_first(bounces); each != NULL; each = toml_next(each))
        if (each->place.source != NULL)
            return;
    toml_put(plugin, SPAN("sendingZone"), toml_new_string(SPAN("default"), chosen->place));
}

void plugin_rules_apply(const struct toml *root, struct report *report)
{
    route_notices(root);
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        check_need(root, &needs[i], report);
    for (size_t i = 0; i < COUNT_OF(workplaces); i++)
        check_workplace(root, &workplaces[i], report);
    check_loop_secret(root, report);
    check_limiter(root, report);
    check_milters(root, report);
    check_dkim_selector(root, report);
}
