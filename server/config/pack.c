/* server/config/pack.c - carries the settings of one role to a child. The table's `readers` decide
 * which those are; what it does not name stays in the master. */
#include <openssl/sha.h>

#include "base/hex.h"
#include "base/wire.h"
#include "server/config/stages.h"

struct packing {
    unsigned readers; /* The role, and whichever of FOR_SCRIPTS and FOR_LIMITER apply to it. */
    enum plugin_context context;
    const char *entry;
    struct buf *out;
    const struct zone_config *zone; /* Of a sender. */
};

/* A table or an array is its children, each after a mark and its key, and then another mark. */
enum mark { MARK_END, MARK_CHILD, MARKS };

static void pack_key(const struct toml *node, struct buf *out)
{
    wire_put_int(out, MARK_CHILD);
    wire_put_span(out, node->key);
}

static void pack_node(const struct toml *node, struct buf *out)
{
    wire_put_int(out, node->type);
    if (node->type == TOML_TABLE || node->type == TOML_ARRAY) {
        for (const struct toml *child = toml_first(node); child != NULL; child = toml_next(child)) {
            pack_key(child, out);
            pack_node(child, out);
        }
        wire_put_int(out, MARK_END);
    } else if (node->type == TOML_INTEGER) {
        wire_put_int(out, node->integer);
    } else if (node->type == TOML_BOOLEAN) {
        wire_put_int(out, node->boolean);
    } else if (node->type == TOML_FLOAT) {
        wire_put_raw(out, &node->real, sizeof node->real);
    } else {
        wire_put_span(out, node->text);
    }
}

static struct toml *unpack_node(struct wire *in, unsigned depth)
{
    /* An override of the greatest depth may itself hold a list. */
    in->bad |= depth > TOML_MAX_DEPTH + 1;
    enum toml_type type = (enum toml_type)wire_int_below(in, TOML_LOCAL_TIME + 1);
    struct toml *node = toml_new(type, (struct toml_place){ .source = "packed" });
    if (type == TOML_TABLE || type == TOML_ARRAY) {
        while (wire_int_below(in, MARKS) == MARK_CHILD) {
            struct span key = wire_span(in);
            struct toml *child = unpack_node(in, depth + 1);
            if (type == TOML_TABLE)
                toml_put(node, key, child);
            else
                toml_append(node, child);
        }
    } else if (type == TOML_INTEGER) {
        node->integer = wire_int(in);
    } else if (type == TOML_BOOLEAN) {
        node->boolean = wire_int(in) != 0;
    } else if (type == TOML_FLOAT) {
        wire_raw(in, &node->real, sizeof node->real);
    } else {
        toml_set_text(node, wire_span(in));
    }
    return node;
}

static enum plugin_context context_of(enum config_reader role)
{
    if (role == FOR_RECEIVER)
        return CONTEXT_RECEIVER;
    if (role == FOR_SENDER)
        return CONTEXT_SENDER;
    return role == FOR_QUEUE || role == FOR_API ? CONTEXT_MAIN : CONTEXT_NONE;
}

static unsigned readers_in(const struct config *config, enum config_reader role)
{
    unsigned readers = role;
    for (size_t i = 0; i < config->plugin_count; i++) {
        const struct plugin_config *plugin = &config->plugins[i];
        if (!setting_names_key(plugin->options) && (plugin->contexts & context_of(role)) != 0)
            readers |= FOR_SCRIPTS;
        if (span_is(span_of(plugin->key), "modules/zonemta-limiter") &&
            (context_of(role) & (CONTEXT_RECEIVER | CONTEXT_MAIN)) != 0)
            readers |= FOR_LIMITER;
    }
    return readers;
}

static bool is_entry_of(const struct toml *node, const char *top_level_key)
{
    const struct toml *table = node->parent;
    return table->parent != NULL && table->parent->parent == NULL &&
           span_equal(table->key, span_of(top_level_key));
}

/* A receiver gets nothing of another interface, and a sender nothing of another zone. */
static bool is_anothers_entry(const struct packing *packing, const struct toml *node)
{
    bool one_of_many = ((packing->readers & (FOR_RECEIVER | FOR_PASSWORDS | FOR_REPORTS)) &&
                        is_entry_of(node, "smtpInterfaces")) ||
                       ((packing->readers & FOR_SENDER) && is_entry_of(node, "zones"));
    return one_of_many && !span_equal(node->key, span_of(packing->entry));
}

