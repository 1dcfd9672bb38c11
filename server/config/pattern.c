#include "server/config/pattern.h"

#include <errno.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

void pattern_append_literal(struct buf *pattern, struct span text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (strchr("*?[{\\", text.ptr[i]) != NULL)
            buf_append_byte(pattern, '\\');
        buf_append_byte(pattern, text.ptr[i]);
    }
}

static int stop_unless_missing(const char *folder, int error)
{
    return error != ENOENT && error != ENOTDIR;
}

/* Appends to *found. Folders end in a slash. */
static bool list(const char *pattern, glob_t *found)
{
    int append = found->gl_pathc > 0 ? GLOB_APPEND : 0;
    int result = glob(pattern, GLOB_MARK | GLOB_BRACE | append, stop_unless_missing, found);
    return result == 0 || result == GLOB_NOMATCH;
}

static bool is_folder(const char *marked)
{
    return marked[strlen(marked) - 1] == '/';
}

/* A link to a folder is not one, as it may lead in a circle. */
static bool is_real_folder(const char *marked)
{
    char *path = span_dup((struct span){ marked, strlen(marked) - 1 });
    struct stat status;
    bool real = is_folder(marked) && lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
    free(path);
    return real;
}

static const char *find_any_depth(const char *pattern)
{
    for (const char *at = pattern; (at = strstr(at, "**")) != NULL; at++) {
        if ((at == pattern || at[-1] == '/') && (at[2] == '/' || at[2] == '\0'))
            return at;
    }
    return NULL;
}

static bool expand(const char *pattern, glob_t *found)
{
    const char *stars = find_any_depth(pattern);
    if (stars == NULL)
        return list(pattern, found);
    struct span above = { pattern, (size_t)(stars - pattern) };
    struct buf next = { 0 };
    buf_printf(&next, "%.*s%s", SPAN_ARG(above), stars[2] == '/' ? stars + 3 : "*");
    bool good = expand(buf_text(&next), found);

    glob_t inside = { 0 };
    buf_truncate(&next, above.len);
    buf_append_byte(&next, '*');
    good = good && list(buf_text(&next), &inside);
    for (size_t i = 0; good && i < inside.gl_pathc; i++) {
        if (!is_real_folder(inside.gl_pathv[i]))
            continue;
        buf_clear(&next);
        pattern_append_literal(&next, span_of(inside.gl_pathv[i]));
        buf_append_text(&next, stars);
        good = expand(buf_text(&next), found);
    }
    globfree(&inside);
    buf_free(&next);
    return good;
}

bool pattern_find(const char *pattern, struct matches *matches)
{
    glob_t found = { 0 };
    bool good = expand(pattern, &found);
    size_t count = good ? found.gl_pathc : 0;
    *matches = (struct matches){ .paths = xcalloc(count, sizeof *matches->paths) };
    if (count > 0)
        qsort(found.gl_pathv, count, sizeof *found.gl_pathv, compare_texts);
    for (size_t i = 0; i < count; i++) {
        const char *path = found.gl_pathv[i];
        if (!is_folder(path) && (i == 0 || strcmp(path, found.gl_pathv[i - 1]) != 0))
            matches->paths[matches->count++] = xstrdup(path);
    }
    globfree(&found);
    return good;
}

void matches_free(struct matches *matches)
{
    for (size_t i = 0; i < matches->count; i++)
        free(matches->paths[i]);
    free(matches->paths);
    *matches = (struct matches){ 0 };
}
