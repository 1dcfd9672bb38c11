#include "server/receiver/access.h"

#include "server/config/settings.h"

static void add_network(struct networks *networks, struct span text)
{
    networks->items = xreallocarray(networks->items, networks->count + 1, sizeof *networks->items);
    networks->count += network_parse(text, &networks->items[networks->count]);
}

static void add_loopback(struct networks *networks)
{
    add_network(networks, SPAN("127.0.0.0/8"));
    add_network(networks, SPAN("::1"));
}

/* The setting is a list, or `true` for loopback. */
static struct networks networks_of(const struct interface_config *interface, const char *key)
{
    struct networks networks = { 0 };
    const struct toml *setting = node_at(interface->options, key);
    if (node_is_on(setting) && setting->type == TOML_BOOLEAN)
        add_loopback(&networks);
    for (const struct toml *item = toml_first(setting); item != NULL; item = toml_next(item))
        add_network(&networks, item->text);
    return networks;
}

static void log_rule(const struct interface_config *interface)
{
    const struct text_list *list = &interface->allowed_networks;
    struct buf names = { 0 };
    for (size_t i = 0; i < list->count; i++)
        buf_printf(&names, "%s%s", i > 0 ? ", " : "", list->items[i]);
    const char *clients = list->count > 0 ? buf_text(&names) : "loopback clients";
    if (interface->takes_reports)
        log_info("interface %s relays nothing, and takes reports from %s", interface->key,
                 list->count > 0 ? clients : "any address");
    else if (!interface->authentication)
        log_info("interface %s relays only for %s", interface->key, clients);
    else if (interface->auth_optional)
        log_info("interface %s relays for users who log in, and for %s", interface->key, clients);
    else
        log_info("interface %s relays only for users who log in from %s", interface->key,
                 list->count > 0 ? clients : "any address");
    buf_free(&names);
}

void access_init(struct access *access, const struct interface_config *interface)
{
    *access = (struct access){ .interface = interface,
                               .allowed = networks_of(interface, "allowedNetworks"),
                               .proxies = networks_of(interface, "useProxy"),
                               .xclient = networks_of(interface, "useXClient"),
                               .xforward = networks_of(interface, "useXForward") };
    if (interface->allowed_networks.count == 0 && interface->takes_reports) {
        add_network(&access->allowed, SPAN("0.0.0.0/0"));
        add_network(&access->allowed, SPAN("::/0"));
    } else if (interface->allowed_networks.count == 0) {
        add_loopback(&access->allowed);
    }
    log_rule(interface);
}

void access_free(struct access *access)
{
    free(access->allowed.items);
    free(access->proxies.items);
    free(access->xclient.items);
    free(access->xforward.items);
}

bool networks_contain(const struct networks *networks, const struct endpoint *peer)
{
    for (size_t i = 0; peer != NULL && i < networks->count; i++)
        if (network_contains(&networks->items[i], peer))
            return true;
    return false;
}

static bool takes_users_from_anywhere(const struct interface_config *interface)
{
    return interface->authentication &&
           (interface->auth_optional || interface->allowed_networks.count == 0);
}

/* A client that is not named may be a health check, which should get its greeting. */
bool access_may_connect(const struct access *access, const struct endpoint *client)
{
    return client == NULL || takes_users_from_anywhere(access->interface) ||
           networks_contain(&access->allowed, client);
}

const char *access_objection(const struct access *access, const struct endpoint *client,
                             bool authenticated)
{
    const struct interface_config *interface = access->interface;
    bool listed = networks_contain(&access->allowed, client);
    if (!listed && !takes_users_from_anywhere(interface))
        return NOT_ALLOWED_REPLY;
    if (!interface->authentication || authenticated || (listed && interface->auth_optional))
        return NULL;
    return "530 5.7.0 Authentication required";
}
