/* server/compose/leaf.c - a part that holds content: its fields and its transfer encoding. */
#include <string.h>

#include "proto/line_length.h"
#include "server/compose/part.h"

enum { PLAIN_LINE_LIMIT = 76 };

/* Parsing undoes "%0A" and "=0A", and GMime would write the line break back as it is. */
static void flatten_parameters(struct composer *composer, GMimeParamList *parameters)
{
    for (int i = 0; i < g_mime_param_list_length(parameters); i++) {
        GMimeParam *parameter = g_mime_param_list_get_parameter_at(parameters, i);
        char *line = line_from(composer, g_mime_param_get_value(parameter), "A parameter");
        g_mime_param_set_value(parameter, line);
        g_mime_param_set_encoding_method(parameter, GMIME_PARAM_ENCODING_METHOD_RFC2231);
        free(line);
    }
}

GMimeContentType *content_type_of(struct composer *composer, const char *text)
{
    char *line = line_from(composer, text, "contentType");
    if (strchr(line, '/') == NULL)
        composer_fail(composer, "Invalid contentType \"%.80s\"", line);
    bool parsable = composer_may_parse(composer, span_of(line), "contentType");
    GMimeContentType *type = g_mime_content_type_parse(NULL, parsable ? line : "text/plain");
    flatten_parameters(composer, g_mime_content_type_get_parameters(type));
    free(line);
    return type;
}

/* GMime has folded it with bare line feeds, and ended it with one. */
static void write_encoded(struct composer *composer, const char *name, char *value)
{
    size_t start = buf_len(composer->out);
    buf_printf(composer->out, "%s:", name);
    append_with_crlf(composer->out, span_of(value));
    check_line_length(composer, name, start);
    g_free(value);
}

void write_content_type(struct composer *composer, GMimeContentType *type)
{
    write_encoded(composer, "Content-Type", g_mime_content_type_encode(type, NULL));
    g_object_unref(type);
}

/* A custom field of that name, else the source's option; the caller frees it. NULL if neither. */
static char *option(struct composer *composer, const struct part *part, json_t *custom,
                    const char *field, const char *key)
{
    json_t *own = custom_take(custom, field);
    const json_t *value = is_given(own) ? own : json_object_get(part->source, key);
    char *line = is_given(value) ? line_of(composer, value, key) : NULL;
    json_decref(own);
    return line;
}

/* As asked for; else the shortest that carries text, and base64 for all else. */
static GMimeContentEncoding choose_encoding(struct composer *composer, const struct part *part,
                                            GMimeContentType *type, const char *asked,
                                            struct span content)
{
    bool is_text = part->attachment_number == 0 && g_mime_content_type_is_type(type, "text", "*");
    if (asked == NULL && is_text)
        asked = text_of(composer, composer->request, "encoding");
    GMimeContentEncoding encoding = g_mime_content_encoding_from_string(asked != NULL ? asked : "");
    if (encoding == GMIME_CONTENT_ENCODING_BASE64 ||
        encoding == GMIME_CONTENT_ENCODING_QUOTEDPRINTABLE)
        return encoding;

    size_t escaped = 0, column = 0, longest = 0;
    bool has_nul = false;
    for (size_t i = 0; i < content.len; i++) {
        unsigned char byte = (unsigned char)content.ptr[i];
        bool ends_line = byte == '\n' || byte == '\r';
        column = ends_line ? 0 : column + 1;
        longest = column > longest ? column : longest;
        escaped += byte > '~' || (byte < ' ' && byte != '\t' && !ends_line);
        has_nul |= byte == '\0';
    }
    /* RFC 2046 5.2.1: a message within a message is not encoded. */
    bool wants_plain = encoding == GMIME_CONTENT_ENCODING_7BIT ||
                       encoding == GMIME_CONTENT_ENCODING_8BIT ||
                       g_mime_content_type_is_type(type, "message", "*");
    if ((wants_plain && longest <= LINE_LIMIT && !has_nul) ||
        (is_text && escaped == 0 && longest <= PLAIN_LINE_LIMIT))
        return escaped > 0 ? GMIME_CONTENT_ENCODING_8BIT : GMIME_CONTENT_ENCODING_7BIT;
    struct span preferred = span_of(text_of(composer, composer->request, "textEncoding"));
    bool printable = preferred.len > 0 ? span_starts(preferred, "q") : escaped * 6 < content.len;
    return is_text && printable ? GMIME_CONTENT_ENCODING_QUOTEDPRINTABLE
                                : GMIME_CONTENT_ENCODING_BASE64;
}

static void write_content(struct composer *composer, GMimeContentEncoding encoding,
                          struct span content)
{
    if (encoding == GMIME_CONTENT_ENCODING_7BIT || encoding == GMIME_CONTENT_ENCODING_8BIT) {
        append_with_crlf(composer->out, content);
        return;
    }
    GMimeEncoding encoder;
    g_mime_encoding_init_encode(&encoder, encoding);
    char *encoded = xmalloc(g_mime_encoding_outlen(&encoder, content.len));
    size_t size =
        g_mime_encoding_flush(&encoder, content.len > 0 ? content.ptr : "", content.len, encoded);
    append_with_crlf(composer->out, (struct span){ encoded, size });
    free(encoded);
}

