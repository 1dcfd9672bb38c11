#include "server/master/post.h"

#include "server/auth/receiver_secrets.h"
#include "server/master/spawn.h"

static const struct {
    const char *name;
    enum drain_phase phase;
} roles[] = {
    [ROLE_QUEUE] = { "queue", DRAIN_QUEUE },
    [ROLE_STORE_WRITER] = { "store/writer", DRAIN_STORES },
    [ROLE_STORE_READER] = { "store/reader", DRAIN_STORES },
    [ROLE_RECEIVER] = { "receiver", DRAIN_WORKERS },
    [ROLE_API] = { "api", DRAIN_WORKERS },
    [ROLE_SENDER] = { "sender", DRAIN_WORKERS },
};

char *post_name(struct post post, const struct config *config)
{
    const char *role = roles[post.role].name;
    if (post.role == ROLE_RECEIVER)
        return xasprintf("%s/%s", role, config->interfaces[post.index].key);
    if (post.role == ROLE_SENDER)
        return xasprintf("%s/%s", role, config->zones[post.index].name);
    return xstrdup(role);
}

enum log_level post_log_level(struct post post, const struct config *config)
{
    return post.role == ROLE_SENDER ? config->zones[post.index].log_level : config->log_level;
}

enum drain_phase post_phase(struct post post)
{
    return roles[post.role].phase;
}

bool post_listens(struct post post)
{
    return post.role == ROLE_RECEIVER || post.role == ROLE_API;
}

pid_t post_spawn(struct post post, const struct generation *generation, struct post_fds fds)
{
    const struct config *config = generation->config;
    const struct listeners *listeners = &generation->listeners;
    char *name = post_name(post, config);
    int *listener_fds = xcalloc(listeners->count, sizeof(int));
    struct spawn_order order = {
        .name = name,
        .role = post.role,
        .setup = { .config = config,
                   .control_fd = fds.control,
                   .queue_fd = fds.queue,
                   .listener_fds = listener_fds,
                   .writer = post.role == ROLE_STORE_WRITER },
        .account = &generation->account,
        .log_level = post_log_level(post, config),
        /* No new master can start while one of these might still write. */
        .kept_fd = post_phase(post) == DRAIN_STORES ? fds.queue_lock : -1,
    };
    struct role_setup *setup = &order.setup;
    if (post.role == ROLE_RECEIVER) {
        setup->interface = &config->interfaces[post.index];
        setup->tls = generation->interface_tls[post.index];
        setup->secrets = &generation->receiver_secrets[post.index];
    } else if (post.role == ROLE_API) {
        setup->api_credentials = generation->api_credentials;
    } else if (post.role == ROLE_SENDER) {
        setup->zone = &config->zones[post.index];
        setup->tls = generation->zone_tls[post.index];
        setup->signer = generation->signer;
        setup->sts_trusted = generation->sts_trusted;
        setup->reply_rules = generation->reply_rules;
    }
    for (size_t i = 0; post_listens(post) && i < listeners->count; i++) {
        if (listeners->items[i].interface == setup->interface)
            listener_fds[setup->listener_count++] = listeners->items[i].fd;
    }
    pid_t pid = spawn(&order);
    free(listener_fds);
    free(name);
    return pid;
}
