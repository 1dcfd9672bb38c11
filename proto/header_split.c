#include "proto/header_split.h"

#include <ctype.h>
#include <string.h>

#include "proto/line_length.h"

enum { STEP = 2048 }; /* Little of the body is copied along with the header. */

enum answer { NO, YES, TOO_EARLY };

/* Any other name before a colon may be a field's, whatever follows. */
static bool is_url_scheme(struct span name)
{
    static const char *const schemes[] = { "http", "https", "ftp", "ftps", "sftp",
                                           "file", "ssh",   "smb", "rtsp" };
    name = span_skip(name, span_starts(name, "<"));
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (span_is(name, schemes[i]))
            return true;
    return false;
}

static enum answer opens_with_field(struct span text)
{
    struct span line = span_head(text, LINE_LIMIT);
    size_t at = 0;
    while (at < line.len && line.ptr[at] > ' ' && line.ptr[at] <= '~' && line.ptr[at] != ':')
        at++;
    while (at > 0 && at < line.len && (line.ptr[at] == ' ' || line.ptr[at] == '\t'))
        at++;
    if (at == line.len)
        return at < LINE_LIMIT ? TOO_EARLY : NO;
    if (at == 0 || line.ptr[at] != ':')
        return NO;
    struct span slashes = span_head(span_skip(line, at + 1), 2);
    if (span_equal(slashes, span_head(SPAN("//"), slashes.len)) &&
        is_url_scheme(span_head(line, at)))
        return slashes.len < 2 ? TOO_EARLY : NO;
    /* A line of a log opens with a time, such as "12:30" or "[2026-01-05T12:30". */
    if (isalpha((unsigned char)line.ptr[0]) || !isdigit((unsigned char)line.ptr[at - 1]))
        return YES;
    if (at + 1 == line.len)
        return line.len < LINE_LIMIT ? TOO_EARLY : YES;
    return isdigit((unsigned char)line.ptr[at + 1]) ? NO : YES;
}

bool line_opens_field(struct span line)
{
    return opens_with_field(line) == YES;
}

static enum answer continues_header(struct span text)
{
    if (text.len == 0 || span_equal(text, SPAN("\r")))
        return TOO_EARLY;
    return text.ptr[0] == ' ' || text.ptr[0] == '\t' ? YES : opens_with_field(text);
}

/* Drops a byte order mark or an mbox line only once a field is known to follow: otherwise it is
 * somebody's text. */
static enum answer opens_with_header(struct buf *held)
{
    const struct span mark = SPAN("\xef\xbb\xbf");
    struct span text = buf_peek(held);
    if (span_equal(span_head(text, mark.len), span_head(mark, text.len)))
        text = span_skip(text, mark.len);
    enum answer answer = opens_with_field(text);
    if (answer == NO && span_equal(span_head(text, strlen("From ")), SPAN("From ")))
        answer = span_cut(&text, '\n').len > LINE_LIMIT ? NO : opens_with_field(text);
    if (answer == YES)
        buf_consume(held, buf_len(held) - text.len);
    return answer;
}

static void split_at(struct header_splitter *splitter, size_t header_len, struct split_message *out)
{
    struct span text = buf_peek(&splitter->held);
    out->header = span_head(text, header_len);
    out->body = span_skip(text, header_len);
    if (span_starts(out->body, "\r\n"))
        out->body = span_skip(out->body, 2);
}

bool header_split(struct header_splitter *splitter, struct span *input, struct split_message *out)
{
    buf_append(&splitter->held, span_head(*input, STEP));
    *input = span_skip(*input, STEP);
    if (!splitter->has_header) {
        enum answer answer = opens_with_header(&splitter->held);
        if (answer == TOO_EARLY || span_equal(buf_peek(&splitter->held), SPAN("\r")))
            return false;
        if (answer == NO) {
            split_at(splitter, 0, out);
            return true;
        }
        splitter->has_header = true;
    }
    struct span text = buf_peek(&splitter->held);
    struct span fresh = span_skip(text, splitter->searched);
    while (true) {
        size_t offered = fresh.len;
        if (span_cut(&fresh, '\n').len == offered) {
            splitter->searched = text.len;
            return false;
        }
        size_t line_start = text.len - fresh.len;
        enum answer answer = continues_header(fresh);
        if (answer == NO)
            split_at(splitter, line_start, out);
        if (answer != YES) {
            splitter->searched = line_start - 1;
            return answer == NO;
        }
    }
}

void header_split_end(struct header_splitter *splitter, struct split_message *out)
{
    if (splitter->has_header && splitter->searched == buf_len(&splitter->held))
        buf_append(&splitter->held, SPAN("\r\n"));
    /* The search has stopped at the header's last LF, or before the CRLF that was just added. */
    struct span rest = span_skip(buf_peek(&splitter->held), splitter->searched);
    span_cut(&rest, '\n');
    split_at(splitter, splitter->has_header ? buf_len(&splitter->held) - rest.len : 0, out);
}
