#include "proto/data_decoder.h"

#include <string.h>

#include "proto/plain_text.h"

/* Keeps the search for a distant LF from being repeated in full after each bare CR. */
enum { SEARCH_WINDOW = 1024 };
/* What is held back counts towards no limit on size. */
enum { MOST_HELD_CRS = 1000 };

static struct span take(struct span *input, size_t count)
{
    struct span piece = span_head(*input, count);
    *input = span_skip(*input, count);
    return piece;
}

static bool skip_byte(struct span *input, char byte)
{
    if (input->ptr[0] != byte)
        return false;
    take(input, 1);
    return true;
}

/* Takes as many lines as need no change. Stops before a bare LF or a line that opens with a dot,
 * and at a CR that is not known to have its LF, which is held back. */
static struct span take_plain_run(struct data_decoder *decoder, struct span *input)
{
    const char *at = input->ptr + plain_text_length(*input);
    const char *end = input->ptr + input->len;
    do {
        size_t window = end - at < SEARCH_WINDOW ? (size_t)(end - at) : SEARCH_WINDOW;
        const char *lf = memchr(at, '\n', window);
        const char *stop = lf != NULL ? lf : at + window;
        const char *cr = memchr(at, '\r', (size_t)(stop - at));
        if (cr == NULL) {
            decoder->state = DATA_IN_LINE;
            at = stop;
            break;
        }
        if (cr + 1 != lf) {
            decoder->state = DATA_AFTER_CR;
            struct span run = take(input, (size_t)(cr - input->ptr));
            take(input, 1);
            return run;
        }
        decoder->state = DATA_LINE_START;
        at = lf + 1;
    } while (at < end && *at != '.');
    return take(input, (size_t)(at - input->ptr));
}

static struct span decode_text(struct data_decoder *decoder, struct span *input)
{
    if (!skip_byte(input, '\n'))
        return take_plain_run(decoder, input);
    decoder->state = decoder->chunked ? DATA_LINE_START : DATA_AFTER_BARE_LF;
    return SPAN("\r\n");
}

static struct span in_place_of_bare_cr(const struct data_decoder *decoder)
{
    return decoder->in_header ? SPAN(" ") : SPAN("\r\n");
}

static struct span decode_after_cr(struct data_decoder *decoder, struct span *input)
{
    if (decoder->held_crs < MOST_HELD_CRS && skip_byte(input, '\r')) {
        decoder->held_crs++;
        return SPAN("");
    }
    if (skip_byte(input, '\n')) {
        decoder->held_crs = 0;
        decoder->state = DATA_LINE_START;
        return SPAN("\r\n");
    }
    decoder->state = DATA_AFTER_BARE_CRS;
    return in_place_of_bare_cr(decoder);
}

struct span data_decode(struct data_decoder *decoder, struct span *input)
{
    if (input->len == 0)
        return SPAN("");
    switch (decoder->state) {
    case DATA_LINE_START:
        if (decoder->chunked || !skip_byte(input, '.'))
            break;
        decoder->state = DATA_AFTER_DOT;
        return SPAN("");
    case DATA_IN_LINE:
        break;
    case DATA_AFTER_CR:
        return decode_after_cr(decoder, input);
    case DATA_AFTER_BARE_CRS:
        if (decoder->held_crs == 0)
            break;
        decoder->held_crs--;
        return in_place_of_bare_cr(decoder);
    case DATA_AFTER_DOT:
        decoder->state = skip_byte(input, '\r') ? DATA_AFTER_DOT_CR : DATA_IN_LINE;
        return decoder->state == DATA_IN_LINE && input->ptr[0] == '\n' ? SPAN(".") : SPAN("");
    case DATA_AFTER_DOT_CR:
        decoder->state = skip_byte(input, '\n') ? DATA_ENDED : DATA_AFTER_CR;
        return decoder->state == DATA_ENDED ? SPAN("") : SPAN(".");
    case DATA_AFTER_BARE_LF:
        if (!skip_byte(input, '.'))
            break;
        decoder->state = DATA_AFTER_BARE_LF_DOT;
        return SPAN(".");
    case DATA_AFTER_BARE_LF_DOT:
        skip_byte(input, '.');
        decoder->state = DATA_IN_LINE;
        return SPAN("");
    case DATA_ENDED:
        return SPAN("");
    }
    return decode_text(decoder, input);
}

bool data_ended(const struct data_decoder *decoder)
{
    return decoder->state == DATA_ENDED;
}

struct span data_missing_line_end(const struct data_decoder *decoder)
{
    return decoder->state == DATA_IN_LINE || decoder->state == DATA_AFTER_CR ? SPAN("\r\n")
                                                                             : SPAN("");
}
