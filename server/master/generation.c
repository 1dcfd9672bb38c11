#include "server/master/generation.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/random.h"
#include "base/text_file.h"
#include "server/auth/api_credentials.h"
#include "server/auth/penalties.h"
#include "server/auth/receiver_secrets.h"
#include "server/auth/service_account.h"
#include "server/config/rule_file.h"
#include "server/config/settings.h"
#include "server/lua/plugin.h"
#include "server/master/certificate_ends.h"
#include "server/master/key_store.h"
#include "server/master/logging.h"
#include "server/net/client_tls.h"
#include "server/net/trust.h"
#include "server/system/locks.h"

static void end_line(struct buf *errors)
{
    struct span text = buf_peek(errors);
    if (text.len > 0 && text.ptr[text.len - 1] != '\n')
        buf_append_byte(errors, '\n');
}

/* These three load what a child will, to check it and to record the files that it takes. */

static bool prepare_interface(struct interface_shares *shares,
                              const struct interface_config *interface, struct buf *ends,
                              struct buf *errors)
{
    SSL_CTX *tls;
    struct named_certificates *certificates;
    struct password_file *passwords;
    file_snapshot_record(&shares->files);
    bool good = receiver_tls_new(interface, &tls, errors);
    end_line(errors);
    good &= named_certificates_load(interface, &certificates, errors);
    file_snapshot_record(&shares->password_file);
    good &= passwords_load(interface, &passwords, errors);
    file_snapshot_end();
    certificate_ends_add(ends, "smtp", interface->key, tls);
    certificate_ends_add_named(ends, interface, certificates);
    password_file_free(&passwords);
    named_certificates_free(&certificates);
    SSL_CTX_free(tls);

    random_bytes(shares->ticket_keys, sizeof shares->ticket_keys);
    shares->penalties_fd = -1;
    if (interface->authentication &&
        (shares->penalties_fd = penalties_share(interface->auth_failure_delay_ms)) < 0) {
        buf_printf(errors, "cannot share the count of failed logins: %s\n", strerror(errno));
        return false;
    }
    return good;
}

static bool prepare_zone(struct buf *files, const struct zone_config *zone, struct buf *ends,
                         struct buf *errors)
{
    struct index accounts = { 0 };
    file_snapshot_record(files);
    bool good = service_accounts_load(zone, &accounts, errors);
    service_accounts_free(&accounts);
    if (zone->tls_ca != NULL || zone->tls_key != NULL) {
        SSL_CTX *tls = sender_tls_new(zone, errors);
        end_line(errors);
        good &= tls != NULL;
        certificate_ends_add(ends, "zone", zone->name, tls);
        SSL_CTX_free(tls);
    }
    file_snapshot_end();
    return good;
}

static bool prepare_senders(struct buf *files, const struct config *config, struct buf *errors)
{
    X509_STORE *sts_trusted;
    file_snapshot_record(files);
    bool good = trust_read_for_sts(config, &sts_trusted, errors);
    struct reply_rules *rules = rule_file_load(config->bounces_file, errors);
    file_snapshot_end();
    good &= rules != NULL;
    reply_rules_free(&rules);
    X509_STORE_free(sts_trusted);
    return good;
}

struct generation *generation_new(struct config *config, struct buf *errors)
{
    struct generation *generation = xmalloc(sizeof *generation);
    *generation = (struct generation){
        .config = config,
        .interfaces = xcalloc(config->interface_count, sizeof(struct interface_shares)),
        .zone_files = xcalloc(config->zone_count, sizeof(struct buf)),
    };
    struct buf *ends = &config->certificate_ends;
    bool good = account_find(&generation->account, config, errors);
    if (good && geteuid() == 0 && config->user == NULL)
        account_find_nobody(&generation->nobody,
                            config->group != NULL ? &generation->account.gid : NULL);
    for (size_t i = 0; i < config->interface_count; i++)
        good &= prepare_interface(&generation->interfaces[i], &config->interfaces[i], ends, errors);
    for (size_t i = 0; i < config->zone_count; i++)
        good &= prepare_zone(&generation->zone_files[i], &config->zones[i], ends, errors);
    good &= prepare_senders(&generation->sender_files, config, errors);
    generation->keys = key_store_new(config, errors);
    good &= generation->keys != NULL;
    file_snapshot_record(&generation->api_files);
    generation->api_credentials = api_credentials_load(&config->api, errors);
    file_snapshot_end();
    good &= generation->api_credentials != NULL;
    if (good && config->api.enabled && generation->api_credentials->token_count == 0)
        api_credentials_find_operators(generation->api_credentials,
                                       generation->nobody.groups != NULL ? generation->nobody.uid
                                                                         : generation->account.uid,
                                       generation->account.gid);
    generation->unsubscribe_identity = unsubscribe_identity_load(config, errors);
    good &= generation->unsubscribe_identity != NULL;
    good &= scripts_read(config, errors);
    if (!good) {
        generation_free(&generation);
        return NULL;
    }
    certificate_ends_add_text(ends, "api", generation->api_credentials->cert);
    certificate_ends_add_text(ends, "unsubscribe", generation->unsubscribe_identity->cert);
    return generation;
}

void generation_free(struct generation **handle)
{
    struct generation *generation = *handle;
    if (generation == NULL)
        return;
    *handle = NULL;
    listeners_close(&generation->listeners);
    for (size_t i = 0; i < generation->config->interface_count; i++) {
        buf_free(&generation->interfaces[i].files);
        buf_free(&generation->interfaces[i].password_file);
        if (generation->interfaces[i].penalties_fd >= 0)
            close(generation->interfaces[i].penalties_fd);
    }
    for (size_t i = 0; i < generation->config->zone_count; i++)
        buf_free(&generation->zone_files[i]);
    free(generation->interfaces);
    free(generation->zone_files);
    buf_free(&generation->sender_files);
    key_store_free(&generation->keys);
    buf_free(&generation->api_files);
    api_credentials_free(&generation->api_credentials);
    api_credentials_free(&generation->unsubscribe_identity);
    account_free(&generation->account);
    account_free(&generation->nobody);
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
