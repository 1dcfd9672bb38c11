/* server/config/config.h - the checked settings. Read-only once loaded; the config owns all that
 * it points to. Unset text is NULL, durations are milliseconds and sizes are bytes. */
#ifndef GODWIT_SERVER_CONFIG_CONFIG_H
#define GODWIT_SERVER_CONFIG_CONFIG_H

#include "base/buf.h"
#include "base/log.h"

struct text_list {
    const char **items;
    size_t count;
};

struct int_list {
    int64_t *items;
    size_t count;
};

struct text_pair {
    const char *name, *value;
};

struct pair_list {
    struct text_pair *items;
    size_t count;
};

enum tristate { TRISTATE_UNSET, TRISTATE_FALSE, TRISTATE_TRUE };

/* smtpInterfaces.NAME */
struct interface_config {
    const char *key;  /* NAME. */
    const char *name; /* For the greeting; never NULL. */
    const char *host; /* NULL for all addresses. */
    int64_t port, processes;
    const char *hostname; /* Never NULL. */
    const char *banner;
    bool disable_version_string, disable_reverse_lookup;
    struct text_list allowed_networks; /* Addresses or CIDR. May be empty. */
    struct text_list disabled_commands;
    bool hide_size, hide_starttls, hide_pipelining, hide_8bitmime, hide_smtputf8, hide_dsn;
    bool strict_addresses, refuse_long_lines;
    int64_t max_size;       /* 0 for no limit. */
    int64_t max_recipients; /* Never 0. */
    int64_t max_clients;    /* For each process; never 0. */
    int64_t max_header_size, max_bad_commands;
    int64_t socket_timeout_ms; /* For each whole command, and for silence within a message. */
    int64_t min_data_rate;     /* Bytes a second that a message must average; 0 for any. */
    bool starttls, secure, secured;
    const char *tls_ciphers, *tls_min_version;
    bool authentication, auth_optional, allow_insecure_auth;
    struct text_list auth_methods;
    const char *password_file;
    int64_t auth_failure_delay_ms;
    bool lmtp, transcript;
    bool takes_reports;
    bool is_optional;   /* It takes reports on a port that nobody chose, and which may be in use. */
    int64_t max_memory; /* For the sessions of each process. */
    const struct toml *options; /* Its whole table, for sniOptions and the trusted peers. */
};

struct address_policy {
    enum tristate prefer_ipv6, ignore_ipv6, block_local_addresses, block_reserved_networks;
};

struct address_rules {
    bool prefer_ipv6, ignore_ipv6, block_local, block_reserved;
};

struct warmup_config {
    int64_t start_day; /* Since 1970; 0 for an address that is warm. */
    int64_t first_cap, growth_percent, days;
};

/* For each source address. 0 is no limit. */
struct shaping_config {
    int64_t connections, messages_per_connection;
    double connection_gap_ms, message_gap_ms;
};

/* providers.NAME */
struct provider_config {
    const char *name;
    struct text_list mx; /* Host names, or domains that they are in. */
    struct shaping_config limits;
};

struct pool_entry {
    const char *address; /* An IP address, as written. */
    const char *name;    /* For EHLO; NULL if unset. */
    double ratio;        /* 0 if unset. */
    struct warmup_config warmup;
};

/* `auth` and `authMethod`, of a zone or of an entry of its `relays`. */
struct relay_login {
    const char *user; /* NULL for no login. */
    const char *pass, *method;
    /* A login with a user and no `pass` is by OAuth. */
    const char *token_url, *client_id, *client_secret, *refresh_token, *scope;
    const char *service_account; /* A path. */
};

struct relay_host {
    const char *name; /* Without brackets. */
    uint16_t port;
    bool secure;
};

/* A zone's own relay, or zones.NAME.relays.NAME */
struct relay_config {
    const char *label;        /* "relays.NAME"; NULL for the zone's own. */
    const char *path;         /* Of its table in the settings. */
    struct relay_host *hosts; /* In the order to try them. */
    size_t host_count;
    struct relay_login login;
};

/* Which mail a relay takes; see server/config/relays.h. */
struct relay_choice {
    const char *tenant; /* "" for the operator's mail. */
    const char *sender; /* "LOCAL@DOMAIN", "@DOMAIN", "<>", or "" for any. */
    const struct relay_config *relay;
};

