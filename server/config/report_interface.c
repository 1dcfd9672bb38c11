/* server/config/report_interface.c - the interface for reports, which returnDomain brings up. */
#include "server/config/stages.h"

static const struct toml_place built_in = { 0 };

static void suggest(struct toml *interface, const char *key, const char *value)
{
    if (node_at(interface, key) != NULL)
        return;
    struct toml *node =
        toml_put(interface, span_of(key), toml_new_string(span_of(value), built_in));
    value_from_text(setting_for(node), node);
}

static bool takes_reports(const struct toml *interface)
{
    return interface->type == TOML_TABLE && node_is_on(node_at(interface, "reports"));
}

/* An interface that is already called "reports", and says whom it relays for, stays a relay. */
static void add_interface(struct toml *interfaces)
{
    struct toml *named = node_at(interfaces, "reports");
    bool is_relay =
        named != NULL &&
        (named->type != TOML_TABLE || node_at(named, "reports") != NULL ||
         node_at(named, "authentication") != NULL || node_at(named, "allowedNetworks") != NULL);
    struct span key = is_relay ? SPAN("returnDomain") : SPAN("reports");
    if (toml_get(interfaces, key) == NULL)
        toml_put(interfaces, key, toml_new(TOML_TABLE, built_in));
    if (toml_get(interfaces, key)->type == TOML_TABLE)
        suggest(toml_get(interfaces, key), "reports", "true");
}

void report_interface_add(struct toml *root)
{
    struct toml *interfaces = node_at(root, "smtpInterfaces");
    if (interfaces == NULL || interfaces->type != TOML_TABLE)
        return;
    bool has_one = false;
    for (struct toml *each = toml_first(interfaces); each != NULL; each = toml_next(each))
        has_one |= takes_reports(each);
    if (!has_one && node_is_on(node_at(root, "returnDomain")))
        add_interface(interfaces);
    for (struct toml *each = toml_first(interfaces); each != NULL; each = toml_next(each)) {
        if (!takes_reports(each))
            continue;
        suggest(each, "enabled", "true");
        suggest(each, "port", "25");
        suggest(each, "maxSize", "100MB");
        suggest(each, "maxClients", "1000");
        suggest(each, "maxMemory", "128MB");
        suggest(each, "socketTimeout", "5m");
        suggest(each, "hideDSN", "true");
    }
}

void report_interface_check(const struct toml *interface, struct report *report)
{
    static const char *const keys[] = { "authentication", "passwordFile", "useXClient",
                                        "useXForward", "lmtp" };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (node_is_on(node_at(interface, keys[i])))
            report_error(report, node_at(interface, keys[i]),
                         "does not apply to an interface that takes only reports");
}
