#include "proto/mail_command.h"

#include <inttypes.h>

#include "proto/address.h"

bool path_is_safe(struct span address)
{
    bool quoted = false;
    bool escaped = false;
    for (size_t i = 0; i < address.len; i++) {
        unsigned char c = (unsigned char)address.ptr[i];
        if (c < ' ' || c == 0x7f || (!quoted && (c == ' ' || c == '<' || c == '>' || c == '\\')))
            return false;
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
    return !quoted && address.len <= ADDRESS_LIMIT &&
           (span_is_ascii(address) || span_is_utf8(address));
}

void mail_command_write(const struct mail_command *mail, const struct capabilities *offers,
                        struct buf *out)
{
    buf_append_text(out, "MAIL FROM:<");
    buf_append_text(out, mail->sender);
    buf_append_byte(out, '>');
    if (offers->size)
        buf_printf(out, " SIZE=%" PRIu64, mail->size);
    if (offers->eight_bit_mime && mail->eight_bit)
        buf_append_text(out, " BODY=8BITMIME");
    if (offers->smtputf8 && mail->smtputf8)
        buf_append_text(out, " SMTPUTF8");
    if (offers->require_tls && mail->require_tls)
        buf_append_text(out, " REQUIRETLS");
    if (offers->dsn && ret_is_valid(mail->dsn.ret))
        buf_printf(out, " RET=%.*s", SPAN_ARG(mail->dsn.ret));
    if (offers->dsn && envid_is_valid(mail->dsn.envid))
        buf_printf(out, " ENVID=%.*s", SPAN_ARG(mail->dsn.envid));
}

/* The ASCII form is right with or without SMTPUTF8. */
static void write_orcpt(struct span orcpt, struct buf *out)
{
    struct buf ascii = { 0 };
    orcpt_to_ascii(orcpt, &ascii);
    if (orcpt_is_valid(buf_peek(&ascii)))
        buf_printf(out, " ORCPT=%s", buf_text(&ascii));
    buf_free(&ascii);
}

void rcpt_command_write(const char *recipient, const struct dsn_rcpt *dsn,
                        const struct capabilities *offers, struct buf *out)
{
    buf_append_text(out, "RCPT TO:<");
    buf_append_text(out, recipient);
    buf_append_byte(out, '>');
    if (offers->dsn && notify_is_valid(dsn->notify))
        buf_printf(out, " NOTIFY=%.*s", SPAN_ARG(dsn->notify));
    if (offers->dsn && orcpt_is_valid(dsn->orcpt))
        write_orcpt(dsn->orcpt, out);
}
