#include "proto/body_wrap.h"

#include <string.h>

#include "proto/header_split.h"
#include "proto/line_length.h"
#include "proto/mime_header.h"
#include "proto/quoted_printable.h"

enum {
    DEPTH_LIMIT = 100,
    LONGEST_LINE = LINE_LIMIT + 2, /* With its CRLF. */
    BASE64_WIDTH = 76,
};

/* Where the body is, which decides what becomes of a long line. */
enum place {
    IN_HEADER,
    IN_HELD,     /* An unencoded part, which can still be encoded. */
    IN_MARKED,   /* Such a part that was too large to hold, and can be taken back. */
    IN_ENCODING, /* Such a part after a long line: all its lines are encoded. */
    IN_QUOTED_PRINTABLE,
    IN_BASE64,
    IN_PROSE, /* Cannot be encoded, and bears a line break. */
    IN_DATA,  /* Cannot be encoded, and would be damaged by one. */
    IN_SIGNED,
};

struct multipart {
    struct buf delimiter;
    bool is_digest;
};

struct body_wrap {
    const struct wrap_events *events;
    void *arg;
    size_t hold_limit;
    struct wrap_result result;

    /* Most bodies are small and have no long line. Those are held whole, and never parsed. */
    bool is_parsing;
    size_t column;

    enum place place;
    struct multipart *multiparts;
    size_t depth;
    bool is_top;     /* The present header is the message's own, which the caller has. */
    bool is_message; /* It is that of an attached message. */
    struct buf header;
    bool has_empty_line; /* After that header. */
    struct buf held;
    struct buf marked_header;
    bool is_waiting;
    struct buf unread; /* From the long line on, while it is waiting. */
    struct buf line;   /* What has come of the present line and is not yet written. */
    bool mid_line;     /* The present line is long, and its start has been written. */
    struct buf scratch;
};

static void emit(struct body_wrap *wrap, struct span bytes)
{
    if (bytes.len > 0)
        wrap->events->write(wrap->arg, bytes);
}

static void emit_scratch(struct body_wrap *wrap)
{
    emit(wrap, buf_peek(&wrap->scratch));
    buf_clear(&wrap->scratch);
}

static void emit_header(struct body_wrap *wrap)
{
    header_fold(buf_peek(&wrap->header), &wrap->scratch);
    if (wrap->has_empty_line)
        buf_append(&wrap->scratch, SPAN("\r\n"));
    emit_scratch(wrap);
    buf_clear(&wrap->header);
    wrap->has_empty_line = false;
}

/* Writes what is held back, as it came. */
static void release(struct body_wrap *wrap)
{
    emit_header(wrap);
    emit(wrap, buf_peek(&wrap->held));
    buf_free(&wrap->held);
}

static void release_marked(struct body_wrap *wrap)
{
    wrap->events->mark(wrap->arg);
    wrap->events->copy(wrap->arg, buf_peek(&wrap->held));
    buf_clear(&wrap->marked_header);
    buf_append(&wrap->marked_header, buf_peek(&wrap->header));
    release(wrap);
    wrap->place = IN_MARKED;
}

/* Parts */

static void enter_multipart(struct body_wrap *wrap, const struct mime_header *header)
{
    struct multipart entered = { .is_digest = span_is(header->type, "multipart/digest") };
    buf_append(&entered.delimiter, SPAN("--"));
    mime_header_append_parameter(header, "boundary", &entered.delimiter);
    size_t len = buf_len(&entered.delimiter);
    if (len == strlen("--") || len > LINE_LIMIT || wrap->depth == DEPTH_LIMIT) {
        buf_free(&entered.delimiter);
        wrap->place = IN_DATA;
        return;
    }
    wrap->multiparts = xreallocarray(wrap->multiparts, wrap->depth + 1, sizeof entered);
    wrap->multiparts[wrap->depth++] = entered;
    wrap->place = IN_PROSE;
}

static void leave_to_depth(struct body_wrap *wrap, size_t depth)
{
    while (wrap->depth > depth)
        buf_free(&wrap->multiparts[--wrap->depth].delimiter);
}

