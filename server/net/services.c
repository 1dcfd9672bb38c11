#include "server/net/services.h"

static struct {
    const struct config *config, *first_config;
    struct resolver *resolver;
    struct http_client *http;
    struct redis *redis;
} services;

void services_configure(const struct config *config)
{
    services.config = config;
    if (services.first_config == NULL)
        services.first_config = config;
    struct buf error = { 0 };
    if (services.resolver != NULL && !resolver_configure(services.resolver, config, &error))
        log_error("%s; the old settings stay", buf_text(&error));
    buf_free(&error);
}

void services_close(void)
{
    redis_free(&services.redis);
    http_client_free(&services.http);
    resolver_free(&services.resolver);
}

const struct config *services_config(void)
{
    return services.config;
}

struct resolver *services_resolver(void)
{
    if (services.resolver != NULL)
        return services.resolver;
    struct buf error = { 0 };
    services.resolver = resolver_new(services.config, &error);
    if (services.resolver == NULL) {
        log_error("%s", buf_text(&error));
        log_flush();
        _Exit(EXIT_FAILURE);
    }
    return services.resolver;
}

struct http_client *services_http(void)
{
    if (services.http == NULL)
        services.http = http_client_new(services_resolver(), NULL);
    return services.http;
}

struct redis *services_redis(void)
{
    const struct redis_config *settings = &services.first_config->redis;
    if (services.redis == NULL && settings->enabled)
        services.redis = redis_new(settings, services_resolver());
    return services.redis;
}
