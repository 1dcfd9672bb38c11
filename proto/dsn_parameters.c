#include "proto/dsn_parameters.h"

#include <string.h>

enum { ENVID_LIMIT = 100, NOTIFY_LIMIT = 28, ORCPT_LIMIT = 500 };

static int upper_hex_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    return digit >= 'A' && digit <= 'F' ? digit - 'A' + 10 : -1;
}

/* The byte of the "+XX" that opens text, or -1. */
static int hexchar_value(struct span text)
{
    if (text.len < 3 || text.ptr[0] != '+')
        return -1;
    int high = upper_hex_value(text.ptr[1]);
    int low = upper_hex_value(text.ptr[2]);
    return high >= 0 && low >= 0 ? high << 4 | low : -1;
}

static bool is_graphic(int byte)
{
    return byte >= '!' && byte <= '~';
}

/* It may not encode a control byte, as a notice repeats what it encodes. Clients do encode the
 * bytes of an address that is not ASCII, although RFC 3461 has no place for them. */
static bool is_xtext(struct span text, bool allow_high, bool allow_utf8)
{
    while (text.len > 0) {
        int encoded = hexchar_value(text);
        size_t width = utf8_char_length(text);
        if (is_graphic(encoded) || encoded == ' ' || encoded == '\t' ||
            (allow_high && encoded >= 0x80))
            width = 3;
        else if (width > 1 ? !allow_utf8 : !is_graphic(text.ptr[0]) || strchr("+=", text.ptr[0]))
            return false;
        text = span_skip(text, width);
    }
    return true;
}

void xtext_decode(struct span xtext, struct buf *out)
{
    while (xtext.len > 0) {
        int encoded = hexchar_value(xtext);
        buf_append_byte(out, (char)(encoded >= 0 ? encoded : xtext.ptr[0]));
        xtext = span_skip(xtext, encoded >= 0 ? 3 : 1);
    }
}

bool ret_is_valid(struct span ret)
{
    return span_is(ret, "FULL") || span_is(ret, "HDRS");
}

bool envid_is_valid(struct span envid)
{
    return envid.len > 0 && envid.len <= ENVID_LIMIT && is_xtext(envid, false, false);
}

static bool read_notify(struct span list, unsigned *events)
{
    *events = 0;
    if (list.len == 0 || list.len > NOTIFY_LIMIT || list.ptr[list.len - 1] == ',')
        return false;
    if (span_is(list, "NEVER"))
        return true;
    while (list.len > 0) {
        struct span word = span_cut(&list, ',');
        if (span_is(word, "SUCCESS"))
            *events |= NOTIFY_SUCCESS;
        else if (span_is(word, "FAILURE"))
            *events |= NOTIFY_FAILURE;
        else if (span_is(word, "DELAY"))
            *events |= NOTIFY_DELAY;
        else
            return false;
    }
    return true;
}

bool notify_is_valid(struct span notify)
{
    unsigned events;
    return read_notify(notify, &events);
}

bool notify_asks_for(struct span notify, enum notify_event event)
{
    unsigned events;
    return read_notify(notify, &events) ? (events & event) != 0 : event != NOTIFY_SUCCESS;
}

bool notify_names_delay(struct span notify)
{
    return notify_is_valid(notify) && notify_asks_for(notify, NOTIFY_DELAY);
}

bool orcpt_is_valid(struct span orcpt)
{
    struct span address = orcpt;
    struct span type = span_cut(&address, ';');
    if (type.len == 0 || type.len == orcpt.len || orcpt.len > ORCPT_LIMIT)
        return false;
    for (size_t i = 0; i < type.len; i++)
        if (!is_graphic(type.ptr[i]) || strchr("()<>@,:\\\".[]=", type.ptr[i]) != NULL)
            return false;
    return is_xtext(address, true, span_is(type, "utf-8"));
}

void orcpt_to_ascii(struct span orcpt, struct buf *out)
{
    for (size_t width; (width = utf8_char_length(orcpt)) > 0; orcpt = span_skip(orcpt, width)) {
        if (width > 1)
            buf_printf(out, "\\x{%02X}", utf8_code_point(span_head(orcpt, width)));
        else
            buf_append_byte(out, orcpt.ptr[0]);
    }
}
