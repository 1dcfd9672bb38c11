#include "server/master/confine.h"

#include <openssl/crypto.h>
#include <openssl/x509.h>
#include <string.h>
#include <unistd.h>

#include "proto/milter/address.h"
#include "proto/url.h"
#include "server/auth/api_credentials.h"
#include "server/config/policy/proxies.h"
#include "server/config/relays.h"
#include "server/config/settings.h"
#include "server/hook/plugin.h"
#include "server/intake/part_copy.h"
#include "server/jail/jail.h"
#include "storage/reach.h"

enum { DNS_PORT = 53 };

static bool scripts_run_in(const struct config *config, enum plugin_context context)
{
    for (size_t i = 0; i < config->plugin_count; i++)
        if ((config->plugins[i].contexts & context) &&
            !setting_names_key(config->plugins[i].options))
            return true;
    return false;
}

static bool plugins_connect_in(const struct config *config, enum plugin_context context)
{
    static const char *const clients[] = { "core/clamav", "core/http-auth", "core/http-config",
                                           "core/rspamd", "modules/zonemta-limiter" };
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        if (plugin_runs_in(config, clients[i], CONTEXT_RECEIVER | CONTEXT_MAIN | CONTEXT_SENDER))
            return true;
    return scripts_run_in(config, context);
}

static bool trusts(const struct api_credentials *credentials, uid_t uid)
{
    for (size_t i = 0; i < credentials->operator_count; i++)
        if (credentials->operators[i] == uid)
            return true;
    return false;
}

static bool milters_use_port(const struct text_list *servers, int64_t port)
{
    for (size_t i = 0; i < servers->count; i++) {
        struct milter_address address;
        milter_address_parse(servers->items[i], &address);
        if (address.path.len == 0 && address.port == port)
            return true;
    }
    return false;
}

/* Landlock goes by the port alone, so it stays open if it is also that of a service elsewhere. */
static bool needs_port(const struct order *order, const struct config *config, int64_t port)
{
    if (order->role == ROLE_SENDER)
        return config->mta_sts_port == port || proxies_use_port(config, port) ||
               relays_use_port(config_zone(config, order->entry), port);
    const struct text_pair services[] = { { "core/http-auth", config->http_auth.url },
                                          { "core/http-config", config->http_config.url },
                                          { "core/rspamd", config->rspamd.url } };
    for (size_t i = 0; i < COUNT_OF(services); i++)
        if (plugin_runs_in(config, services[i].name, CONTEXT_RECEIVER | CONTEXT_MAIN) &&
            url_port(span_of(services[i].value)) == port)
            return true;
    return plugin_runs_in(config, "core/milter", CONTEXT_RECEIVER | CONTEXT_MAIN) &&
           milters_use_port(&config->milter.servers, port);
}

/* Scripts are promised that they can post to the API. */
static bool needs_api_port(const struct order *order, const struct config *config)
{
    return order->role == ROLE_API || needs_port(order, config, config->api.port) ||
           scripts_run_in(config, order->role == ROLE_SENDER ? CONTEXT_SENDER : CONTEXT_RECEIVER);
}

void confine_list_closed_ports(const struct order *order, const struct generation *generation,
                               struct buf *ports)
{
    const struct config *config = generation->config;
    if (order->role != ROLE_RECEIVER && order->role != ROLE_SENDER && order->role != ROLE_API)
        return;
    if (!needs_api_port(order, config) && trusts(generation->api_credentials, order->account.uid))
        wire_put_int(ports, config->api.port);
    if (config->queue.backend != BACKEND_MONGODB)
        return;
    struct store_reach reach = store_reach_of(config->queue.mongo_uri);
    for (struct wire each = { .rest = buf_peek(&reach.ports) };
         !reach.logs_in && wire_more(&each);) {
        int64_t port = wire_int(&each);
        if (!needs_port(order, config, port))
            wire_put_int(ports, port);
    }
    store_reach_free(&reach);
}

static void allow_all(struct jail *jail, const char *const *paths, size_t count)
{
    for (size_t i = 0; i < count; i++)
        jail_allow_reading(jail, paths[i]);
}

