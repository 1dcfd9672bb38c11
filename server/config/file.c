/* server/config/file.c - reads a configuration file and the files that it includes. */
#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text_file.h"
#include "server/config/pattern.h"
#include "server/config/stages.h"

enum { LARGEST_FILE = 16 << 20, MOST_FILES = 10000, MOST_NESTED_FILES = 32 };

struct loader {
    struct report *report;
    struct stat open_files[MOST_NESTED_FILES]; /* Each includes the next. */
    size_t open_count, total_count;
};

static struct toml *load(struct loader *loader, const char *path, struct toml_place named_at,
                         unsigned depth);

static bool has_extension(const char *path, const char *extension)
{
    return span_is(span_of(strrchr(path, '.')), extension);
}

static bool is_open(const struct loader *loader, const struct stat *file)
{
    for (size_t i = 0; i < loader->open_count; i++) {
        const struct stat *outer = &loader->open_files[i];
        if (outer->st_dev == file->st_dev && outer->st_ino == file->st_ino)
            return true;
    }
    return false;
}

/* Returns NULL, or why the file cannot be used. */
static const char *fetch(struct loader *loader, const char *path, struct buf *text)
{
    if (has_extension(path, ".js") || has_extension(path, ".cjs") || has_extension(path, ".mjs"))
        return "godwit runs no JavaScript; write these settings as .toml or .json";
    if (loader->open_count == MOST_NESTED_FILES)
        return "includes are nested too deep";
    if (++loader->total_count > MOST_FILES)
        return "too many files are included";
    struct stat *status = &loader->open_files[loader->open_count];
    int error = stat(path, status) == 0 ? file_read(path, LARGEST_FILE, text) : errno;
    if (error != 0)
        return strerror(error);
    return is_open(loader, status) ? "the includes form a cycle" : NULL;
}

static void append_environment_name(struct buf *out)
{
    size_t start = buf_len(out);
    for (const char *at = getenv("NODE_ENV"); at != NULL && *at != '\0'; at++) {
        if (toml_is_bare_key((struct span){ at, 1 }))
            buf_append_byte(out, (char)tolower((unsigned char)*at));
    }
    if (buf_len(out) == start)
        buf_append_text(out, "development");
}

/* In a pattern, the folder of the including file stands for itself. */
static void append_folder(struct buf *out, const char *file, bool in_pattern)
{
    const char *last_slash = strrchr(file, '/');
    struct span folder = { file, last_slash != NULL ? (size_t)(last_slash + 1 - file) : 0 };
    if (in_pattern)
        pattern_append_literal(out, folder);
    else
        buf_append(out, folder);
}

static void append_target(struct buf *out, struct span target)
{
    while (target.len > 0) {
        bool is_env = span_starts(target, "{env}");
        if (is_env)
            append_environment_name(out);
        else
            buf_append_byte(out, target.ptr[0]);
        target = span_skip(target, is_env ? strlen("{env}") : 1);
    }
}

static void adopt_keys(struct report *report, struct toml *table, struct toml *included)
{
    for (struct toml *value; (value = toml_first(included)) != NULL;) {
        const struct toml *old = toml_get(table, value->key);
        if (old != NULL) {
            report_warning(report, old, "replaced whole by the included %s:%u", value->place.source,
                           value->place.line);
        }
        toml_put(table, value->key, value);
    }
}

static void include_file(struct loader *loader, struct toml *table, const char *path,
                         struct toml_place place, unsigned depth)
{
    struct toml *included = load(loader, path, place, depth);
    if (included == NULL)
        return;
    if (included->type == TOML_TABLE && table->type == TOML_TABLE) {
        adopt_keys(loader->report, table, included);
    } else if (included->type == TOML_ARRAY && toml_first(table) == NULL) {
        toml_reset(table, TOML_ARRAY);
        while (toml_first(included) != NULL)
            toml_append(table, toml_first(included));
    } else {
        report_error_at(loader->report, place,
                        "cannot include %s: an array must be alone in its table", path);
    }
    toml_free(included);
}

static void include_matches(struct loader *loader, struct toml *table, const char *pattern,
                            struct toml_place place, unsigned depth)
{
    struct matches found;
    if (!pattern_find(pattern, &found))
        report_error_at(loader->report, place, "cannot list %s: %s", pattern, strerror(errno));
    for (size_t i = 0; i < found.count && loader->total_count <= MOST_FILES; i++)
        include_file(loader, table, found.paths[i], place, depth);
    matches_free(&found);
}

static void obey_comment(struct loader *loader, struct toml *table, const struct toml *comment,
                         unsigned depth)
{
    struct span rest = span_trim(comment->text);
    if (!span_starts(rest, "@include"))
        return;
    rest = span_trim(span_skip(rest, strlen("@include")));
    struct span quoted = span_skip(rest, 1);
    struct span target = span_cut(&quoted, '"');
    if (!span_starts(rest, "\"") || target.len == 0 || target.len + 1 == rest.len) {
        report_warning(loader->report, &(struct toml){ .place = comment->place },
                       "@include is ignored: it needs a path in straight double quotes");
        return;
    }
    bool is_pattern = memchr(target.ptr, '*', target.len) != NULL;
    struct buf path = { 0 };
    if (target.ptr[0] != '/')
        append_folder(&path, comment->place.source, is_pattern);
    append_target(&path, target);
    if (is_pattern)
        include_matches(loader, table, buf_text(&path), comment->place, depth);
    else
        include_file(loader, table, buf_text(&path), comment->place, depth);
    buf_free(&path);
}

/* Inner tables go first, as an outer include may replace them. */
static void expand_includes(struct loader *loader, struct toml *node, unsigned depth)
{
    if (depth > TOML_MAX_DEPTH) {
        report_error_at(loader->report, node->place, "nested more than %d deep", TOML_MAX_DEPTH);
        return;
    }
    for (struct toml *child = toml_first(node); child != NULL; child = toml_next(child))
        expand_includes(loader, child, depth + 1);
    struct toml *comments = node->comments;
    node->comments = NULL;
    for (struct toml *line = toml_first(comments); line != NULL; line = toml_next(line))
        obey_comment(loader, node, line, depth);
    toml_free(comments);
}

static struct toml *parse(struct report *report, const char *path, struct span text)
{
    struct toml_error error;
    struct toml *root = has_extension(path, ".json") ? json_to_tree(text, path, &error)
                                                     : toml_parse(text, path, &error);
    if (root == NULL)
        report_error_at(report, (struct toml_place){ path, error.line }, "%s", error.cause);
    return root;
}

static struct toml *load(struct loader *loader, const char *path, struct toml_place named_at,
                         unsigned depth)
{
    struct buf text = { 0 };
    const char *problem = fetch(loader, path, &text);
    if (problem != NULL)
        report_error_at(loader->report, named_at, "cannot read %s: %s", path, problem);
    struct toml *root = problem == NULL ? parse(loader->report, path, buf_peek(&text)) : NULL;
    buf_free(&text);
    if (root != NULL) {
        loader->open_count++;
        expand_includes(loader, root, depth);
        loader->open_count--;
    }
    return root;
}

struct toml *file_load(const char *path, struct report *report)
{
    struct loader loader = { .report = report };
    struct toml *root = load(&loader, path, (struct toml_place){ 0 }, 0);
    if (root == NULL || root->type == TOML_TABLE)
        return root;
    report_error(report, root, "expected a table of settings, found an array");
    toml_free(root);
    return NULL;
}
