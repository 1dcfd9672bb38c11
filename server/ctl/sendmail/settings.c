/* server/ctl/sendmail/settings.c - sendmail's own settings, as few users can read the relay's. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/text_file.h"
#include "server/config/formats.h"
#include "server/ctl/output.h"
#include "server/ctl/sendmail/sendmail.h"
#include "server/ctl/settings.h"

enum { FILE_MEGABYTES = 1 };

static bool read_file(struct sendmail_settings *loaded, const char *path, bool is_required)
{
    if (!is_required && access(path, F_OK) != 0 && errno == ENOENT)
        return true;
    struct buf text = { 0 };
    struct toml_error error;
    const char *cause = text_file_read(path, FILE_MEGABYTES, &text);
    if (cause != NULL)
        complain("cannot read %s: %s", path, cause);
    else if ((loaded->tree = toml_parse(buf_peek(&text), path, &error)) == NULL)
        complain("%s:%u: %s", path, error.line, error.cause);
    buf_free(&text);
    return loaded->tree != NULL;
}

static bool holds_only_text(const struct toml *table)
{
    for (const struct toml *node = toml_first(table); node != NULL; node = toml_next(node))
        if (node_text(node) == NULL)
            return false;
    return table->type == TOML_TABLE;
}

static bool take_setting(struct sendmail_settings *loaded, const struct toml *node)
{
    const char *text = node_text(node);
    if (span_is(node->key, "relay") && text != NULL)
        loaded->relay = text;
    else if (span_is(node->key, "domain") && text != NULL && check_signing_domain(text) == NULL)
        loaded->domain = text;
    else if (span_is(node->key, "aliases") && holds_only_text(node))
        loaded->aliases = node;
    else
        return false;
    return true;
}

static bool split_relay(struct sendmail_settings *loaded)
{
    const char *colon = strrchr(loaded->relay, ':');
    uint64_t port;
    if (colon == NULL || colon == loaded->relay || !span_to_u64(span_of(colon + 1), &port) ||
        port == 0 || port > UINT16_MAX) {
        complain("the relay must be HOST:PORT or [ADDRESS]:PORT, not \"%s\"", loaded->relay);
        return false;
    }
    struct span host = { loaded->relay, (size_t)(colon - loaded->relay) };
    if (host.ptr[0] == '[' && colon[-1] == ']')
        host = span_skip(span_head(host, host.len - 1), 1);
    loaded->host = span_dup(host);
    loaded->port = xstrdup(colon + 1);
    return true;
}

int sendmail_settings_load(struct sendmail_settings *loaded)
{
    const char *given = from_environment("GODWIT_SENDMAIL_CONFIG");
    const char *path = given != NULL ? given : GODWIT_SENDMAIL_FILE;
    const char *relay = from_environment("GODWIT_SENDMAIL_RELAY");
    loaded->relay = "127.0.0.1:2525";
    if (!read_file(loaded, path, given != NULL))
        return EX_CONFIG;
    for (const struct toml *node = toml_first(loaded->tree); node != NULL; node = toml_next(node)) {
        if (!take_setting(loaded, node)) {
            complain("%s:%u: expected relay = \"HOST:PORT\", domain = \"DOMAIN\", or [aliases] "
                     "with NAME = \"ADDRESSES\"",
                     path, node->place.line);
            return EX_CONFIG;
        }
    }
    if (relay != NULL)
        loaded->relay = relay;
    return split_relay(loaded) ? EX_OK : EX_CONFIG;
}

void sendmail_settings_free(struct sendmail_settings *loaded)
{
    free(loaded->host);
    free(loaded->port);
    toml_free(loaded->tree);
}
