#include "server/lua/plugin.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/text_file.h"
#include "server/config/settings.h"
#include "server/lua/analyzer.h"
#include "server/lua/run.h"

enum { SOURCE_MEGABYTES = 1 };

/* Where the source is kept among the plugin's options. */
#define SOURCE_KEY SPAN("(script)")

extern const struct span wildduck_built_in; /* server/plugin/wildduck.lua */

static bool is_script(const struct plugin_config *plugin)
{
    return !setting_names_key(plugin->options);
}

static char *path_of(const struct config *config, const char *key)
{
    if (key[0] == '/')
        return xasprintf("%s.lua", key);
    return xasprintf("%s/%s.lua", node_text(node_at(config->tree, "pluginsPath")), key);
}

static struct script *load(const struct config *config, const struct plugin_config *plugin,
                           bool on_trial, struct buf *errors)
{
    struct script_limits limits = {
        .time_ms = node_at(config->tree, "hooks.timeout")->integer,
        .cpu_ms = node_at(config->tree, "hooks.cpuLimit")->integer,
        .memory = node_at(config->tree, "hooks.memoryLimit")->integer,
    };
    json_t *options = node_to_json(plugin->options);
    json_object_del(options, SOURCE_KEY.ptr);
    struct span source = toml_get(plugin->options, SOURCE_KEY)->text;
    char *path = span_equal(source, wildduck_built_in) ? xstrdup("the built-in wildduck.lua")
                                                       : path_of(config, plugin->key);
    struct script *script =
        script_load(plugin->key, path, source, options, limits, on_trial, errors);
    free(path);
    json_decref(options);
    return script;
}

/* Under each name that sites have installed it by. */
static bool names_wildduck(const char *key)
{
    static const char *const keys[] = { "modules/zonemta-wildduck",
                                        "modules/@zone-eu/zonemta-wildduck", "wildduck" };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (span_equal(span_of(key), span_of(keys[i])))
            return true;
    return false;
}

/* Returns NULL, or the problem. */
static const char *read_source(const char *key, const char *path, struct buf *source)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode))
        return "it is not a file";
    if (!exists && errno == ENOENT && names_wildduck(key)) {
        buf_append(source, wildduck_built_in);
        return NULL;
    }
    return text_file_read(path, SOURCE_MEGABYTES, source);
}

static bool read_script(struct config *config, const struct plugin_config *plugin,
                        struct buf *errors)
{
    struct toml *options = toml_get(node_at(config->tree, "plugins"), span_of(plugin->key));
    char *path = path_of(config, plugin->key);
    struct buf source = { 0 };
    const char *problem = read_source(plugin->key, path, &source);
    struct script *script = NULL;
    if (problem != NULL) {
        buf_printf(errors,
                   "plugins.\"%s\": cannot read %s: %s. This plugin is not built in, and "
                   "JavaScript does not run here: port it to Lua as docs/reference/plugins.md "
                   "shows, or set enabled = false\n",
                   plugin->key, path, problem);
    } else {
        toml_put(options, SOURCE_KEY, toml_new_string(buf_peek(&source), options->place));
        script = load(config, plugin, true, errors);
    }
    buf_free(&source);
    free(path);
    if (script == NULL)
        return false;
    script_release(script);
    return true;
}

bool scripts_read(struct config *config, struct buf *errors)
{
    bool good = true;
    for (size_t i = 0; i < config->plugin_count; i++) {
        if (is_script(&config->plugins[i]))
            good &= read_script(config, &config->plugins[i], errors);
    }
    return good;
}

struct handling {
    struct hook_turn *turn;
    struct run *run;
};

static void stop_handling(void *arg)
{
    struct handling *handling = arg;
    run_cancel(&handling->run);
    free(handling);
}

static void on_done(void *arg, const struct hook_result *result, const char *problem)
{
    struct hook_turn *turn = ((struct handling *)arg)->turn;
    stop_handling(arg);
    if (result == NULL)
        hook_fail(turn, "%s", problem);
    else if (result->verdict == HOOK_REFUSED)
        hook_refuse(turn, result->failure);
    else if (result->verdict == HOOK_DROPPED)
        hook_drop(turn, result->failure.cause);
    else
        hook_pass(turn);
}

static void handle(void *state, struct hook_turn *turn)
{
    struct script *script = state;
    struct handling *handling = xmalloc(sizeof *handling);
    *handling = (struct handling){ .turn = turn };
    turn->cancel = stop_handling;
    turn->waiting = handling;
    run_start(&handling->run,
              &(struct run_request){ .script = script,
                                     .hook = turn->hook,
                                     .functions = script->handlers[turn->hook].reference,
                                     .first = 1,
                                     .last = script->handlers[turn->hook].count,
                                     .arguments = turn->arguments,
                                     .done = on_done,
                                     .arg = handling });
}

bool script_start(const struct config *config, const struct plugin_config *plugin,
                  enum plugin_context context, struct buf *error)
{
    if (!is_script(plugin))
        return true;
    struct script *script = load(config, plugin, false, error);
    if (script == NULL)
        return false;
    hooks_add_plugin(plugin->key, script, script_release);
    for (enum hook hook = 0; hook < HOOKS; hook++) {
        if (script->handlers[hook].count > 0)
            hook_add(hook, handle);
    }
    if (script->analyzers.count > 0)
        hook_add(HOOK_MESSAGE_STORE, analyzers_start);
    return true;
}
