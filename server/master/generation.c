#include "server/master/generation.h"

#include "base/json.h"
#include "server/auth/api_credentials.h"
#include "server/auth/receiver_secrets.h"
#include "server/config/rule_file.h"
#include "server/config/settings.h"
#include "server/dkim/signer.h"
#include "server/lua/plugin.h"
#include "server/master/logging.h"
#include "server/net/client_tls.h"
#include "server/net/server_tls.h"
#include "server/net/trust.h"
#include "server/system/locks.h"

static void end_line(struct buf *errors)
{
    struct span text = buf_peek(errors);
    if (text.len > 0 && text.ptr[text.len - 1] != '\n')
        buf_append_byte(errors, '\n');
}

static bool read_sts_authorities(struct generation *generation, struct buf *errors)
{
    const struct config *config = generation->config;
    if (!config->mta_sts || config->mta_sts_ca == NULL)
        return true;
    const char *reason;
    generation->sts_trusted = trust_read(config->mta_sts_ca, &reason);
    if (generation->sts_trusted == NULL)
        buf_printf(errors, "mtaSts.tlsCa: cannot read trusted certificates from %s: %s\n",
                   config->mta_sts_ca, reason);
    return generation->sts_trusted != NULL;
}

/* With nothing to check its logins a receiver refuses to run, which a reload must know first. */
static bool read_scripts(struct config *config, struct buf *errors)
{
    bool checks_logins = plugin_runs_in(config, "core/http-auth", CONTEXT_RECEIVER);
    if (!scripts_read(config, &checks_logins, errors))
        return false;
    for (size_t i = 0; !checks_logins && i < config->interface_count; i++) {
        const struct interface_config *interface = &config->interfaces[i];
        if (login_enabled(interface) && interface->password_file == NULL) {
            buf_printf(errors,
                       "smtpInterfaces.%s.authentication: no plugin handles smtp:auth, and there "
                       "is no passwordFile\n",
                       interface->key);
            return false;
        }
    }
    return true;
}

struct generation *generation_new(struct config *config, struct buf *errors)
{
    struct generation *generation = xmalloc(sizeof *generation);
    *generation = (struct generation){
        .config = config,
        .interface_tls = xcalloc(config->interface_count, sizeof(SSL_CTX *)),
        .zone_tls = xcalloc(config->zone_count, sizeof(SSL_CTX *)),
    };
    bool good = account_find(&generation->account, config, errors);
    for (size_t i = 0; i < config->interface_count; i++) {
        good &= receiver_tls_new(&config->interfaces[i], &generation->interface_tls[i], errors);
        end_line(errors);
    }
    for (size_t i = 0; i < config->zone_count; i++) {
        generation->zone_tls[i] = sender_tls_new(&config->zones[i], errors);
        good &= generation->zone_tls[i] != NULL;
        end_line(errors);
    }
    generation->receiver_secrets = receiver_secrets_new(config, errors);
    good &= generation->receiver_secrets != NULL;
    good &= read_sts_authorities(generation, errors);
    generation->reply_rules = rule_file_load(config->bounces_file, errors);
    good &= generation->reply_rules != NULL;
    generation->signer = signer_new(config, errors);
    good &= generation->signer != NULL;
    generation->api_credentials = api_credentials_load(&config->api, errors);
    good &= generation->api_credentials != NULL;
    if (good && config->api.enabled && generation->api_credentials->token_count == 0)
        api_credentials_find_operators(generation->api_credentials, generation->account.uid,
                                       generation->account.gid);
    good &= read_scripts(config, errors);
    if (!good)
        generation_free(&generation);
    return generation;
}

void generation_free(struct generation **handle)
{
    struct generation *generation = *handle;
    if (generation == NULL)
        return;
    *handle = NULL;
    listeners_close(&generation->listeners);
    for (size_t i = 0; i < generation->config->interface_count; i++)
        SSL_CTX_free(generation->interface_tls[i]);
    for (size_t i = 0; i < generation->config->zone_count; i++)
        SSL_CTX_free(generation->zone_tls[i]);
    receiver_secrets_free(generation->receiver_secrets, generation->config);
    free(generation->interface_tls);
    free(generation->zone_tls);
    X509_STORE_free(generation->sts_trusted);
    reply_rules_free(&generation->reply_rules);
    signer_free(&generation->signer);
    api_credentials_free(&generation->api_credentials);
    account_free(&generation->account);
    config_free(&generation->config);
    free(generation);
}

bool generation_could_start(const struct generation *generation, const struct listeners *held,
                            bool detached, struct buf *errors)
{
    bool good = logging_check(generation->config, detached, errors);
    good &= queue_lock_check(&generation->config->queue, errors);
    good &= listeners_check(generation->config, held, errors);
    return good;
}

static bool differ(const char *a, const char *b)
{
    return !span_equal(span_of(a), span_of(b));
}

static json_t *redis_settings(const struct config *config)
{
    return config->redis.enabled ? node_to_json(node_at(config->tree, "dbs.redis")) : json_null();
}

/* The queue process keeps its connection, and would part ways with the new children. */
static bool redis_differs(const struct config *a, const struct config *b)
{
    json_t *first = redis_settings(a), *second = redis_settings(b);
    bool differs = !json_equal(first, second);
    json_decref(first);
    json_decref(second);
    return differs;
}

bool generation_may_follow(const struct config *running, const struct config *next,
                           struct buf *errors)
{
    const struct queue_config *was = &running->queue;
    const struct queue_config *now = &next->queue;
    const struct {
        const char *key;
        bool changed;
    } fixed[] = {
        { "user", differ(running->user, next->user) },
        { "group", differ(running->group, next->group) },
        { "queue.backend", was->backend != now->backend },
        { "queue.path", differ(was->path, now->path) },
        { "queue.minFree", was->min_free != now->min_free },
        { "queue.instanceId", differ(was->instance_id, now->instance_id) },
        { "queue.collection", differ(was->collection, now->collection) },
        { "queue.gfs", differ(was->gfs, now->gfs) },
        { "dbs.mongo or dbs.sender", differ(was->mongo_uri, now->mongo_uri) ||
                                         differ(was->mongo_database, now->mongo_database) },
        { "dbs.redis", redis_differs(running, next) },
    };
    size_t before = buf_len(errors);
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        if (fixed[i].changed)
            buf_printf(errors, "%s cannot change without a restart\n", fixed[i].key);
    }
    return buf_len(errors) == before;
}

static bool runs_zone(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->zone_count; i++) {
        if (!differ(config->zones[i].name, name))
            return config->zones[i].processes > 0;
    }
    return false;
}

void generation_warn_of_stopped_zones(const struct config *running, const struct config *next)
{
    for (size_t i = 0; i < running->zone_count; i++) {
        const struct zone_config *zone = &running->zones[i];
        if (zone->processes > 0 && !runs_zone(next, zone->name))
            log_warn("zone %s no longer runs here: mail queued for it will wait until it does",
                     zone->name);
    }
}
