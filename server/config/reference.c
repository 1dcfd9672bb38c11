#include "server/config/reference.h"

#include <inttypes.h>
#include <string.h>

#include "server/config/settings.h"

static const char marker[] =
    "<!-- `make update-docs` writes the rest, from server/config/settings.c. -->\n";

static const char *const type_names[] = {
    [TYPE_BOOL] = "boolean",
    [TYPE_TRISTATE] = "boolean",
    [TYPE_INT] = "number",
    [TYPE_SIZE] = "size",
    [TYPE_MILLIS] = "duration (ms)",
    [TYPE_SECONDS] = "duration (s)",
    [TYPE_WAITS] = "list of durations (ms)",
    [TYPE_TEXT] = "text",
    [TYPE_PEM] = "PEM",
    [TYPE_LIST] = "list",
    [TYPE_PEM_LIST] = "list of PEM",
    [TYPE_PAIRS] = "table of text",
    [TYPE_LOG_LEVEL] = "text",
    [TYPE_SWITCH] = "boolean or list",
    [TYPE_RATE] = "rate",
    [TYPE_RATIO] = "0 to 1",
    [TYPE_POOL] = "list",
    [TYPE_TABLE] = "table or false",
    [TYPE_ANY] = "any",
};

static void append_path(struct buf *out, struct span path)
{
    while (path.len > 0) {
        struct span key = span_cut(&path, '.');
        if (span_equal(key, SPAN("*")))
            buf_append_text(out, "NAME");
        else if (toml_is_bare_key(key))
            buf_append(out, key);
        else
            buf_printf(out, "\"%.*s\"", SPAN_ARG(key));
        buf_append_text(out, path.len > 0 ? "." : "");
    }
}

static void append_type(struct buf *out, const struct setting *row)
{
    buf_append_text(out, type_names[row->type]);
    if (row->most > 0)
        buf_printf(out, ", %" PRId64 " to %" PRId64, row->least, row->most);
    const char *separator = ":";
    for (struct span rest = span_of(row->choices); rest.len > 0; separator = ",") {
        struct span choice = span_cut(&rest, '|');
        buf_printf(out, "%s `%.*s`", separator, SPAN_ARG(choice));
    }
}

static void append_row(struct buf *out, const struct setting *row)
{
    buf_append_text(out, "| `");
    append_path(out, span_of(row->path));
    buf_append_text(out, "` | ");
    append_type(out, row);
    buf_append_text(out, " | ");
    if (row->shown != NULL)
        buf_append_text(out, row->shown);
    else if (row->fallback != NULL)
        buf_printf(out, "`%s`", row->fallback);
    buf_printf(out, " | %s%s |\n", row->help, row->zero_is_default ? " 0 means the default." : "");
}

/* Each heading of the settings table opens a table of its own, unless one is given here. */
static void append_rows(struct buf *out, enum setting_effect effect, const char *heading)
{
    for (const struct setting *row = settings; row->path != NULL; row++) {
        if (effect == EFFECT_WORKS && row->heading != NULL)
            heading = row->heading;
        if (row->effect != effect)
            continue;
        if (heading != NULL)
            buf_printf(out,
                       "\n### %s\n\n| Setting | Type | Default | Meaning |\n|---|---|---|---|\n",
                       heading);
        heading = NULL;
        append_row(out, row);
    }
}

static void append_names(struct buf *out, enum setting_effect effect, const char *heading)
{
    buf_printf(out, "\n### %s\n", heading);
    struct span table = { 0 };
    for (const struct setting *row = settings; row->path != NULL; row++) {
        if (row->effect != effect)
            continue;
        const char *dot = strrchr(row->path, '.');
        struct span parent = { row->path, dot != NULL ? (size_t)(dot - row->path) : 0 };
        if (table.ptr != NULL && span_equal(parent, table)) {
            buf_append_byte(out, ',');
        } else {
            buf_append_text(out, parent.len > 0 ? "\n- `" : "\n- At the top level");
            append_path(out, parent);
            buf_append_text(out, parent.len > 0 ? "`:" : ":");
        }
        const char *key = dot != NULL ? dot + 1 : row->path;
        buf_printf(out, strcmp(key, "*") == 0 ? " any other key" : " `%s`", key);
        table = parent;
    }
    buf_append_byte(out, '\n');
}

static void append_built_in_entries(struct buf *out)
{
    buf_append_text(out, "\n### Built-in entries\n\n"
                         "These exist even if no file names them. Other entries inherit nothing "
                         "from `feeder` or the two zones.\n\n| Setting | Value |\n|---|---|\n");
    for (const char *const *entry = built_in_entries; *entry != NULL; entry++) {
        struct span value = span_of(*entry);
        struct span path = span_cut(&value, '=');
        buf_printf(out, "| `%.*s` | `%.*s` |\n", SPAN_ARG(path), SPAN_ARG(value));
    }
}

static void append_reference(struct buf *out)
{
    buf_append_text(out, "\n## Settings\n");
    append_built_in_entries(out);
    append_rows(out, EFFECT_WORKS, NULL);
    buf_append_text(out, "\n## Settings with no effect in this version\n\n"
                         "These are ZoneMTA's, with its defaults. Their types are checked.\n");
    append_rows(out, EFFECT_REFUSES, "Turning one on stops the start");
    append_rows(out, EFFECT_WARNS, "Asking for one gives a warning");
    append_names(out, EFFECT_NONE, "Of no use to godwit, accepted in silence");
}

bool reference_renew(FILE *page, struct buf *out)
{
    char *line = NULL;
    size_t size = 0;
    bool found = false;
    while (!found && getline(&line, &size, page) > 0) {
        buf_append_text(out, line);
        found = strcmp(line, marker) == 0;
    }
    free(line);
    if (found)
        append_reference(out);
    return found;
}
