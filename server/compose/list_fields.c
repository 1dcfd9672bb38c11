/* server/compose/list_fields.c - the List- fields (RFC 2369, RFC 2919), from Nodemailer's `list` or
 * from `headers`. Programs read their URLs, so those never become encoded words. */
#include <string.h>

#include "proto/header_encode.h"
#include "server/compose/composer.h"

enum { URL_PIECE = 900, LIST_FIELD_LIMIT = 100 };

/* Readers ignore white space within the brackets, so a URL too long for a line is cut by some. */
static void append_url(struct span url, struct buf *out)
{
    url = span_trim(url);
    struct span rest = url, head = span_cut(&rest, '/');
    bool has_scheme = span_starts(url, "mailto:") || span_starts(url, "tel:") ||
                      (span_starts(rest, "/") && head.len > 0 && head.ptr[head.len - 1] == ':');
    bool is_address = head.len > 0 && memchr(head.ptr, '@', head.len) != NULL;
    size_t piece = buf_len(out);
    buf_printf(out, "<%s", has_scheme ? "" : is_address ? "mailto:" : "http://");
    for (size_t i = 0; i < url.len; i++) {
        unsigned char byte = (unsigned char)url.ptr[i];
        if (buf_len(out) - piece >= URL_PIECE && url.len - i > 2) {
            buf_append_byte(out, ' ');
            piece = buf_len(out);
        }
        buf_printf(out, byte <= ' ' || byte > '~' || strchr("<>\"", byte) ? "%%%02X" : "%c", byte);
    }
    buf_append_byte(out, '>');
}

/* Appends text that is written as the field would hold it: "<URL> (comment), <URL>". */
static void append_bracketed(struct span text, struct buf *out)
{
    while ((text = span_trim(text)).len > 0) {
        char opener = text.ptr[0];
        text = span_skip(text, opener == '<' || opener == '(' || opener == ',');
        if (opener == ',')
            continue;
        if (buf_len(out) > 0)
            buf_append_text(out, opener == '<' ? ", " : " ");
        if (opener == '<') {
            append_url(span_cut(&text, '>'), out);
            continue;
        }
        struct span rest = text, comment = span_cut(&rest, opener == '(' ? ')' : '<');
        header_encode_comment(span_trim(comment), out);
        text = opener == '(' ? rest : span_skip(text, comment.len);
    }
}

/* Appends URLs that have no brackets. One may hold commas, but not a comma and a space. */
static void append_bare(const char *text, struct buf *out)
{
    while (*text != '\0') {
        const char *end = strstr(text, ", ");
        struct span url = { text, end != NULL ? (size_t)(end - text) : strlen(text) };
        buf_append_text(out, buf_len(out) > 0 ? ", " : "");
        append_url(url, out);
        text += url.len + strspn(text + url.len, ", ");
    }
}

static void append_links(struct composer *composer, const char *name, const json_t *value,
                         struct buf *out)
{
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            append_links(composer, name, json_array_get(value, i), out);
        return;
    }
    const json_t *url = json_is_object(value) ? json_object_get(value, "url") : value;
    if (url == NULL && value != NULL)
        composer_fail(composer, "An entry of %s has no url", name);
    if (!is_given(url))
        return;
    char *line = line_of(composer, url, name);
    char *comment = line_from(composer, text_of(composer, value, "comment"), name);
    if (span_is(span_of(line), "NO") || span_starts(span_of(line), "NO ("))
        header_encode_text(span_of(line), out); /* The list takes no posts. */
    else if (strchr(line, '<') != NULL)
        append_bracketed(span_of(line), out);
    else
        append_bare(line, out);
    if (comment[0] != '\0') {
        buf_append_byte(out, ' ');
        header_encode_comment(span_of(comment), out);
    }
    free(comment);
    free(line);
}

/* From "Name <id>", a bare id, or {url, comment}. */
static void append_list_id(struct composer *composer, const json_t *value, struct buf *out)
{
    if (json_array_size(value) == 1)
        value = json_array_get(value, 0);
    char *line =
        line_of(composer, json_is_object(value) ? json_object_get(value, "url") : value, "List-ID");
    char *comment = line_from(composer, text_of(composer, value, "comment"), "List-ID");
    const char *bracket = strrchr(line, '<'), *scheme_end = strstr(line, "://");
    struct span name = span_of(comment);
    struct span id = span_of(bracket != NULL ? bracket + 1 : scheme_end ? scheme_end + 3 : line);
    if (bracket != NULL && name.len == 0)
        name = span_trim((struct span){ line, (size_t)(bracket - line) });
    bool quoted = name.len > 1 && name.ptr[0] == '"' && name.ptr[name.len - 1] == '"';
    if (quoted && span_is_ascii(name))
        buf_append(out, name);
    else
        header_encode_name(quoted ? (struct span){ name.ptr + 1, name.len - 2 } : name, out);
    id = span_trim(span_cut(&id, '>'));
    char *text = span_dup(id), *ascii = span_is_ascii(id) ? NULL : g_hostname_to_ascii(text);
    if (id.len > 0)
        buf_printf(out, " <%s>", ascii != NULL ? ascii : text);
    g_free(ascii);
    free(text);
    free(comment);
    free(line);
}

bool is_list_field(const char *name)
{
    static const char *const names[] = { "List-ID",          "List-Help",  "List-Subscribe",
                                         "List-Unsubscribe", "List-Post",  "List-Owner",
                                         "List-Archive",     "Archived-At" };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (span_is(span_of(name), names[i]))
            return true;
    return false;
}

void write_list_field(struct composer *composer, const char *name, const json_t *value)
{
    struct buf text = { 0 };
    if (span_is(span_of(name), "List-ID"))
        append_list_id(composer, value, &text);
    else
        append_links(composer, name, value, &text);
    if (buf_len(&text) > 0)
        write_field(composer, name, buf_text(&text));
    buf_free(&text);
}

/* A message may have each of these fields only once, so an array becomes one field. */
void write_list(struct composer *composer, json_t *custom)
{
    json_t *list = json_object_get(composer->request, "list"), *value;
    const char *key;
    if (is_given(list) && !json_is_object(list))
        composer_fail(composer, "list must be an object");
    if (json_object_size(list) > LIST_FIELD_LIMIT)
        composer_fail(composer, "More than %d fields in list", LIST_FIELD_LIMIT);
    json_object_foreach (list, key, value) {
        char *name = xasprintf("list-%s", key);
        lower_case(name);
        capitalise(name);
        if (is_given(value) && composer_accepts_name(composer, name)) {
            json_decref(custom_take(custom, name));
            if (strcmp(name, "List-Unsubscribe-Post") == 0)
                write_text_field(composer, name, value);
            else
                write_list_field(composer, name, value);
        }
        free(name);
    }
}
