#include "server/plugin/mime_walk.h"

#include <gmime/gmime.h>

#include "base/buf.h"
#include "proto/header.h"
#include "proto/mime_library.h"

enum {
    DEPTH_LIMIT = 32,
    PIECE_LIMIT = 1024, /* A longer line is no boundary, and is passed on in pieces. */
    FIELDS_LIMIT = 8192,
};

struct mime_walk {
    const struct mime_events *events;
    void *arg;
    enum { IN_HEADER, DECODING, SKIPPING } state;
    char *boundaries[DEPTH_LIMIT];
    size_t depth;
    struct buf line;
    bool mid_line;
    struct buf fields; /* Those of the part's header that begin with "Content-". */
    bool keeping_field;
    bool owes_line_end; /* The one before a boundary is not content. */
    GMimeEncoding decoder;
    struct buf decoded;
};

struct mime_walk *mime_walk_new(const struct mime_events *events, void *arg)
{
    mime_library_init();
    struct mime_walk *walk = xmalloc(sizeof *walk);
    *walk = (struct mime_walk){ .events = events, .arg = arg };
    return walk;
}

typedef size_t decoder_fn(GMimeEncoding *state, const char *in, size_t size, char *out);

static void decode(struct mime_walk *walk, decoder_fn *step, struct span bytes)
{
    char *out = buf_reserve(&walk->decoded, g_mime_encoding_outlen(&walk->decoder, bytes.len) + 1);
    size_t size = step(&walk->decoder, bytes.len > 0 ? bytes.ptr : "", bytes.len, out);
    walk->events->content(walk->arg, (struct span){ out, size });
}

static void end_part(struct mime_walk *walk)
{
    if (walk->state == DECODING) {
        decode(walk, g_mime_encoding_flush, SPAN(""));
        walk->events->end(walk->arg);
    }
    walk->state = SKIPPING;
    walk->owes_line_end = walk->keeping_field = false;
    buf_clear(&walk->fields);
}

static char *field_text(const struct mime_walk *walk, const char *name)
{
    char *folded = span_dup(header_value(buf_peek(&walk->fields), name));
    char *text = g_mime_utils_header_unfold(folded);
    free(folded);
    return text;
}

static bool offer_part(struct mime_walk *walk, GMimeContentType *type)
{
    char *text = field_text(walk, "content-disposition");
    GMimeContentDisposition *disposition = g_mime_content_disposition_parse(NULL, text);
    const char *name = g_mime_content_disposition_get_parameter(disposition, "filename");
    if (name == NULL)
        name = g_mime_content_type_get_parameter(type, "name");
    char *spelled = g_mime_content_type_get_mime_type(type);
    char *lower = g_ascii_strdown(spelled, -1);
    bool wanted = walk->events->begin(walk->arg, lower, name);
    g_free(lower);
    g_free(spelled);
    g_object_unref(disposition);
    g_free(text);
    return wanted;
}

static GMimeContentEncoding encoding_of(const struct mime_walk *walk)
{
    struct span name = header_value(buf_peek(&walk->fields), "content-transfer-encoding");
    if (span_starts(name, "base64"))
        return GMIME_CONTENT_ENCODING_BASE64;
    return span_starts(name, "quoted-printable") ? GMIME_CONTENT_ENCODING_QUOTEDPRINTABLE
                                                 : GMIME_CONTENT_ENCODING_BINARY;
}

static void begin_part(struct mime_walk *walk)
{
    char *text = field_text(walk, "content-type");
    GMimeContentType *type = g_mime_content_type_parse(NULL, text[0] != '\0' ? text : "text/plain");
    const char *boundary = g_mime_content_type_get_parameter(type, "boundary");
    GMimeContentEncoding encoding = encoding_of(walk);
    walk->state = SKIPPING;
    if (g_mime_content_type_is_type(type, "multipart", "*")) {
        if (boundary != NULL && walk->depth < DEPTH_LIMIT)
            walk->boundaries[walk->depth++] = xasprintf("--%s", boundary);
    } else if (g_mime_content_type_is_type(type, "message", "rfc822") &&
               encoding == GMIME_CONTENT_ENCODING_BINARY) {
        walk->state = IN_HEADER;
    } else if (offer_part(walk, type)) {
        walk->state = DECODING;
        g_mime_encoding_init_decode(&walk->decoder, encoding);
    }
    g_object_unref(type);
    g_free(text);
    buf_clear(&walk->fields);
    walk->keeping_field = false;
}