static void allow_list_of_paths(struct jail *jail, const char *list)
{
    for (struct span rest = span_of(list); rest.len > 0;) {
        char *path = span_dup(span_cut(&rest, ':'));
        jail_allow_reading(jail, path);
        free(path);
    }
}

/* The folders are those that the distributions' links lead into. None of them holds a key. */
static void allow_authorities(struct jail *jail)
{
    const char *const paths[] = {
        X509_get_default_cert_dir(),  X509_get_default_cert_file(),
        getenv("SSL_CERT_FILE"),      "/etc/ssl/certs",
        "/etc/pki/ca-trust",          "/etc/ca-certificates",
        "/usr/share/ca-certificates", "/usr/local/share/ca-certificates",
        "/var/lib/ca-certificates",
    };
    allow_all(jail, paths, COUNT_OF(paths));
    allow_list_of_paths(jail, getenv("SSL_CERT_DIR"));
}

static void allow_libraries(struct jail *jail)
{
    jail->rights |= MAY_OPEN;
    jail_allow_libraries(jail);
    jail_allow_reading(jail, OPENSSL_info(OPENSSL_INFO_MODULES_DIR));
    allow_list_of_paths(jail, getenv("LD_LIBRARY_PATH"));
    allow_list_of_paths(jail, getenv("GCONV_PATH"));
}

static void allow_network(struct jail *jail, const struct config *config)
{
    jail->rights |= MAY_CONNECT;
    allow_libraries(jail);
    allow_authorities(jail);
    jail_allow_reading(jail, config->redis.tls_ca);
    jail_allow_reading(jail, "/etc/nsswitch.conf"); /* c-ares reads it. */
}

static void allow_ports_except(struct jail *jail, struct span closed)
{
    jail->all_other_ports = true;
    for (struct wire ports = { .rest = closed }; wire_more(&ports);)
        jail_list_port(jail, (uint16_t)wire_int(&ports));
}

static void allow_only_dns(struct jail *jail, const struct config *config)
{
    jail_list_port(jail, DNS_PORT);
    for (size_t i = 0; i < config->nameservers.count; i++)
        jail_list_port(jail, url_server_port(span_of(config->nameservers.items[i]), DNS_PORT));
}

static void allow_milters(struct jail *jail, const struct text_list *servers)
{
    for (size_t i = 0; i < servers->count; i++) {
        struct milter_address address;
        milter_address_parse(servers->items[i], &address);
        if (address.path.len > 0)
            jail->rights |= MAY_CONNECT_UNIX;
        else if (!jail->all_other_ports)
            jail_list_port(jail, address.port);
    }
}

/* A plugin's service may redirect it to any port. */
static void allow_intake(struct jail *jail, const struct order *order, const struct config *config,
                         enum plugin_context context)
{
    jail->rights |= MAY_ACCEPT | MAY_USE_SCRATCH;
    allow_network(jail, config);
    part_copies_open();
    if (plugins_connect_in(config, context))
        allow_ports_except(jail, order->closed_ports);
    else
        allow_only_dns(jail, config);
    if (milters_run_in(config, context))
        allow_milters(jail, &config->milter.servers);
}

static void allow_kerberos(struct jail *jail)
{
    static const char *const paths[] = {
        "/etc/krb5.conf",       "/etc/krb5.conf.d",     "/etc/gss",
        "/etc/sasl2",           "/etc/crypto-policies", "/usr/share/crypto-policies",
        "/var/lib/sss/pubconf", "/etc/krb5/user",       "/var/kerberos/krb5/user",
    };
    jail->rights |= MAY_USE_KEYRING | MAY_KEEP_FILES;
    allow_all(jail, paths, COUNT_OF(paths));
    /* A type such as FILE: in front of a name is passed over as a missing path. */
    allow_list_of_paths(jail, getenv("KRB5_CONFIG"));
    allow_list_of_paths(jail, getenv("KRB5_CLIENT_KTNAME"));
    allow_list_of_paths(jail, getenv("SASL_PATH"));
    char *usual = xasprintf("/tmp/krb5cc_%u", getuid());
    const char *named = getenv("KRB5CCNAME"), *cache = named != NULL ? named : usual;
    const char *colon = strchr(cache, ':');
    jail_allow_writing(jail, colon != NULL ? colon + 1 : cache);
    free(usual);
}