/* zones.NAME */
struct zone_config {
    const char *name;
    int64_t processes, connections;
    bool connections_are_set; /* By the operator. */
    const char *host;         /* The first host of `relay`, or NULL to look up MX records. */
    int64_t port;
    struct relay_config relay;
    struct relay_config *relays;
    size_t relay_count;
    struct relay_choice *choices; /* Sorted. */
    size_t choice_count;
    const char *tls_key, *tls_cert; /* A path, or PEM text if it holds a newline. */
    bool allow_insecure_auth;       /* Credentials may go without verified TLS. */
    bool secure, ignore_tls, require_tls;
    const char *tls_ca; /* A PEM file to trust instead of the system's. */
    struct address_policy addresses;
    struct pool_entry *pool; /* In order, with named pools and the network interface resolved. */
    size_t pool_count;
    bool pool_hash_from;
    bool use_return_domain;
    int64_t max_recipients;
    int64_t throttle_count, throttle_period_ms; /* For each connection; 0 if unset. */
    int64_t cache_ttl_ms, cache_reuse_count;
    int64_t connect_timeout_ms, greeting_timeout_ms, command_timeout_ms;
    int64_t data_start_timeout_ms, data_block_timeout_ms, data_end_timeout_ms;
    struct text_list sender_domains, recipient_domains, origin_addresses;
    struct pair_list routing_headers;
    enum log_level log_level;
};

/* domainConfig.DOMAIN, with the default entry already laid under it. */
struct domain_config {
    const char *name;
    int64_t max_connections; /* 0 if unset. */
    struct text_list disabled_addresses;
    bool transcript;
    struct shaping_config limits;
    struct address_policy addresses;
};

enum queue_backend { BACKEND_EMBEDDED, BACKEND_MONGODB };

struct queue_config {
    enum queue_backend backend;
    const char *path;
    int64_t min_free;
    const char *mongo_uri;      /* dbs.sender if that is a URI, else dbs.mongo. */
    const char *mongo_database; /* NULL for the one in the URI. */
    char database_digest[33];   /* Stands for those two in the queue process, which lacks them. */
    const char *instance_id, *collection, *gfs, *default_zone;
    struct int_list defer_times_ms;
    int64_t max_queue_time_ms; /* 0 for never. */
    int64_t store_timeout_ms;
    bool disable_gc;
};

/* plugins."core/default-headers" and plugins."core/delivery-loop" */
struct header_config {
    bool enabled;
    struct text_list add_missing, allow_routing_headers;
    bool future_date, originating_ip, show_user;
    int64_t max_hops; /* 0 if the loop check is off. */
};

/* Who signs a notice and which zone sends it. */
struct notice_config {
    const char *for_zone;
    const char *daemon_name, *daemon_address; /* The address may hold "[HOSTNAME]". */
    const char *sending_zone;
};

/* plugins."core/email-bounce" */
struct bounce_config {
    bool enabled;
    struct notice_config notice;
    struct notice_config *zones; /* Enabled zoneConfig entries, with `notice` laid under them. */
    size_t zone_count;
    struct text_list disable_interfaces;
    bool delay_enabled;
    int64_t delay_after_ms;
};

/* dkim and plugins."core/dkim" */
struct dkim_config {
    bool enabled, required;
    const char *key_folder;
    bool plugin; /* It is on, and has a path. */
    const char *path, *selector;
    const char *domain; /* NULL for the sender's. */
    struct text_list fields, more_fields, oversigned;
    bool timestamp;
    int64_t lifetime_ms; /* 0 for no expiry. */
};

/* Where a plugin runs. ZoneMTA's `main` is the API process and the queue process. */
enum plugin_context {
    CONTEXT_NONE = 0,
    CONTEXT_RECEIVER = 1,
    CONTEXT_MAIN = 2,
    CONTEXT_SENDER = 4
};

/* plugins.KEY */
struct plugin_config {
    const char *key;
    unsigned contexts;
    const struct toml *options; /* Its whole table. */
};

struct redis_address {
    const char *host;
    int64_t port;
};

/* dbs.redis */
struct redis_config {
    bool enabled;
    struct redis_address server;
    const char *username, *password;
    int64_t db, connect_timeout_ms, command_timeout_ms;
    bool tls, tls_verified;
    const char *tls_ca, *tls_name;
    struct redis_address *sentinels; /* If there are any, they name the server. */
    size_t sentinel_count;
    const char *master_name, *sentinel_password;
    bool sentinel_tls;
};

