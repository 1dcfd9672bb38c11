/* server/compose/content.c - the bytes of a part, and their type. */
#include <string.h>
#include <strings.h>

#include "base/base64.h"
#include "base/hex.h"
#include "server/compose/composer.h"

#define OFFICE "application/vnd.openxmlformats-officedocument."
#define OPEN_DOCUMENT "application/vnd.oasis.opendocument."

static const struct {
    const char *extension, *type;
} media_types[] = {
    { "txt", "text/plain" },
    { "log", "text/plain" },
    { "html", "text/html" },
    { "htm", "text/html" },
    { "css", "text/css" },
    { "csv", "text/csv" },
    { "ics", "text/calendar" },
    { "md", "text/markdown" },
    { "vcf", "text/vcard" },
    { "eml", "message/rfc822" },
    { "jpg", "image/jpeg" },
    { "jpeg", "image/jpeg" },
    { "png", "image/png" },
    { "gif", "image/gif" },
    { "svg", "image/svg+xml" },
    { "webp", "image/webp" },
    { "bmp", "image/bmp" },
    { "tif", "image/tiff" },
    { "tiff", "image/tiff" },
    { "heic", "image/heic" },
    { "avif", "image/avif" },
    { "mp3", "audio/mpeg" },
    { "wav", "audio/wav" },
    { "ogg", "audio/ogg" },
    { "mp4", "video/mp4" },
    { "mov", "video/quicktime" },
    { "webm", "video/webm" },
    { "pdf", "application/pdf" },
    { "json", "application/json" },
    { "xml", "application/xml" },
    { "rtf", "application/rtf" },
    { "zip", "application/zip" },
    { "gz", "application/gzip" },
    { "tar", "application/x-tar" },
    { "7z", "application/x-7z-compressed" },
    { "epub", "application/epub+zip" },
    { "pkpass", "application/vnd.apple.pkpass" },
    { "doc", "application/msword" },
    { "xls", "application/vnd.ms-excel" },
    { "ppt", "application/vnd.ms-powerpoint" },
    { "docx", OFFICE "wordprocessingml.document" },
    { "xlsx", OFFICE "spreadsheetml.sheet" },
    { "pptx", OFFICE "presentationml.presentation" },
    { "odt", OPEN_DOCUMENT "text" },
    { "ods", OPEN_DOCUMENT "spreadsheet" },
    { "odp", OPEN_DOCUMENT "presentation" },
};

const char *media_type_of_file(const char *filename)
{
    const char *dot = filename != NULL ? strrchr(filename, '.') : NULL;
    for (size_t i = 0; dot != NULL && i < COUNT_OF(media_types); i++)
        if (strcasecmp(dot + 1, media_types[i].extension) == 0)
            return media_types[i].type;
    return "application/octet-stream";
}

const char *extension_of_media_type(const char *type)
{
    struct span rest = span_of(type), bare = span_trim(span_cut(&rest, ';'));
    for (size_t i = 0; i < COUNT_OF(media_types); i++)
        if (span_is(bare, media_types[i].type))
            return media_types[i].extension;
    return "bin";
}

void append_with_crlf(struct buf *out, struct span text)
{
    size_t start = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] != '\r' && text.ptr[i] != '\n')
            continue;
        buf_append(out, (struct span){ text.ptr + start, i - start });
        buf_append(out, SPAN("\r\n"));
        i += text.ptr[i] == '\r' && i + 1 < text.len && text.ptr[i + 1] == '\n';
        start = i + 1;
    }
    buf_append(out, span_skip(text, start));
}

static bool decode_latin1(struct span text, struct buf *out)
{
    for (size_t size; (size = utf8_char_length(text)) > 0; text = span_skip(text, size)) {
        unsigned code_point = utf8_code_point(span_head(text, size));
        if (code_point > UINT8_MAX)
            return false;
        buf_append_byte(out, (char)code_point);
    }
    return true;
}

static void decode(struct composer *composer, struct span text, const char *encoding,
                   struct buf *out)
{
    struct span name = span_of(encoding);
    bool valid = true;
    if (encoding == NULL || span_is(name, "utf8") || span_is(name, "utf-8") ||
        span_is(name, "ascii") || span_is(name, "us-ascii"))
        buf_append(out, text);
    else if (span_is(name, "base64") || span_is(name, "base64url"))
        valid = base64_decode_url_too(text, out);
    else if (span_is(name, "hex"))
        valid = hex_decode(text, out);
    else if (span_is(name, "binary") || span_is(name, "latin1"))
        valid = decode_latin1(text, out);
    else
        composer_fail(composer, "Unknown encoding \"%.40s\"", encoding);
    if (!valid)
        composer_fail(composer, "A content is not valid %s", encoding);
}

/* RFC 2397. */
static void read_data_uri(struct composer *composer, struct span uri, struct buf *out, char **type)
{
    const struct span marker = SPAN(";base64");
    struct span data = span_skip(uri, strlen("data:")), head = span_cut(&data, ',');
    bool base64 =
        head.len >= marker.len && span_is(span_skip(head, head.len - marker.len), marker.ptr);
    head.len -= base64 ? marker.len : 0;
    if (type != NULL && memchr(head.ptr, '/', head.len) != NULL)
        *type = span_dup(head);
    struct buf unescaped = { 0 };
    percent_decode(data, &unescaped);
    decode(composer, buf_peek(&unescaped), base64 ? "base64" : NULL, out);
    buf_free(&unescaped);
}

void read_content(struct composer *composer, const json_t *source, struct buf *out, char **type)
{
    const char *path = text_of(composer, source, "path"), *href = text_of(composer, source, "href");
    struct span uri = span_of(path != NULL ? path : href);
    const json_t *content = json_is_object(source) ? json_object_get(source, "content") : source;
    if (span_starts(uri, "data:"))
        read_data_uri(composer, uri, out, type);
    else if (href != NULL || span_starts(uri, "http://") || span_starts(uri, "https://"))
        composer_fail(composer, "Url access rejected for %.200s", uri.ptr);
    else if (path != NULL)
        composer_fail(composer, "File access rejected for %.200s", path);
    else if (json_is_number(content))
        json_write(content, out);
    else if (json_is_string(content) || !is_given(content))
        decode(composer, json_span(content), text_of(composer, source, "encoding"), out);
    else
        composer_fail(composer, "A content must be text; give bytes as base64 with an encoding");
}
