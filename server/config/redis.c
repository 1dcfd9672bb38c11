/* server/config/redis.c - leaves dbs.redis as a checked table, however it was written. */
#include <string.h>

#include "base/libcurl.h"
#include "server/config/formats.h"
#include "server/config/stages.h"

/* Sets the key as the command line would, so that its row checks it. */
static void put_part(struct toml *table, const char *key, struct span text)
{
    if (text.len == 0)
        return;
    struct toml *node = toml_put(table, span_of(key), toml_new_string(text, table->place));
    value_from_text(setting_for(node), node);
}

static void put_url_part(struct toml *table, const char *key, CURLU *url, CURLUPart which)
{
    char *part = NULL;
    curl_url_get(url, which, &part, CURLU_URLDECODE);
    struct span text = span_of(part);
    if (which == CURLUPART_HOST && span_starts(text, "["))
        text = span_skip(span_head(text, text.len - 1), 1);
    else if (which == CURLUPART_PATH)
        text = text.len > 1 ? span_skip(text, 1) : SPAN("0");
    put_part(table, key, text);
    curl_free(part);
}

static void table_from_uri(struct toml *redis, struct report *report)
{
    CURLU *url = must_allocate(curl_url());
    bool tls = span_starts(redis->text, "rediss://");
    if ((!tls && !span_starts(redis->text, "redis://")) || strchr(redis->text.ptr, '?') != NULL ||
        curl_url_set(url, CURLUPART_URL, redis->text.ptr, CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK) {
        report_error(report, redis,
                     "expected redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS; "
                     "other options need a table");
    } else {
        toml_reset(redis, TOML_TABLE);
        put_url_part(redis, "host", url, CURLUPART_HOST);
        put_url_part(redis, "port", url, CURLUPART_PORT);
        put_url_part(redis, "db", url, CURLUPART_PATH);
        put_url_part(redis, "username", url, CURLUPART_USER);
        put_url_part(redis, "password", url, CURLUPART_PASSWORD);
        put_part(redis, "tls", tls ? SPAN("true") : SPAN(""));
        check_tree(redis, report);
    }
    curl_url_cleanup(url);
}

static void check_sentinels(const struct toml *redis, struct report *report)
{
    const struct toml *sentinels = node_at(redis, "sentinels");
    if (!node_is_on(sentinels))
        return;
    if (sentinels->type != TOML_ARRAY) {
        report_error(report, sentinels, "expected an array of tables, each with host and port");
        return;
    }
    if (!node_is_on(node_at(redis, "name")))
        report_error(report, sentinels, "needs name, by which the sentinels know the server");
    for (const struct toml *each = toml_first(sentinels); each != NULL; each = toml_next(each)) {
        const char *host = node_text(node_at(each, "host"));
        const struct toml *port = node_at(each, "port");
        if (host == NULL || check_host(host) != NULL ||
            (port != NULL &&
             (port->type != TOML_INTEGER || port->integer < 1 || port->integer > UINT16_MAX)))
            report_error(report, each,
                         "expected a table such as {host = \"a.example\", port = 26379}");
    }
}

void redis_settings_check(struct toml *root, struct report *report)
{
    struct toml *redis = node_at(root, "dbs.redis");
    if (node_text(redis) != NULL)
        table_from_uri(redis, report);
    check_sentinels(redis, report);
}
