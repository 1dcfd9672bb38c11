/* server/ctl/sendmail/settings.c - sendmail's own settings, as few users can read the relay's. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/endpoint.h"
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

static const char *take_tls(struct sendmail_settings *loaded, struct span text)
{
    loaded->tls = span_is(text, "starttls")   ? TLS_STARTTLS
                  : span_is(text, "implicit") ? TLS_IMPLICIT
                                              : TLS_NONE;
    return loaded->tls != TLS_NONE || span_is(text, "none")
               ? NULL
               : "must be \"starttls\", \"implicit\" or \"none\"";
}

/* Returns NULL, or what is wrong. */
static const char *take_setting(struct sendmail_settings *loaded, const struct toml *node)
{
    const struct {
        const char *key, **value;
        bool is_path;
    } texts[] = {
        { "relay", &loaded->relay, false }, { "domain", &loaded->domain, false },
        { "user", &loaded->user, false },   { "passwordFile", &loaded->password_file, true },
        { "tlsCa", &loaded->tls_ca, true }, { "spool", &loaded->spool, true },
    };
    const char *text = node_text(node);
    if (span_is(node->key, "tls"))
        return take_tls(loaded, span_of(text));
    if (span_is(node->key, "aliases")) {
        loaded->aliases = node;
        return holds_only_text(node) ? NULL : "must be a table with NAME = \"ADDRESSES\"";
    }
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (!span_is(node->key, texts[i].key))
            continue;
        *texts[i].value = text;
        if (text == NULL)
            return "must be text";
        if (texts[i].value == &loaded->domain && check_signing_domain(text) != NULL)
            return "must be a domain";
        return texts[i].is_path && text[0] != '/' ? "must be a full path" : NULL;
    }
    return "is none of relay, domain, tls, tlsCa, user, passwordFile, spool and [aliases]";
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
    loaded->is_local = host_is_loopback(host);
    return true;
}

static bool settle_security(struct sendmail_settings *loaded, const char *path)
{
    if (loaded->tls == TLS_IF_OFFERED) {
        if (strcmp(loaded->port, "465") == 0)
            loaded->tls = TLS_IMPLICIT;
        else if (loaded->user != NULL || loaded->tls_ca != NULL)
            loaded->tls = TLS_STARTTLS;
        else if (loaded->is_local)
            loaded->tls = TLS_NONE;
    }
    if ((loaded->user == NULL) != (loaded->password_file == NULL))
        complain("%s: a login needs both user and passwordFile", path);
    else if (loaded->user != NULL && loaded->tls == TLS_NONE && !loaded->is_local)
        complain("%s: with tls = \"none\", the password would travel in the clear", path);
    else
        return true;
    return false;
}

int sendmail_settings_load(struct sendmail_settings *loaded)
{
    const char *given = from_environment("GODWIT_SENDMAIL_CONFIG");
    const char *path = given != NULL ? given : GODWIT_SENDMAIL_FILE;
    const char *relay = from_environment("GODWIT_SENDMAIL_RELAY");
    loaded->relay = "127.0.0.1:2525";
    /* The spool's mail goes to the system's relay, so mail for any other must stay out of it. */
    loaded->spool = given == NULL ? GODWIT_SPOOL_DIR : NULL;
    if (!read_file(loaded, path, given != NULL))
        return EX_CONFIG;
    for (const struct toml *node = toml_first(loaded->tree); node != NULL; node = toml_next(node)) {
        const char *problem = take_setting(loaded, node);
        if (problem != NULL) {
            complain("%s:%u: %.*s %s", path, node->place.line, SPAN_ARG(node->key), problem);
            return EX_CONFIG;
        }
    }
    /* Nor is the system's password meant for another relay. */
    if (relay != NULL && strcmp(relay, loaded->relay) != 0) {
        *loaded = (struct sendmail_settings){ .relay = relay,
                                              .domain = loaded->domain,
                                              .aliases = loaded->aliases,
                                              .tree = loaded->tree };
    }
    return split_relay(loaded) && settle_security(loaded, path) ? EX_OK : EX_CONFIG;
}

bool sendmail_password_read(struct sendmail_settings *loaded, struct buf *why)
{
    if (loaded->password_file == NULL || loaded->password != NULL)
        return true;
    struct buf text = { 0 };
    const char *cause = text_file_read(loaded->password_file, FILE_MEGABYTES, &text);
    struct span password = span_trim(buf_peek(&text));
    if (cause == NULL && (password.len == 0 || span_has_control(password)))
        cause = "it must hold the password alone, on one line";
    if (cause == NULL)
        loaded->password = span_dup(password);
    else
        buf_printf(why, "cannot read %s: %s", loaded->password_file, cause);
    buf_free(&text);
    return cause == NULL;
}

void sendmail_settings_free(struct sendmail_settings *loaded)
{
    free(loaded->host);
    free(loaded->port);
    free(loaded->password);
    toml_free(loaded->tree);
}