/* libmongoc looks names up through libc, whose modules may ask a local service. */
static void allow_mongodb(struct jail *jail, const char *uri)
{
    static const char *const paths[] = { "/etc/resolv.conf", "/etc/hosts",    "/etc/nsswitch.conf",
                                         "/etc/host.conf",   "/etc/gai.conf", "/etc/os-release",
                                         "/etc/services" };
    jail->rights |= MAY_CONNECT | MAY_CONNECT_UNIX;
    jail->all_other_ports = true;
    allow_all(jail, paths, COUNT_OF(paths));
    allow_authorities(jail);
    struct store_reach reach = store_reach_of(uri);
    for (struct wire files = { .rest = buf_peek(&reach.files) }; wire_more(&files);)
        jail_allow_reading(jail, wire_text(&files));
    if (reach.uses_kerberos)
        allow_kerberos(jail);
    store_reach_free(&reach);
}

static void allow_store(struct jail *jail, const struct queue_config *queue)
{
    allow_libraries(jail);
    if (queue->backend == BACKEND_MONGODB) {
        allow_mongodb(jail, queue->mongo_uri);
        return;
    }
    /* SQLite's readers write to its shared index, and a large sort needs a temporary file. */
    jail->rights |= MAY_KEEP_FILES;
    jail_allow_writing(jail, queue->path);
    setenv("SQLITE_TMPDIR", queue->path, false);
    jail_allow_writing(jail, getenv("SQLITE_TMPDIR"));
}

static void allow_role(struct jail *jail, const struct order *order, const struct config *config)
{
    switch (order->role) {
    case ROLE_RECEIVER:
        allow_intake(jail, order, config, CONTEXT_RECEIVER);
        break;
    case ROLE_API:
        allow_intake(jail, order, config, CONTEXT_MAIN);
        jail->rights |= MAY_FORK;
        break;
    case ROLE_SENDER:
        allow_network(jail, config);
        allow_ports_except(jail, order->closed_ports);
        /* Many senders never get a job. Only a script could reach the network before one. */
        if (!scripts_run_in(config, CONTEXT_SENDER))
            jail->rights |= MAY_CLOSE_PORTS_LATER;
        break;
    case ROLE_QUEUE:
        allow_network(jail, config);
        jail->all_other_ports = true;
        jail->rights |= MAY_USE_SCRATCH;
        part_copies_open();
        jail_allow_reading(jail, "/proc/self"); /* For the metrics. */
        jail_allow_reading(jail, "/proc/sys/kernel/random/boot_id");
        break;
    case ROLE_STORE_WRITER:
    case ROLE_STORE_READER:
        allow_store(jail, &config->queue);
        break;
    case ROLE_PASSWORDS:
        jail->rights = 0;
        break;
    case ROLE_REPORTS:
    case ROLE_UNSUBSCRIBE:
        jail->rights |= MAY_ACCEPT | MAY_TRY_OPEN;
        break;
    case ROLE_PARSER:
        jail->rights = MAY_TRY_OPEN; /* iconv looks for the module of a rare character set. */
        break;
    case ROLE_SIGNER:
    case ROLE_MASTER:
        break;
    }
}

bool confine_lets_read(enum role role, enum system_file file)
{
    return (1U << role & (file == SYSTEM_PASSWD ? FROM_API : FROM_SUBMITTERS | FROM_SENDER)) != 0;
}

bool confine_child(const struct order *order, const struct config *config)
{
    /* OpenSSL's settings may name files anywhere. */
    OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
    for (enum system_file file = 0; file < SYSTEM_FILES; file++)
        if (confine_lets_read(order->role, file))
            system_file_refresh(file);
    struct jail jail = { .rights = MAY_RUN_LOOP };
    allow_role(&jail, order, config);
    return jail_enter(&jail);
}