/* api */
struct api_config {
    bool enabled, maildrop, console;
    const char *host; /* NULL for all addresses. */
    int64_t port;
    const char *user, *pass;
    int64_t auth_failure_delay_ms;
    const char *hostname;
    struct text_list allowed_hosts;
    struct text_list tokens, read_tokens, send_tokens;
    const char *token_file;
    const char *tls_key, *tls_cert; /* A path, or PEM text if it holds a newline. */
    bool secured;
    int64_t max_size; /* 0 for no limit. */
    int64_t max_clients, max_buffered, timeout_ms, idempotency_ttl_ms;
    bool limit_recipients; /* plugins."core/api-send" */
    int64_t max_recipients;
};

struct suppression_config {
    bool automatic;
    int64_t dead_lifetime_ms;
};

/* See server/config/unsubscribe.h for what applies where one is unset. */
struct unsubscribe_config {
    const char *url, *host;
    int64_t port;
    const char *tls_key, *tls_cert; /* As in api_config. */
};

/* plugins."core/http-auth" */
struct http_auth_config {
    const char *url;
    int64_t timeout_ms;
};

/* log.remote and log.gelf.options */
struct udp_config {
    const char *host;
    int64_t port;
    const char *protocol; /* "udp4" or "udp6"; NULL for either. */
};

/* log.gelf */
struct gelf_config {
    bool enabled, events;
    const char *component, *hostname, *connection;
    int64_t lan_chunk_size, wan_chunk_size;
    struct udp_config target;
};

/* log, history and the plugins that report events. Webhooks are read from the tree, by
 * server/queue/events/webhooks.c. */
struct events_config {
    const char *log_format;
    struct udp_config remote; /* Off unless it has a port. */
    struct gelf_config gelf;
    bool history;
    int64_t history_age_ms, history_size;
    bool http_bounce;
    const char *http_bounce_url;
    const char *counter_prefix;
};

/* What plugins."core/rspamd" and plugins."core/clamav" share. */
struct scanner_config {
    struct text_list interfaces, ignore_origins;
    const char *on_failure; /* "accept" or "defer". */
    int64_t timeout_ms;
};

/* plugins."core/rspamd" */
struct rspamd_config {
    struct scanner_config scanner;
    const char *url;
    int64_t max_size;
    bool drop_spam, rewrite_subject, send_ip;
};

/* plugins."core/milter" */
struct milter_config {
    struct text_list servers, interfaces;
    const char *on_failure; /* "accept" or "defer". */
    int64_t timeout_ms;
};

/* plugins."core/clamav" */
struct clamav_config {
    struct scanner_config scanner;
    const char *host;
    int64_t port;
};

/* plugins."core/http-config" */
struct http_config_config {
    const char *url;
    int64_t timeout_ms;
};

/* plugins."core/srs" */
struct srs_config {
    const char *secret, *rewrite_domain;
    struct text_list exclude_domains;
};

/* plugins."modules/zonemta-limiter" */
struct limiter_config {
    const char *prefix;
    struct text_list per;
    int64_t limit, window_ms;
    bool debug;
};

/* plugins."modules/zonemta-loop-breaker" */
struct loop_breaker_config {
    const char *secret, *algorithm, *field;
};

