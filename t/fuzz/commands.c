/* t/fuzz/commands.c - an SMTP client's commands and their arguments. */
#include <string.h>

#include "proto/command.h"
#include "t/fuzz/fuzz.h"

static void read_argument(struct span argument, const char *keyword)
{
    struct command_path path;
    struct mail_parameters mail = { 0 };
    struct dsn_rcpt rcpt = { 0 };
    struct buf decoded = { 0 };
    if (!command_parse_path(argument, keyword, &path))
        return;
    if (command_parse_mail_parameters(path.parameters, &mail) == PARAMETERS_OK)
        xtext_decode(mail.dsn.envid, &decoded);
    if (command_parse_rcpt_parameters(path.parameters, &rcpt) == PARAMETERS_OK && rcpt.orcpt.len) {
        buf_clear(&decoded);
        orcpt_to_ascii(rcpt.orcpt, &decoded);
        assert(span_is_ascii(buf_peek(&decoded)) && strpbrk(buf_text(&decoded), " \r\n") == NULL);
    }
    notify_asks_for(rcpt.notify, NOTIFY_DELAY);
    buf_free(&decoded);
}

void fuzz(struct span input)
{
    struct command_reader reader = { 0 };
    for (struct command command; command_read(&reader, &input, &command);) {
        uint64_t size;
        bool last;
        if (command.verb == VERB_TOO_LONG || command.verb == VERB_MALFORMED)
            continue;
        for (size_t i = 0; i < command.argument.len; i++)
            assert(strchr("\r\n", command.argument.ptr[i]) == NULL); /* Nor a NUL. */
        read_argument(command.argument, "FROM");
        read_argument(command.argument, "TO");
        command_parse_bdat(command.argument, &size, &last);
    }
    assert(input.len <= COMMAND_LIMIT);
}
