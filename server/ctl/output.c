#include "server/ctl/output.h"

#include <err.h>
#include <langinfo.h>
#include <locale.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

/* One character as it is shown. */
struct glyph {
    char text[12];
    size_t width;
};

static bool reorders_or_hides(unsigned code)
{
    static const struct {
        unsigned first, last;
    } ranges[] = {
        { 0x00ad, 0x00ad }, { 0x061c, 0x061c }, { 0x200b, 0x200b },
        { 0x200e, 0x200f }, { 0x2028, 0x202e }, { 0x2060, 0x206f },
        { 0xfeff, 0xfeff }, { 0xfff9, 0xfffb }, { 0xe0000, 0xe007f },
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (code >= ranges[i].first && code <= ranges[i].last)
            return true;
    return false;
}

/* Negative if it must be escaped. */
static int width_of(unsigned code)
{
    if (code < 0xa0)
        return code >= ' ' && code <= '~' ? 1 : -1;
    /* Not set for the whole program, where it would change how case is folded. */
    static locale_t users;
    if (users == NULL)
        users = newlocale(LC_CTYPE_MASK, "", NULL);
    if (users == NULL || strcmp(nl_langinfo_l(CODESET, users), "UTF-8") != 0 ||
        reorders_or_hides(code))
        return -1;
    locale_t before = uselocale(users);
    int width = wcwidth((wchar_t)code);
    uselocale(before);
    return width;
}

static struct glyph take_glyph(struct span *text)
{
    struct glyph glyph;
    size_t length = utf8_char_length(*text);
    struct span character = span_head(*text, length > 0 ? length : 1);
    *text = span_skip(*text, character.len);
    unsigned code = length > 1 ? utf8_code_point(character) : (unsigned char)character.ptr[0];
    int width = length > 0 ? width_of(code) : -1;
    if (width >= 0)
        span_copy(glyph.text, sizeof glyph.text, character);
    else if (length <= 1)
        width = snprintf(glyph.text, sizeof glyph.text, "\\x%02x", code);
    else
        width =
            snprintf(glyph.text, sizeof glyph.text, code > 0xffff ? "\\U%08x" : "\\u%04x", code);
    glyph.width = (size_t)width;
    return glyph;
}

size_t text_width(struct span text)
{
    size_t width = 0;
    while (text.len > 0)
        width += take_glyph(&text).width;
    return width;
}

size_t text_append(struct buf *out, struct span text, size_t max_width)
{
    bool fits = max_width == SIZE_MAX || text_width(text) <= max_width;
    struct span dots = span_head(SPAN("..."), fits ? 0 : max_width);
    size_t width = dots.len;
    while (text.len > 0) {
        struct glyph glyph = take_glyph(&text);
        if (glyph.width > max_width - width)
            break;
        buf_append_text(out, glyph.text);
        width += glyph.width;
    }
    buf_append(out, dots);
    return width;
}

__attribute__((format(printf, 2, 0))) static void format_safely(struct buf *out, const char *format,
                                                                va_list values)
{
    char *text = NULL;
    if (vasprintf(&text, format, values) < 0)
        text = NULL;
    text_append(out, span_of(must_allocate(text)), SIZE_MAX);
    free(text);
}

void say(const char *format, ...)
{
    struct buf line = { 0 };
    va_list values;
    va_start(values, format);
    format_safely(&line, format, values);
    va_end(values);
    puts(buf_text(&line));
    buf_free(&line);
}

void complain(const char *format, ...)
{
    struct buf line = { 0 };
    va_list values;
    va_start(values, format);
    format_safely(&line, format, values);
    va_end(values);
    fflush(stdout);
    warnx("%s", buf_text(&line));
    buf_free(&line);
}

void complain_lines(struct span lines)
{
    while (lines.len > 0) {
        struct span line = span_cut(&lines, '\n');
        complain("%.*s", SPAN_ARG(line));
    }
}

struct window window_size(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0)
        return (struct window){ SIZE_MAX, SIZE_MAX };
    return (struct window){ size.ws_col, size.ws_row };
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    putchar('\n');
}