struct config {
    const char *name, *ident;
    const char *hostname; /* This machine's, unless set; never NULL. */
    const char *user, *group;
    int64_t shutdown_timeout_ms;
    enum log_level log_level;
    const char *log_file;
    bool log_syslog;
    const char *log_syslog_socket;
    const char *dkim_hash_algorithm;
    const char *return_domain; /* Or NULL. */
    int64_t return_path_lifetime_ms;
    struct suppression_config suppression;
    struct unsubscribe_config unsubscribe;
    struct text_list feedback_addresses;
    bool takes_reports;       /* An interface does, if perhaps only on other nodes. */
    const char *bounces_file; /* NULL for the built-in reply rules. */
    bool mta_sts, dane;
    int64_t mta_sts_port;
    const char *mta_sts_ca; /* A PEM file to trust instead of the system's. */
    struct {
        const char *from; /* NULL if none are sent. */
        const char *organization;
        bool allow_private;
    } tls_reports;
    int64_t blacklist_ttl_ms;
    const char *upload_user_agent;
    struct text_list nameservers; /* ADDRESS, ADDRESS:PORT or [ADDRESS]:PORT. */
    bool dns_caching;
    int64_t dns_cache_ttl_ms, dns_timeout_ms;
    struct address_policy addresses;
    struct queue_config queue;
    struct dkim_config dkim;
    struct header_config headers;
    struct bounce_config bounce;
    struct interface_config *interfaces; /* Only the enabled ones. */
    size_t interface_count;
    struct zone_config *zones; /* Only those that run, in the order of the configuration. */
    size_t zone_count;
    /* How many of `zones` mail may be routed to. More than run, on a node that only accepts. */
    size_t routable_zone_count;
    struct domain_config *domains; /* Sorted, for config_domain(). */
    size_t domain_count;
    struct domain_config domain_default;
    struct provider_config *providers; /* Only the enabled ones; the operator's come last. */
    size_t provider_count;
    struct provider_config provider_default; /* For each other set of MX hosts. */
    int64_t recovery_time_ms;
    struct plugin_config *plugins; /* Only the enabled ones, in the order that they run. */
    size_t plugin_count;
    struct redis_config redis;
    struct api_config api;
    struct http_auth_config http_auth;
    struct events_config events;
    struct http_config_config http_config;
    struct srs_config srs;
    struct rspamd_config rspamd;
    struct clamav_config clamav;
    struct milter_config milter;
    struct limiter_config limiter;
    struct loop_breaker_config loop_breaker;
    const char *redis_prefix; /* shaping.redisPrefix */
    /* For each certificate in use, as base/wire.h packs them: its kind, its name, and the Unix time
     * at which it expires. The master fills this in, and the queue process gets it. */
    struct buf certificate_ends;
    struct toml *tree; /* This and `blocks` hold what the fields above point to. */
    struct config_block *blocks;
};

/* Where settings come from, beside the environment. Borrowed. */
struct config_source {
    const char *file;           /* --config; may be NULL. */
    struct text_list overrides; /* Each "a.b=value". */
};

/* Logs warnings. On failure returns NULL and appends one line for each error to errors. */
struct config *config_load(const struct config_source *source, struct buf *errors);
void config_free(struct config **config); /* Clears *config, which may already be NULL. */
void config_print(const struct config *config, struct buf *out); /* JSON, secrets masked. */

/* Who gets a setting beside the master, as bits. */
enum config_reader {
    FOR_QUEUE = 1 << 0,
    FOR_STORE = 1 << 1,
    FOR_RECEIVER = 1 << 2,
    FOR_API = 1 << 3,
    FOR_SENDER = 1 << 4,
    FOR_SIGNER = 1 << 5,
    FOR_PASSWORDS = 1 << 6,
    FOR_SCRIPTS = 1 << 7,  /* Each role in which a script runs. */
    FOR_LIMITER = 1 << 8,  /* Each role that takes mail, if modules/zonemta-limiter is on. */
    FOR_REPORTS = 1 << 12, /* Of its own interface, it also gets what a receiver would. */
    FOR_PARSER = 1 << 13,
    FOR_UNSUBSCRIBE = 1 << 14, /* No setting is for it. */
};

/* Hands a child the settings of its role. `entry` names a receiver's interface or a sender's zone.
 * In the child, all other fields are zero. Unpacking reads no file and logs nothing. */
void config_pack(const struct config *config, enum config_reader role, const char *entry,
                 struct buf *out);
struct config *config_unpack(struct span packed); /* NULL if malformed. */

/* Both return NULL if there is none. */
const struct interface_config *config_interface(const struct config *config, const char *key);
const struct zone_config *config_zone(const struct config *config, const char *name);
/* Also finds a zone that this node only routes mail to. */
const struct zone_config *config_routable_zone(const struct config *config, const char *name);
/* Never NULL. The domain may be in any case, in Unicode or in Punycode. */
const struct domain_config *config_domain(const struct config *config, const char *domain);
/* The domain's settings, else the zone's, else those of `dns`. */
struct address_rules config_address_rules(const struct config *config,
                                          const struct zone_config *zone,
                                          const struct domain_config *domain);
bool text_list_has(const struct text_list *list, struct span text); /* Case-blind. */

#endif