/* The caller frees it. NULL if the part has none. */
static char *filename_of(struct composer *composer, const struct part *part, const char *type)
{
    const json_t *given = json_object_get(part->source, "filename");
    if (part->is_event || json_is_false(given))
        return NULL;
    if (is_given(given))
        return composer_may_parse(composer, json_span(given), "filename")
                   ? line_of(composer, given, "filename")
                   : NULL;
    if (part->filename != NULL)
        return xstrdup(part->filename);
    return part->attachment_number == 0 ? NULL
                                        : xasprintf("attachment-%zu.%s", part->attachment_number,
                                                    extension_of_media_type(type));
}

/* Left to itself, GMime picks the narrowest old character set that will do. */
static void set_in_utf8(GMimeParamList *parameters, const char *name, const char *value)
{
    g_mime_param_list_set_parameter(parameters, name, value);
    g_mime_param_set_charset(g_mime_param_list_get_parameter(parameters, name), "utf-8");
}

static void write_disposition(struct composer *composer, const struct part *part, json_t *custom,
                              GMimeContentType *type, const char *filename)
{
    json_t *own_id = custom_take(custom, "Content-ID");
    const json_t *id = own_id != NULL ? own_id : json_object_get(part->source, "cid");
    char *asked = option(composer, part, custom, "Content-Disposition", "contentDisposition");
    bool is_inline = is_given(id) || g_mime_content_type_is_type(type, "message", "*");
    if (is_given(id))
        write_id_field(composer, "Content-ID", id);
    if ((asked != NULL || part->attachment_number > 0) &&
        composer_may_parse(composer, span_of(asked), "contentDisposition")) {
        GMimeContentDisposition *disposition =
            g_mime_content_disposition_parse(NULL, asked != NULL ? asked
                                                   : is_inline   ? "inline"
                                                                 : "attachment");
        GMimeParamList *parameters = g_mime_content_disposition_get_parameters(disposition);
        flatten_parameters(composer, parameters);
        if (filename != NULL)
            set_in_utf8(parameters, "filename", filename);
        write_encoded(composer, "Content-Disposition",
                      g_mime_content_disposition_encode(disposition, NULL));
        g_object_unref(disposition);
    }
    free(asked);
    json_decref(own_id);
}

static void complete_type(struct composer *composer, const struct part *part,
                          GMimeContentType *type, const char *filename, struct span content)
{
    if (g_mime_content_type_is_type(type, "text", "*") && span_is_utf8(content) &&
        g_mime_content_type_get_parameter(type, "charset") == NULL)
        g_mime_content_type_set_parameter(type, "charset", "utf-8");
    if (filename != NULL && g_mime_content_type_get_parameter(type, "name") == NULL)
        set_in_utf8(g_mime_content_type_get_parameters(type), "name", filename);
    if (!part->is_event)
        return;
    char *line = line_of(composer, json_object_get(part->source, "method"), "method");
    char *method = g_ascii_strup(line[0] != '\0' ? line : "publish", -1);
    g_mime_content_type_set_parameter(type, "method", method);
    g_free(method);
    free(line);
}

static void write_described(struct composer *composer, const struct part *part, json_t *custom)
{
    struct buf content = { 0 };
    char *uri_type = NULL;
    read_content(composer, part->source, &content, &uri_type);
    char *own_type = option(composer, part, custom, "Content-Type", "contentType");
    char *own_encoding =
        option(composer, part, custom, "Content-Transfer-Encoding", "contentTransferEncoding");
    const char *named = json_get_text(part->source, "filename");
    const char *type_text = own_type != NULL     ? own_type
                            : part->type != NULL ? part->type
                            : uri_type != NULL   ? uri_type
                            : named != NULL || part->attachment_number > 0
                                ? media_type_of_file(named)
                                : "text/plain";
    char *filename = filename_of(composer, part, type_text);
    GMimeContentType *type = content_type_of(composer, type_text);
    complete_type(composer, part, type, filename, buf_peek(&content));
    GMimeContentEncoding encoding =
        choose_encoding(composer, part, type, own_encoding, buf_peek(&content));

    write_disposition(composer, part, custom, type, filename);
    write_custom_fields(composer, custom);
    write_content_type(composer, type);
    write_field(composer, "Content-Transfer-Encoding", g_mime_content_encoding_to_string(encoding));
    buf_append(composer->out, SPAN("\r\n"));
    write_content(composer, encoding, buf_peek(&content));
    free(filename);
    free(own_encoding);
    free(own_type);
    free(uri_type);
    buf_free(&content);
}

void write_leaf(struct composer *composer, const struct part *part, json_t *custom)
{
    const json_t *raw = json_object_get(part->source, "raw");
    if (is_given(raw)) {
        struct buf whole = { 0 };
        read_content(composer, raw, &whole, NULL);
        write_custom_fields(composer, custom);
        append_with_crlf(composer->out, buf_peek(&whole));
        buf_free(&whole);
        return;
    }
    json_t *own = custom_fields(composer, json_object_get(part->source, "headers"));
    json_array_extend(custom, own);
    json_decref(own);
    write_described(composer, part, custom);
}
