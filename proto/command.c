#include "proto/command.h"

#include <ctype.h>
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

/* Where the first of these bytes stands outside of quotes, or the length of text. */
static size_t find_unquoted(struct span text, const char *bytes)
{
    bool quoted = false;
    for (size_t at = 0; at < text.len; at++) {
        if (quoted && text.ptr[at] == '\\')
            at++;
        else if (text.ptr[at] == '"')
            quoted = !quoted;
        else if (!quoted && strchr(bytes, text.ptr[at]) != NULL)
            return at;
    }
    return text.len;
}

static bool has_unquoted(struct span text, const char *bytes)
{
    return find_unquoted(text, bytes) < text.len;
}

static bool ends_with(struct span text, char byte)
{
    return text.len > 0 && text.ptr[text.len - 1] == byte;
}

static bool opens_with_parameter(struct span text)
{
    size_t len = 0;
    while (len < text.len && isalnum((unsigned char)text.ptr[len]))
        len++;
    return len > 0 && span_starts(span_skip(text, len), "=");
}

/* Whether the address has no brackets. Those of a parameter, as in AUTH=<>, do not count. */
static bool is_bare(struct span text)
{
    size_t first_word = find_unquoted(text, " \t");
    size_t bracket = find_unquoted(text, "<");
    return bracket == text.len ||
           (first_word < bracket && opens_with_parameter(span_trim(span_skip(text, first_word))));
}

/* Takes the innermost brackets' content, and drops the display names in front of it. */
static bool take_bracketed(struct span *text, struct span *address)
{
    size_t depth = 0, at;
    while (at = find_unquoted(*text, "<>"), at < text->len && text->ptr[at] == '<') {
        /* In a list of addresses, all but the last would be lost. */
        struct span name = span_head(*text, at);
        if (has_unquoted(name, "@") && has_unquoted(name, ",;"))
            return false;
        *text = span_skip(*text, at + 1);
        depth++;
    }
    *address = span_trim(span_head(*text, at));
    *text = span_skip(*text, at);
    for (; depth > 0 && span_starts(*text, ">"); depth--)
        *text = span_trim(span_skip(*text, 1));
    return depth == 0;
}

/* A quoted name before the @, as in "a@b"@c, is no such case. */
static bool is_address_in_quotes(struct span text)
{
    return span_starts(text, "\"") && memchr(text.ptr, '@', text.len) != NULL &&
           memchr(text.ptr + 1, '"', text.len - 1) == text.ptr + text.len - 1;
}

/* Drops a comment behind the address, apostrophes or quotes around it, and the root's dot. */
static struct span without_decoration(struct span address)
{
    if (ends_with(address, ')') && address.ptr[0] != '(')
        address = span_trim(span_head(address, find_unquoted(address, "(")));
    if ((address.len > 2 && address.ptr[0] == '\'' && ends_with(address, '\'')) ||
        is_address_in_quotes(address))
        address = (struct span){ address.ptr + 1, address.len - 2 };
    address.len -= ends_with(address, '.') && has_unquoted(address, "@");
    return address;
}

bool command_parse_path(struct span argument, const char *keyword, struct command_path *path)
{
    if (!span_starts(argument, keyword))
        return false;
    argument = span_trim(span_skip(argument, strlen(keyword)));
    bool has_colon = span_starts(argument, ":");
    if (!has_colon && !span_starts(argument, "<"))
        return false;
    const struct span whole = span_trim(span_skip(argument, has_colon));
    struct span rest = whole, address;
    if (is_bare(whole)) {
        address = span_head(whole, find_unquoted(whole, " \t"));
        rest = span_trim(span_skip(whole, address.len));
        if (address.len == 0)
            return false;
    } else if (!take_bracketed(&rest, &address)) {
        return false;
    }
    if (span_starts(rest, "("))
        span_cut(&rest, ')');
    address = without_decoration(address);
    struct span after = span_skip(whole, address.len + 2);
    *path = (struct command_path){
        .address = address,
        .parameters = span_trim(rest),
        .loose = !has_colon || whole.ptr[0] != '<' || address.ptr != whole.ptr + 1 ||
                 whole.ptr[address.len + 1] != '>' || (after.len > 0 && after.ptr[0] != ' '),
    };
    if (!span_starts(address, "@"))
        return true;
    span_cut(&path->address, ':');
    return path->address.len > 0;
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
    } else if (span_is(key, "REQUIRETLS")) {
        valid = key.len == word.len;
        out->require_tls = true;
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
