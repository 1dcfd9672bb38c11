#include "server/master/post.h"

#include <unistd.h>

#include "server/auth/api_credentials.h"
#include "server/auth/sealed_hash.h"
#include "server/event/gelf.h"
#include "server/event/remote_log.h"
#include "server/intake/upload.h"
#include "server/ipc/fence.h"
#include "server/master/confine.h"
#include "server/master/logging.h"
#include "server/master/spawn.h"

static const struct {
    const char *name;
    enum drain_phase phase;
    enum config_reader reader;
} roles[] = {
    [ROLE_QUEUE] = { "queue", DRAIN_QUEUE, FOR_QUEUE },
    [ROLE_STORE_WRITER] = { "store/writer", DRAIN_STORES, FOR_STORE },
    [ROLE_STORE_READER] = { "store/reader", DRAIN_STORES, FOR_STORE },
    [ROLE_RECEIVER] = { "receiver", DRAIN_WORKERS, FOR_RECEIVER },
    [ROLE_API] = { "api", DRAIN_WORKERS, FOR_API },
    [ROLE_SENDER] = { "sender", DRAIN_WORKERS, FOR_SENDER },
    [ROLE_SIGNER] = { "signer", DRAIN_WORKERS, FOR_SIGNER },
    [ROLE_PASSWORDS] = { "passwords", DRAIN_WORKERS, FOR_PASSWORDS },
    [ROLE_REPORTS] = { "reports", DRAIN_WORKERS, FOR_REPORTS },
    [ROLE_PARSER] = { "parser", DRAIN_WORKERS, FOR_PARSER },
    [ROLE_UNSUBSCRIBE] = { "unsubscribe", DRAIN_WORKERS, FOR_UNSUBSCRIBE },
};

/* The name of its interface or zone, or NULL. */
static const char *entry_of(struct post post, const struct config *config)
{
    if (post.role == ROLE_RECEIVER || post.role == ROLE_PASSWORDS || post.role == ROLE_REPORTS ||
        post.role == ROLE_PARSER)
        return config->interfaces[post.index].key;
    return post.role == ROLE_SENDER ? config->zones[post.index].name : NULL;
}

char *post_name(struct post post, const struct config *config)
{
    const char *role = roles[post.role].name, *entry = entry_of(post, config);
    return entry != NULL ? xasprintf("%s/%s", role, entry) : xstrdup(role);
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
    return post.role == ROLE_RECEIVER || post.role == ROLE_REPORTS || post.role == ROLE_API ||
           post.role == ROLE_UNSUBSCRIBE;
}

static void add_listeners(struct order *order, const struct listeners *listeners,
                          const struct interface_config *interface)
{
    order->listener_fds = xcalloc(listeners->count, sizeof(int));
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->items[i].interface == interface &&
            listeners->items[i].unsubscribes == (order->role == ROLE_UNSUBSCRIBE))
            order->listener_fds[order->listener_count++] = listeners->items[i].fd;
    }
}

/* All that a role gets beside its settings is chosen here. */
static void equip(struct order *order, struct post post, const struct generation *generation,
                  int queue_lock, struct buf *files, struct buf *secrets)
{
    if (post.role == ROLE_QUEUE) {
        order->fds[FD_FENCE] = fence_fd(true);
        order->remote_log_address = remote_log_address();
        buf_append(secrets, sealed_hash_key());
    } else if (post_phase(post) == DRAIN_STORES) {
        order->fds[FD_FENCE] = fence_fd(false);
        /* No new master can start while one of these might still write. */
        order->fds[FD_QUEUE_LOCK] = queue_lock;
    } else if (post.role == ROLE_RECEIVER || post.role == ROLE_REPORTS) {
        const struct interface_shares *shares = &generation->interfaces[post.index];
        add_listeners(order, &generation->listeners, &generation->config->interfaces[post.index]);
        order->fds[FD_PENALTIES] = shares->penalties_fd;
        buf_append(files, buf_peek(&shares->files));
        buf_append(secrets, (struct span){ shares->ticket_keys, sizeof shares->ticket_keys });
    } else if (post.role == ROLE_PASSWORDS) {
        buf_append(files, buf_peek(&generation->interfaces[post.index].password_file));
        buf_append(secrets, sealed_hash_key());
    } else if (post.role == ROLE_PARSER) {
        buf_append(files, buf_peek(&generation->sender_files));
    } else if (post.role == ROLE_API) {
        add_listeners(order, &generation->listeners, NULL);
        api_credentials_pack(generation->api_credentials, secrets);
    } else if (post.role == ROLE_UNSUBSCRIBE) {
        add_listeners(order, &generation->listeners, NULL);
        api_credentials_pack(generation->unsubscribe_identity, secrets);
    } else if (post.role == ROLE_SENDER) {
        order->fds[FD_FENCE] = fence_fd(false);
        buf_append(files, buf_peek(&generation->zone_files[post.index]));
        buf_append(files, buf_peek(&generation->sender_files));
    }
}

static struct account account_of(struct post post, const struct generation *generation)
{
    bool is_nobody = generation->nobody.groups != NULL && post_phase(post) != DRAIN_STORES;
    return is_nobody ? generation->nobody : generation->account;
}

/* A password checker goes by the title of its receiver. */
static char *title_of(struct post post, const struct config *config)
{
    if (post.role == ROLE_PASSWORDS)
        post.role = ROLE_RECEIVER;
    char *name = post_name(post, config), *title = xasprintf("%s: %s", config->ident, name);
    free(name);
    return title;
}

pid_t post_spawn(struct post post, const struct generation *generation, struct post_fds fds)
{
    const struct config *config = generation->config;
    char *name = post_name(post, config);
    char *title = title_of(post, config);
    struct order order = {
        .role = post.role,
        .name = name,
        .title = title,
        .entry = entry_of(post, config),
        .master = getpid(),
        .queue_id_salt = queue_id_salt(),
        .account = account_of(post, generation),
        .log_level = post_log_level(post, config),
        .log_format = logging_format(),
        .log_json = log_is_json(),
        .gelf_address = gelf_address(),
    };
    for (size_t i = 0; i < ORDER_FDS; i++)
        order.fds[i] = -1;
    order.fds[FD_LOG] = log_output_fd();
    order.fds[FD_CONTROL] = fds.control;
    order.fds[FD_QUEUE] = fds.queue;

    struct buf settings = { 0 }, files = { 0 }, secrets = { 0 }, ports = { 0 };
    config_pack(config, roles[post.role].reader, order.entry, &settings);
    equip(&order, post, generation, fds.queue_lock, &files, &secrets);
    confine_list_closed_ports(&order, generation, &ports);
    order.closed_ports = buf_peek(&ports);
    order.settings = buf_peek(&settings);
    order.files = buf_peek(&files);
    order.secrets = buf_peek(&secrets);
    pid_t pid = spawn(&order);

    buf_free(&settings);
    buf_free(&files);
    buf_free(&secrets);
    buf_free(&ports);
    free(order.listener_fds);
    free(title);
    free(name);
    return pid;
}
