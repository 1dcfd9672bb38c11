#include "proto/command.h"

#include <string.h>

static const char *const verb_names[VERB_UNKNOWN] = {
    [VERB_MAIL] = "MAIL",         [VERB_RCPT] = "RCPT", [VERB_DATA] = "DATA",
    [VERB_BDAT] = "BDAT",         [VERB_EHLO] = "EHLO", [VERB_HELO] = "HELO",
    [VERB_QUIT] = "QUIT",         [VERB_RSET] = "RSET", [VERB_NOOP] = "NOOP",
    [VERB_VRFY] = "VRFY",         [VERB_HELP] = "HELP", [VERB_STARTTLS] = "STARTTLS",
    [VERB_AUTH] = "AUTH",         [VERB_LHLO] = "LHLO", [VERB_XCLIENT] = "XCLIENT",
    [VERB_XFORWARD] = "XFORWARD",
};

static struct span take_word(struct span *rest)
{
    struct span word = span_cut(rest, ' ');
    *rest = span_trim(*rest);
    return word;
}

static enum verb find_verb(struct span name, struct span argument)
{
    for (int verb = 0; verb < VERB_UNKNOWN; verb++)
        if (span_is(name, verb_names[verb]))
            return (enum verb)verb;
    take_word(&argument);
    return span_starts(argument, "HTTP/") ? VERB_HTTP : VERB_UNKNOWN;
}

static struct command parse_line(struct span line)
{
    if (line.len > 0 && line.ptr[line.len - 1] == '\r')
        line.len--;
    if (memchr(line.ptr, '\r', line.len) != NULL || memchr(line.ptr, '\0', line.len) != NULL)
        return (struct command){ .verb = VERB_MALFORMED };
    struct command command = { .argument = span_trim(line) };
    command.name = take_word(&command.argument);
    command.verb = find_verb(command.name, command.argument);
    return command;
}

bool command_read(struct command_reader *reader, struct span *input, struct command *command)
{
    if (reader->skipping) {
        size_t offered = input->len;
        reader->skipping = span_cut(input, '\n').len == offered;
    }
    if (input->len == 0)
        return false;
    struct span window = span_head(*input, COMMAND_LIMIT);
    const char *end = memchr(window.ptr, '\n', window.len);
    if (end != NULL) {
        *command = parse_line(span_head(window, (size_t)(end - window.ptr)));
        *input = span_skip(*input, (size_t)(end - window.ptr) + 1);
    } else if (window.len == COMMAND_LIMIT) {
        *command = (struct command){ .verb = VERB_TOO_LONG };
        *input = span_skip(*input, COMMAND_LIMIT);
        reader->skipping = true;
    } else {
        return false;
    }
    return true;
}

/* Where the '>' that ends a path is, or past the end of text. */
static size_t find_closing_bracket(struct span text)
{
    bool quoted = false;
    size_t at = 0;
    for (; at < text.len && (quoted || text.ptr[at] != '>'); at++) {
        if (quoted && text.ptr[at] == '\\')
            at++;
        else if (text.ptr[at] == '"')
            quoted = !quoted;
    }
    return at;
}

bool command_parse_path(struct span argument, const char *keyword, struct command_path *path)
{
    if (!span_is(span_trim(span_cut(&argument, ':')), keyword))
        return false;
    argument = span_trim(argument);
    size_t end = find_closing_bracket(argument);
    if (end >= argument.len || argument.ptr[0] != '<')
        return false;
    struct span after = span_skip(argument, end + 1);
    path->address = span_skip(span_head(argument, end), 1);
    path->parameters = span_trim(after);
    if (span_starts(path->address, "@")) {
        span_cut(&path->address, ':');
        if (path->address.len == 0)
            return false;
    }
    return after.len == 0 || after.ptr[0] == ' ';
}

static bool set_once(struct span *parameter, struct span value)
{
    bool first = parameter->len == 0;
    *parameter = value;
    return first;
}

static enum parameter_result parse_mail_parameter(struct span word, struct mail_parameters *out)
{
    struct span value = word;
    struct span key = span_cut(&value, '=');
    bool valid;
    if (span_is(key, "SIZE")) {
        valid = span_to_u64(value, &out->size);
    } else if (span_is(key, "BODY")) {
        valid = span_is(value, "7BIT") || span_is(value, "8BITMIME");
    } else if (span_is(key, "SMTPUTF8")) {
        valid = key.len == word.len;
        out->smtputf8 = true;
    } else if (span_is(key, "RET")) {
        valid = ret_is_valid(value) && set_once(&out->dsn.ret, value);
    } else if (span_is(key, "ENVID")) {
        valid = envid_is_valid(value) && set_once(&out->dsn.envid, value);
    } else if (span_is(key, "AUTH")) {
        valid = value.len > 0;
    } else {
        return PARAMETER_UNKNOWN;
    }
    return valid ? PARAMETERS_OK : PARAMETER_MALFORMED;
}

enum parameter_result command_parse_mail_parameters(struct span text, struct mail_parameters *out)
{
    *out = (struct mail_parameters){ 0 };
    enum parameter_result result = PARAMETERS_OK;
    while (text.len > 0 && result == PARAMETERS_OK)
        result = parse_mail_parameter(take_word(&text), out);
    return result;
}

enum parameter_result command_parse_rcpt_parameters(struct span text, struct dsn_rcpt *out)
{
    *out = (struct dsn_rcpt){ 0 };
    while (text.len > 0) {
        struct span value = take_word(&text);
        struct span key = span_cut(&value, '=');
        bool valid;
        if (span_is(key, "NOTIFY"))
            valid = notify_is_valid(value) && set_once(&out->notify, value);
        else if (span_is(key, "ORCPT"))
            valid = orcpt_is_valid(value) && set_once(&out->orcpt, value);
        else
            return PARAMETER_UNKNOWN;
        if (!valid)
            return PARAMETER_MALFORMED;
    }
    return PARAMETERS_OK;
}

bool command_parse_bdat(struct span argument, uint64_t *size, bool *last)
{
    struct span digits = take_word(&argument);
    *last = span_is(argument, "LAST");
    return span_to_u64(digits, size) && (*last || argument.len == 0);
}