static void begin_header(struct body_wrap *wrap, bool is_message)
{
    wrap->place = IN_HEADER;
    wrap->is_message = is_message;
    wrap->is_top = false;
}

static void begin_content(struct body_wrap *wrap, struct span fields)
{
    struct mime_header header = mime_header_read(fields);
    struct span type = header.type;
    if (type.len == 0 && !wrap->is_message && wrap->multiparts[wrap->depth - 1].is_digest)
        type = SPAN("message/rfc822");
    if ((wrap->is_top && header.has_signature) || span_is(type, "multipart/signed"))
        wrap->place = IN_SIGNED;
    else if (span_starts(type, "multipart/"))
        enter_multipart(wrap, &header);
    else if (header.encoding == MIME_BASE64)
        wrap->place = IN_BASE64;
    else if (header.encoding == MIME_QUOTED_PRINTABLE)
        wrap->place = IN_QUOTED_PRINTABLE;
    else if (header.encoding == MIME_UNKNOWN_ENCODING)
        wrap->place = IN_DATA;
    else if (span_is(type, "message/rfc822") || span_is(type, "message/global"))
        begin_header(wrap, true);
    else
        wrap->place = span_starts(type, "message/") ? IN_PROSE : IN_HELD; /* RFC 2045 6.4 */
}

static void end_header(struct body_wrap *wrap)
{
    begin_content(wrap, buf_peek(&wrap->header));
    if (wrap->place != IN_HELD)
        emit_header(wrap);
}

/* An outer boundary also ends the multiparts within it. */
static bool take_boundary(struct body_wrap *wrap, struct span line)
{
    for (size_t level = wrap->depth; level > 0 && span_starts(line, "--"); level--) {
        struct span delimiter = buf_peek(&wrap->multiparts[level - 1].delimiter);
        if (!span_equal(span_head(line, delimiter.len), delimiter))
            continue;
        struct span rest = span_trim(span_skip(line, delimiter.len));
        if (rest.len > 0 && !span_is(rest, "--"))
            continue;
        release(wrap);
        emit(wrap, line);
        leave_to_depth(wrap, rest.len > 0 ? level - 1 : level);
        begin_header(wrap, false);
        if (rest.len > 0)
            wrap->place = IN_PROSE;
        return true;
    }
    return false;
}

/* Long lines. Each of these returns how much of the text it has written to `out`. */

static size_t wrap_base64(struct span text, bool is_end, struct buf *out)
{
    struct span rest = text;
    while (rest.len > (is_end ? 0 : BASE64_WIDTH)) {
        if (rest.ptr[0] == '-')
            buf_append_byte(out, ' '); /* Decoders skip it, and the line is then no boundary. */
        buf_append(out, span_head(rest, BASE64_WIDTH));
        rest = span_skip(rest, BASE64_WIDTH);
        if (rest.len > 0)
            buf_append(out, SPAN("\r\n"));
    }
    return text.len - rest.len;
}

/* The next line opens with a blank, so that it is no boundary and would continue a field. */
static size_t break_prose(struct span text, bool is_end, struct buf *out)
{
    struct span rest = text;
    while (rest.len >= LINE_LIMIT) {
        size_t len = line_break_position(rest, LINE_LIMIT - 1);
        buf_append(out, span_head(rest, len));
        rest = span_skip(rest, len);
        buf_append(out, SPAN("\r\n "));
        rest = span_skip(rest, rest.ptr[0] == ' ');
    }
    if (!is_end)
        return text.len - rest.len;
    buf_append(out, rest);
    return text.len;
}

static size_t write_text(struct body_wrap *wrap, struct span text, bool is_end)
{
    switch (wrap->place) {
    case IN_ENCODING:
        return quoted_printable_encode(text, is_end, &wrap->scratch);
    case IN_QUOTED_PRINTABLE:
        return quoted_printable_rewrap(text, is_end, &wrap->scratch);
    case IN_BASE64:
        return wrap_base64(text, is_end, &wrap->scratch);
    case IN_PROSE:
        wrap->result.broke_text = true;
        return break_prose(text, is_end, &wrap->scratch);
    default:
        wrap->result.kept_long_line |= wrap->place == IN_DATA;
        buf_append(&wrap->scratch, text);
        return text.len;
    }
}

