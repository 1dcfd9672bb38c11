/* server/ctl/sendmail/letter.c - reads the message before the relay is called, in bounded memory.
 * cron writes a job's output as it comes, for hours, and the relay would not wait that long. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "proto/header_split.h"
#include "server/ctl/output.h"
#include "server/ctl/sendmail/sendmail.h"

enum {
    PIECE_SIZE = 4096,
    CHUNK_SIZE = 64 << 10,
    BODY_IN_MEMORY = 1 << 20,
    HEADER_LIMIT = 2 << 20,
    LETTER_LIMIT = 256 << 20,
};

struct reader {
    FILE *from;
    int last;
    char piece[PIECE_SIZE + 1];
};

/* A line with its CRLF, or as much of a long one as fits. Empty at the end. */
static struct span read_piece(struct reader *reader)
{
    size_t len = 0;
    for (int byte = 0;
         byte != '\n' && len < PIECE_SIZE && (byte = getc_unlocked(reader->from)) != EOF;) {
        if (byte == '\n' && reader->last != '\r')
            reader->piece[len++] = '\r';
        reader->piece[len++] = (char)byte;
        reader->last = byte;
    }
    return (struct span){ reader->piece, len };
}

static bool belongs_to_header(const struct letter *letter, struct span line)
{
    bool is_fold = line.ptr[0] == ' ' || line.ptr[0] == '\t';
    return is_fold ? buf_len(&letter->header) > 0 : line_opens_field(line);
}

static FILE *open_overflow(void)
{
    const char *folder = getenv("TMPDIR");
    char *path = xasprintf("%s/godwit-XXXXXX", folder != NULL && *folder != '\0' ? folder : "/tmp");
    int fd = mkstemp(path);
    if (fd >= 0)
        unlink(path);
    free(path);
    return fd >= 0 ? must_allocate(fdopen(fd, "w+")) : NULL;
}

static bool add_to_body(struct letter *letter, struct span piece)
{
    if (buf_len(&letter->body) < BODY_IN_MEMORY) {
        buf_append(&letter->body, piece);
        return true;
    }
    if (letter->overflow == NULL)
        letter->overflow = open_overflow();
    return letter->overflow != NULL && fwrite(piece.ptr, piece.len, 1, letter->overflow) == 1;
}

static int cannot_keep(void)
{
    complain("cannot keep the message in $TMPDIR or /tmp: %s", strerror(errno));
    return EX_TEMPFAIL;
}

static int add_piece(struct letter *letter, struct span piece, bool in_header)
{
    letter->size += piece.len;
    letter->has_8bit = letter->has_8bit || !span_is_ascii(piece);
    if (letter->size > (in_header ? HEADER_LIMIT : LETTER_LIMIT)) {
        complain("the %s is larger than %d MB", in_header ? "header" : "message",
                 (in_header ? HEADER_LIMIT : LETTER_LIMIT) >> 20);
        return EX_DATAERR;
    }
    if (in_header)
        buf_append(&letter->header, piece);
    return in_header || add_to_body(letter, piece) ? EX_OK : cannot_keep();
}

/* A bare CR would open a field of its own further on. */
static void mend_header(struct buf *header)
{
    if (buf_len(header) > 0 && header->data[header->end - 1] != '\n')
        buf_append_text(header, "\r\n");
    for (size_t at = header->start; at < header->end; at++)
        if (header->data[at] == '\0' || (header->data[at] == '\r' && header->data[at + 1] != '\n'))
            header->data[at] = ' ';
}

/* An mbox "From " line is dropped only if a field follows: else it is somebody's text. */
static bool is_mbox_line(const struct letter *letter, struct span next)
{
    struct span line = buf_peek(&letter->body);
    return buf_len(&letter->header) == 0 && span_equal(span_head(line, 5), SPAN("From ")) &&
           line_opens_field(next);
}

int letter_read(struct letter *letter, FILE *from, enum letter_end end)
{
    struct reader reader = { .from = from };
    bool in_header = true, opens_line = true, met_dot = false;
    int status = EX_OK;
    size_t lines = 0;
    for (struct span piece; status == EX_OK && (piece = read_piece(&reader)).len > 0;
         opens_line = reader.last == '\n') {
        if (opens_line) {
            met_dot = span_is(piece, ".\r\n") || (end == ENDS_AT_DOT && span_is(piece, "."));
            if (met_dot && end != ENDS_WITH_INPUT)
                break;
            if (end == ENDS_AS_IN_SMTP && piece.ptr[0] == '.' && piece.len > 1)
                piece = span_skip(piece, 1);
            if (++lines == 2 && is_mbox_line(letter, piece)) {
                buf_clear(&letter->body);
                in_header = true;
            }
            bool ends_header = in_header && span_is(piece, "\r\n");
            in_header = in_header && belongs_to_header(letter, piece);
            if (ends_header)
                continue;
        }
        status = add_piece(letter, piece, in_header);
    }
    mend_header(&letter->header);
    if (ferror(from)) {
        complain("cannot read the message: %s", strerror(errno));
        return EX_IOERR;
    }
    if (status == EX_OK && end == ENDS_AS_IN_SMTP && !met_dot) {
        complain("the message broke off");
        return EX_DATAERR;
    }
    bool is_kept = status != EX_OK || letter->overflow == NULL || fflush(letter->overflow) == 0;
    return is_kept ? status : cannot_keep();
}

bool letter_pass_body(const struct letter *letter, bool (*take)(void *arg, struct span piece),
                      void *arg)
{
    bool goes_on = take(arg, buf_peek(&letter->body));
    if (letter->overflow == NULL)
        return goes_on;
    char *chunk = xmalloc(CHUNK_SIZE);
    goes_on = goes_on && fseek(letter->overflow, 0, SEEK_SET) == 0;
    for (size_t size; goes_on && (size = fread(chunk, 1, CHUNK_SIZE, letter->overflow)) > 0;)
        goes_on = take(arg, (struct span){ chunk, size });
    free(chunk);
    return goes_on && !ferror(letter->overflow);
}

void letter_free(struct letter *letter)
{
    buf_free(&letter->header);
    buf_free(&letter->body);
    if (letter->overflow != NULL)
        fclose(letter->overflow);
}