static void leave_to_depth(struct mime_walk *walk, size_t depth)
{
    while (walk->depth > depth)
        free(walk->boundaries[--walk->depth]);
}

/* An outer boundary also ends the multiparts within it. */
static bool take_boundary(struct mime_walk *walk, struct span line)
{
    for (size_t level = walk->depth; level > 0 && span_starts(line, "--"); level--) {
        struct span boundary = span_of(walk->boundaries[level - 1]);
        struct span rest = span_trim(span_skip(line, boundary.len));
        bool closes = span_is(rest, "--");
        if (!span_equal(span_head(line, boundary.len), boundary) || (rest.len > 0 && !closes))
            continue;
        end_part(walk);
        leave_to_depth(walk, closes ? level - 1 : level);
        walk->state = closes ? SKIPPING : IN_HEADER;
        return true;
    }
    return false;
}

static void take_header_piece(struct mime_walk *walk, struct span piece, bool ends_line)
{
    if (!walk->mid_line && piece.len == 0) {
        begin_part(walk);
        return;
    }
    if (!walk->mid_line && piece.ptr[0] != ' ' && piece.ptr[0] != '\t')
        walk->keeping_field = span_starts(piece, "content-");
    if (!walk->keeping_field || buf_len(&walk->fields) >= FIELDS_LIMIT)
        return;
    buf_append(&walk->fields, piece);
    if (ends_line || buf_len(&walk->fields) >= FIELDS_LIMIT)
        buf_append(&walk->fields, SPAN("\r\n"));
}

static void take_content_piece(struct mime_walk *walk, struct span piece, bool ends_line)
{
    if (walk->owes_line_end)
        decode(walk, g_mime_encoding_step, SPAN("\r\n"));
    decode(walk, g_mime_encoding_step, piece);
    walk->owes_line_end = ends_line;
}

/* The piece is without its line end. */
static void take_piece(struct mime_walk *walk, struct span piece, bool ends_line)
{
    if (!walk->mid_line && ends_line && take_boundary(walk, piece))
        return;
    if (walk->state == IN_HEADER)
        take_header_piece(walk, piece, ends_line);
    else if (walk->state == DECODING)
        take_content_piece(walk, piece, ends_line);
    walk->mid_line = !ends_line;
}

void mime_walk_write(struct mime_walk *walk, struct span bytes)
{
    while (bytes.len > 0 && (walk->state != SKIPPING || walk->depth > 0)) {
        struct span fitting = span_head(bytes, PIECE_LIMIT - buf_len(&walk->line));
        size_t offered = fitting.len;
        struct span text = span_cut(&fitting, '\n');
        bool ends_line = text.len < offered;
        bytes = span_skip(bytes, text.len + ends_line);
        buf_append(&walk->line, text);
        /* The last byte is the CR, or may turn out to be. */
        struct span line = buf_peek(&walk->line);
        struct span piece = span_head(line, line.len > 0 ? line.len - 1 : 0);
        if (ends_line || line.len == PIECE_LIMIT) {
            take_piece(walk, piece, ends_line);
            buf_consume(&walk->line, ends_line ? line.len : piece.len);
        }
    }
}

void mime_walk_end(struct mime_walk *walk)
{
    if (walk->state == DECODING)
        take_content_piece(walk, buf_peek(&walk->line), false);
    end_part(walk);
}

void mime_walk_free(struct mime_walk **handle)
{
    struct mime_walk *walk = *handle;
    leave_to_depth(walk, 0);
    buf_free(&walk->line);
    buf_free(&walk->fields);
    buf_free(&walk->decoded);
    free(walk);
    *handle = NULL;
}