/* Whole lines, of which the body's last may lack its CRLF. */
static void write_lines(struct body_wrap *wrap, struct span lines)
{
    while (lines.len > 0) {
        size_t offered = lines.len;
        struct span text = span_cut(&lines, '\n');
        bool has_line_end = text.len < offered;
        text.len -= has_line_end && text.len > 0;
        write_text(wrap, text, true);
        if (has_line_end)
            buf_append(&wrap->scratch, SPAN("\r\n"));
        emit_scratch(wrap);
    }
}

static void begin_encoding(struct body_wrap *wrap)
{
    if (wrap->is_top) {
        wrap->result.encoded_whole = true;
    } else {
        mime_header_set_quoted_printable(&wrap->header, wrap->is_message);
        wrap->has_empty_line = true;
        emit_header(wrap);
    }
    wrap->place = IN_ENCODING;
    write_lines(wrap, buf_peek(&wrap->held));
    buf_free(&wrap->held);
}

static void take_back(struct body_wrap *wrap)
{
    wrap->events->take_back(wrap->arg);
    buf_append(&wrap->header, buf_peek(&wrap->marked_header));
    begin_encoding(wrap);
    buf_append(&wrap->unread, buf_peek(&wrap->line));
    buf_clear(&wrap->line);
    wrap->is_waiting = true;
}

/* Lines */

static void take_short_lines(struct body_wrap *wrap, struct span lines)
{
    if (wrap->place == IN_ENCODING) {
        write_lines(wrap, lines);
    } else if (wrap->place != IN_HELD) {
        emit(wrap, lines);
        if (wrap->place == IN_MARKED && lines.len > 0)
            wrap->events->copy(wrap->arg, lines);
    } else {
        buf_append(&wrap->held, lines);
        if (buf_len(&wrap->held) > wrap->hold_limit)
            release_marked(wrap);
    }
}

/* False if the line, of which this may be only the start, belongs to the content. */
static bool take_header_line(struct body_wrap *wrap, struct span line)
{
    while (wrap->place == IN_HEADER) {
        bool is_fold = buf_len(&wrap->header) > 0 && (line.ptr[0] == ' ' || line.ptr[0] == '\t');
        if (wrap->mid_line || is_fold || line_opens_field(line)) {
            if (buf_len(&wrap->header) <= wrap->hold_limit) {
                buf_append(&wrap->header, line);
                return true;
            }
            wrap->result.kept_long_line |= !lines_fit(&(size_t){ 0 }, buf_peek(&wrap->header));
            emit(wrap, buf_peek(&wrap->header));
            buf_clear(&wrap->header);
            wrap->place = IN_DATA;
            return false;
        }
        bool is_empty = wrap->has_empty_line = span_equal(line, SPAN("\r\n"));
        end_header(wrap);
        if (is_empty)
            return true;
    }
    return false;
}

/* Takes all of the gathered line if that is its end, and otherwise enough to make room. */
static void take_gathered(struct body_wrap *wrap, bool is_end)
{
    struct span line = buf_peek(&wrap->line);
    bool is_short = !wrap->mid_line && is_end &&
                    line.len <= (line.ptr[line.len - 1] == '\n' ? LONGEST_LINE : LINE_LIMIT);
    if (!is_short && wrap->place == IN_MARKED) {
        take_back(wrap);
        return;
    }
    size_t taken = line.len -= !is_end; /* The last byte may be the CR of the line end. */
    if (!(is_short && take_boundary(wrap, line)) && !take_header_line(wrap, line)) {
        if (!is_short && wrap->place == IN_HELD)
            begin_encoding(wrap);
        if (is_short)
            take_short_lines(wrap, line);
        else if (is_end)
            write_lines(wrap, line);
        else
            taken = write_text(wrap, line, false);
        emit_scratch(wrap);
    }
    buf_consume(&wrap->line, taken);
    wrap->mid_line = !is_end;
}