/* A script may choose any source address. */
static bool is_anothers_proxy_login(const struct packing *packing, const struct toml *node)
{
    const struct toml *proxy = node->parent;
    return packing->zone != NULL && !(packing->readers & FOR_SCRIPTS) && proxy->parent != NULL &&
           is_entry_of(proxy, "proxies") &&
           (span_is(node->key, "user") || span_is(node->key, "pass")) &&
           !proxy_serves_zone(proxy, packing->zone);
}

static bool script_runs_here(const struct packing *packing, const struct toml *script)
{
    const struct toml *enabled = node_at(script, "enabled");
    return node_is_on(enabled) && (plugin_contexts(enabled) & packing->context) != 0;
}

static bool pack_settings(const struct packing *packing, const struct toml *table);

/* Returns whether the reader may have what this has appended. */
static bool pack_setting(const struct packing *packing, const struct toml *node)
{
    bool is_script = is_entry_of(node, "plugins") && !setting_names_key(node);
    const struct setting *row = setting_for(node);
    unsigned readers = packing->readers;
    if ((readers & FOR_REPORTS) && row != NULL &&
        span_starts(span_of(row->path), "smtpInterfaces."))
        readers |= FOR_RECEIVER;
    bool named =
        is_script ? script_runs_here(packing, node) : row != NULL && (row->readers & readers) != 0;
    if (!is_script && node->type == TOML_TABLE && (row == NULL || row->type != TYPE_POOL) &&
        setting_has_rows_below(node))
        return pack_settings(packing, node) || named;
    if (named)
        pack_node(node, packing->out);
    return named;
}

/* Returns whether the table holds anything for the reader. */
static bool pack_settings(const struct packing *packing, const struct toml *table)
{
    bool any = false;
    wire_put_int(packing->out, TOML_TABLE);
    for (const struct toml *node = toml_first(table); node != NULL; node = toml_next(node)) {
        size_t before = buf_len(packing->out);
        pack_key(node, packing->out);
        if (!is_anothers_entry(packing, node) && !is_anothers_proxy_login(packing, node) &&
            pack_setting(packing, node))
            any = true;
        else
            buf_truncate(packing->out, before);
    }
    wire_put_int(packing->out, MARK_END);
    return any;
}

static void digest_database(const struct queue_config *queue, char *text)
{
    struct buf address = { 0 };
    wire_put_text(&address, queue->mongo_uri);
    wire_put_text(&address, queue->mongo_database);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)buf_peek(&address).ptr, buf_len(&address), digest);
    hex_write(text, digest, (sizeof queue->database_digest - 1) / 2);
    buf_free(&address);
}

void config_pack(const struct config *config, enum config_reader role, const char *entry,
                 struct buf *out)
{
    struct packing packing = { readers_in(config, role), context_of(role), entry, out,
                               role == FOR_SENDER && entry != NULL ? config_zone(config, entry)
                                                                   : NULL };
    pack_settings(&packing, config->tree);
    char digest[sizeof config->queue.database_digest] = "";
    if (role == FOR_QUEUE && config->queue.backend == BACKEND_MONGODB)
        digest_database(&config->queue, digest);
    wire_put_text(out, digest);
    wire_put_span(out, role == FOR_QUEUE ? buf_peek(&config->certificate_ends) : SPAN(""));
}

static size_t count_nodes(const struct toml *node)
{
    size_t count = 1;
    for (const struct toml *child = toml_first(node); child != NULL; child = toml_next(child))
        count += count_nodes(child);
    return count;
}

/* The rules that span several settings were the master's to check: a child lacks some of them. */
static bool holds_only_settings(struct toml *root)
{
    struct buf errors = { 0 };
    struct report report = { .errors = &errors, .quiet = true };
    size_t count = count_nodes(root);
    check_tree(root, &report);
    buf_free(&errors);
    return report.error_count == 0 && count_nodes(root) == count;
}

struct config *config_unpack(struct span packed)
{
    struct wire in = { .rest = packed };
    struct toml *root = unpack_node(&in, 0);
    const char *digest = wire_text(&in);
    struct span certificate_ends = wire_span(&in);
    if (!wire_finished(&in) || root->type != TOML_TABLE || !holds_only_settings(root)) {
        toml_free(root);
        return NULL;
    }
    struct config *config = bind_config(root);
    span_copy(config->queue.database_digest, sizeof config->queue.database_digest, span_of(digest));
    buf_append(&config->certificate_ends, certificate_ends);
    return config;
}