/* Takes the whole lines at the front that are short and cannot be boundaries. */
static struct span take_plain_lines(struct span *bytes)
{
    struct span lines = *bytes;
    while (bytes->len > 0 && bytes->ptr[0] != '-') {
        /* One leap passes all the lines within reach that end before the next dash. */
        struct span reach = span_head(*bytes, LONGEST_LINE), rest = reach;
        const char *end = memrchr(reach.ptr, '\n', span_cut(&rest, '-').len);
        if (end == NULL)
            end = memchr(reach.ptr, '\n', reach.len);
        if (end == NULL)
            break;
        *bytes = span_skip(*bytes, (size_t)(end - bytes->ptr) + 1);
    }
    lines.len -= bytes->len;
    return lines;
}

static void parse(struct body_wrap *wrap, struct span bytes)
{
    while (bytes.len > 0 && !wrap->is_waiting) {
        if (buf_len(&wrap->line) == 0 && !wrap->mid_line && wrap->place != IN_HEADER)
            take_short_lines(wrap, take_plain_lines(&bytes));
        struct span fitting = span_head(bytes, LONGEST_LINE - buf_len(&wrap->line));
        size_t offered = fitting.len;
        size_t len = span_cut(&fitting, '\n').len;
        bool is_end = len < offered;
        buf_append(&wrap->line, span_head(bytes, len + is_end));
        bytes = span_skip(bytes, len + is_end);
        if (is_end || buf_len(&wrap->line) == LONGEST_LINE)
            take_gathered(wrap, is_end);
    }
    if (wrap->is_waiting)
        buf_append(&wrap->unread, bytes);
}

struct body_wrap *body_wrap_new(struct span header, size_t hold_limit,
                                const struct wrap_events *events, void *arg)
{
    struct body_wrap *wrap = xmalloc(sizeof *wrap);
    *wrap = (struct body_wrap){
        .events = events, .arg = arg, .hold_limit = hold_limit, .is_top = true, .is_message = true
    };
    begin_content(wrap, header);
    return wrap;
}

void body_wrap_write(struct body_wrap *wrap, struct span bytes)
{
    if (wrap->is_parsing) {
        parse(wrap, bytes);
    } else if (buf_len(&wrap->held) + bytes.len <= wrap->hold_limit &&
               lines_fit(&wrap->column, bytes)) {
        buf_append(&wrap->held, bytes);
    } else {
        struct buf unparsed = wrap->held;
        wrap->held = (struct buf){ 0 };
        wrap->is_parsing = true;
        parse(wrap, buf_peek(&unparsed));
        buf_free(&unparsed);
        parse(wrap, bytes);
    }
}

bool body_wrap_is_waiting(const struct body_wrap *wrap)
{
    return wrap->is_waiting;
}

void body_wrap_write_again(struct body_wrap *wrap, struct span copied)
{
    wrap->is_waiting = false;
    parse(wrap, copied);
    wrap->is_waiting = true;
}

void body_wrap_resume(struct body_wrap *wrap)
{
    struct buf unread = wrap->unread;
    wrap->unread = (struct buf){ 0 };
    wrap->is_waiting = false;
    parse(wrap, buf_peek(&unread));
    buf_free(&unread);
}

struct wrap_result body_wrap_end(struct body_wrap *wrap)
{
    if (wrap->place == IN_MARKED)
        wrap->place = IN_DATA; /* It is too late to take the part back. */
    if (buf_len(&wrap->line) > 0)
        take_gathered(wrap, true);
    release(wrap);
    return wrap->result;
}

void body_wrap_free(struct body_wrap **handle)
{
    struct body_wrap *wrap = *handle;
    if (wrap == NULL)
        return;
    leave_to_depth(wrap, 0);
    free(wrap->multiparts);
    buf_free(&wrap->header);
    buf_free(&wrap->held);
    buf_free(&wrap->marked_header);
    buf_free(&wrap->unread);
    buf_free(&wrap->line);
    buf_free(&wrap->scratch);
    free(wrap);
    *handle = NULL;
}
