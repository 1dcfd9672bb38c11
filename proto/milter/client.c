#include "proto/milter/client.h"

#include <ctype.h>
#include <string.h>

#include "proto/address_list.h"

enum {
    OLDEST_VERSION = 2,
    VERSION_WITH_DATA = 4,
    NEWEST_VERSION = 6,
    ALL_ACTIONS = 0x1ff,
    WANTS_REFUSED_RECIPIENTS = 1 << 11,
    KEEPS_LEADING_SPACE = 1 << 20,
    OFFERED_OPTIONS = 0x1fffff & ~WANTS_REFUSED_RECIPIENTS,
    NUMBER_SIZE = 4,
    MACRO_LIST_LIMIT = 1024,
};

static const struct step {
    char command;
    uint32_t declined, unanswered; /* The options that say so. */
    const char *macros;
} steps[MILTER_STEPS] = {
    [MILTER_NEGOTIATE] = { 'O', 0, 0, NULL },
    [MILTER_CONNECT] = { 'C', 1 << 0, 1 << 12,
                         "j v _ daemon_name daemon_addr daemon_port if_addr client_addr "
                         "client_name client_port" },
    [MILTER_HELO] = { 'H', 1 << 1, 1 << 13, "tls_version cipher" },
    [MILTER_MAIL] = { 'M', 1 << 2, 1 << 14, "i auth_type auth_authen mail_addr mail_host" },
    [MILTER_RCPT] = { 'R', 1 << 3, 1 << 15, "i rcpt_addr rcpt_host" },
    [MILTER_DATA] = { 'T', 1 << 9, 1 << 16, "i" },
    [MILTER_HEADER] = { 'L', 1 << 5, 1 << 7, NULL },
    [MILTER_END_OF_HEADER] = { 'N', 1 << 6, 1 << 18, "i" },
    [MILTER_BODY] = { 'B', 1 << 4, 1 << 19, NULL },
    [MILTER_END] = { 'E', 0, 0, "i" },
};

/* Writing */

static void put_number(struct buf *out, uint32_t number)
{
    for (int shift = 24; shift >= 0; shift -= 8)
        buf_append_byte(out, (char)(number >> shift));
}

static void put_text(struct buf *out, struct span text)
{
    buf_append(out, text);
    buf_append_byte(out, '\0');
}

static void put_packet(struct buf *out, char command, struct span data)
{
    put_number(out, (uint32_t)data.len + 1);
    buf_append_byte(out, command);
    buf_append(out, data);
}

static void put_macros(const struct milter_client *client, enum milter_step step, struct buf *out)
{
    const char *own = client->macro_lists[step];
    struct buf data = { 0 };
    buf_append_byte(&data, steps[step].command);
    for (struct span rest = span_of(own != NULL ? own : steps[step].macros); rest.len > 0;) {
        struct span name = span_cut(&rest, ' ');
        struct span value = json_span(json_object_getn(client->macros, name.ptr, name.len));
        if (value.len == 0)
            continue;
        buf_printf(&data, name.len > 1 ? "{%.*s}" : "%.*s", SPAN_ARG(name));
        buf_append_byte(&data, '\0');
        put_text(&data, value);
    }
    if (buf_len(&data) > 1)
        put_packet(out, 'D', buf_peek(&data));
    buf_free(&data);
}

bool milter_wants(const struct milter_client *client, enum milter_step step)
{
    return (client->options & steps[step].declined) == 0 &&
           !(client->skips_step && client->step == step);
}

/* A milter that declines a step still reads its macros later. */
static void take_step(struct milter_client *client, enum milter_step step, struct span data,
                      struct buf *out)
{
    client->skips_step &= client->step == step;
    client->step = step;
    if (step == MILTER_DATA && client->version < VERSION_WITH_DATA)
        return;
    put_macros(client, step, out);
    if (!milter_wants(client, step))
        return;
    put_packet(out, steps[step].command, data);
    client->is_waiting = (client->options & steps[step].unanswered) == 0;
}

static void take_step_and_free(struct milter_client *client, enum milter_step step,
                               struct buf *data, struct buf *out)
{
    take_step(client, step, buf_peek(data), out);
    buf_free(data);
}

void milter_negotiate(struct milter_client *client, struct buf *out)
{
    struct buf data = { 0 };
    put_number(&data, NEWEST_VERSION);
    put_number(&data, ALL_ACTIONS);
    put_number(&data, OFFERED_OPTIONS);
    take_step_and_free(client, MILTER_NEGOTIATE, &data, out);
}

void milter_connect(struct milter_client *client, const char *host, const char *address,
                    uint16_t port, struct buf *out)
{
    struct buf data = { 0 };
    put_text(&data, span_of(host));
    if (address == NULL) {
        buf_append_byte(&data, 'U');
    } else {
        buf_append_byte(&data, strchr(address, ':') != NULL ? '6' : '4');
        buf_append_byte(&data, (char)(port >> 8));
        buf_append_byte(&data, (char)port);
        put_text(&data, span_of(address));
    }
    take_step_and_free(client, MILTER_CONNECT, &data, out);
}

void milter_helo(struct milter_client *client, const char *name, struct buf *out)
{
    take_step(client, MILTER_HELO, (struct span){ name, strlen(name) + 1 }, out);
}

void milter_path(struct milter_client *client, enum milter_step step, const char *address,
                 json_t *parameters, struct buf *out)
{
    struct buf data = { 0 };
    const char *key;
    json_t *value;
    buf_printf(&data, "<%s>%c", address, '\0');
    json_object_foreach (parameters, key, value) {
        buf_printf(&data, "%s%s", key, json_is_string(value) ? "=" : "");
        put_text(&data, json_span(value));
    }
    take_step_and_free(client, step, &data, out);
}

/* Milters expect a bare LF in a fold. A NUL would hide the rest of the value from them. */
void milter_header(struct milter_client *client, const struct header_field *field, struct buf *out)
{
    struct span value = field->line;
    span_cut(&value, ':');
    if ((client->options & KEEPS_LEADING_SPACE) == 0)
        value = span_skip(value, span_starts(value, " "));
    struct buf data = { 0 };
    put_text(&data, field->name);
    for (size_t i = 0; i < value.len; i++)
        if (value.ptr[i] != '\r')
            buf_append_byte(&data, (char)(value.ptr[i] != '\0' ? value.ptr[i] : ' '));
    buf_append_byte(&data, '\0');
    take_step_and_free(client, MILTER_HEADER, &data, out);
}

void milter_body(struct milter_client *client, struct span piece, struct buf *out)
{
    take_step(client, MILTER_BODY, piece, out);
}

void milter_mark(struct milter_client *client, enum milter_step step, struct buf *out)
{
    take_step(client, step, SPAN(""), out);
}

void milter_quit(const struct milter_client *client, struct buf *out)
{
    if (client->step >= MILTER_MAIL && client->step < MILTER_END)
        put_packet(out, 'A', SPAN(""));
    put_packet(out, 'Q', SPAN(""));
}

void milter_client_free(struct milter_client *client)
{
    for (int step = 0; step < MILTER_STEPS; step++)
        free(client->macro_lists[step]);
    *client = (struct milter_client){ 0 };
}

/* Reading */

static bool take_number(struct span *data, uint32_t *number)
{
    if (data->len < NUMBER_SIZE)
        return false;
    *number = 0;
    for (int i = 0; i < NUMBER_SIZE; i++)
        *number = *number << 8 | (unsigned char)data->ptr[i];
    *data = span_skip(*data, NUMBER_SIZE);
    return true;
}

static bool take_text(struct span *data, struct span *text)
{
    size_t offered = data->len;
    *text = span_cut(data, '\0');
    return text->len < offered;
}

static enum milter_reply_kind fault(struct milter_reply *reply, const char *cause)
{
    reply->text = span_of(cause);
    return MILTER_FAULT;
}

static void keep_macro_list(struct milter_client *client, enum milter_step step, struct span names)
{
    free(client->macro_lists[step]);
    char *list = client->macro_lists[step] = span_dup(span_head(names, MACRO_LIST_LIMIT));
    while ((list = strpbrk(list, "{},\t")) != NULL)
        *list = ' ';
}

static enum milter_reply_kind read_options(struct milter_client *client, struct span data,
                                           struct milter_reply *reply)
{
    static const enum milter_step by_number[] = { MILTER_CONNECT,      MILTER_HELO, MILTER_MAIL,
                                                  MILTER_RCPT,         MILTER_DATA, MILTER_END,
                                                  MILTER_END_OF_HEADER };
    uint32_t actions, number;
    if (!take_number(&data, &client->version) || !take_number(&data, &actions) ||
        !take_number(&data, &client->options))
        return fault(reply, "its options are cut short");
    if (client->version < OLDEST_VERSION)
        return fault(reply, "its protocol is older than version 2");
    for (struct span names; take_number(&data, &number) && take_text(&data, &names);)
        if (number < COUNT_OF(by_number))
            keep_macro_list(client, by_number[number], names);
    return MILTER_CONTINUE;
}

static bool take_status(struct span *text, struct enhanced_status *status)
{
    struct span rest = *text, word = span_cut(&rest, ' ');
    uint64_t class, subject, detail;
    if (!span_to_u64(span_cut(&word, '.'), &class) ||
        !span_to_u64(span_cut(&word, '.'), &subject) || !span_to_u64(word, &detail) || class > 5 ||
        subject > 999 || detail > 999)
        return false;
    *status = STATUS((unsigned short)class, (unsigned short)subject, (unsigned short)detail);
    *text = rest;
    return true;
}

/* The lines are joined. A milter doubles each percent sign, as Sendmail asks. */
static enum milter_reply_kind read_own_reply(struct span data, struct milter_reply *reply)
{
    struct span lines = span_cut(&data, '\0'), digits = span_head(lines, 3);
    uint64_t code;
    if (!span_to_u64(digits, &code) || code < 400 || code > 599 ||
        (lines.len > 3 && isdigit((unsigned char)lines.ptr[3])))
        return fault(reply, "its own reply has no 4xx or 5xx code");
    struct enhanced_status status = { 0 };
    struct buf cause = { 0 };
    while (lines.len > 0) {
        struct span line = span_trim(span_cut(&lines, '\n'));
        if (span_equal(span_head(line, 3), digits))
            line = span_skip(line, 4);
        take_status(&line, &status);
        for (size_t i = 0; i < line.len; i += span_starts(span_skip(line, i), "%%") ? 2 : 1)
            buf_append_byte(&cause, line.ptr[i]);
        buf_append_byte(&cause, ' ');
    }
    if (status.class != code / 100)
        status = STATUS((unsigned short)(code / 100), 7, 1);
    struct span text = span_trim(buf_peek(&cause));
    reply->refusal =
        (struct failure){ .scope = FAILED_MESSAGE, .code = (int)code, .status = status };
    failure_set_cause(&reply->refusal, text.len > 0 ? text : SPAN("Refused by a mail filter"));
    buf_free(&cause);
    return MILTER_REFUSE;
}

static enum milter_reply_kind refuse(struct milter_reply *reply, int code, const char *text)
{
    reply->refusal =
        failure_local(FAILED_MESSAGE, code, STATUS((unsigned short)(code / 100), 7, 1), "%s", text);
    return MILTER_REFUSE;
}

static enum milter_reply_kind read_field(enum milter_reply_kind kind, struct span data,
                                         struct milter_reply *reply)
{
    if ((kind != MILTER_ADD_FIELD && !take_number(&data, &reply->index)) ||
        !take_text(&data, &reply->name) || !take_text(&data, &reply->text))
        return fault(reply, "a change to the header is cut short");
    if (reply->name.len == 0 || !span_is_visible(reply->name) || span_has_any(reply->name, ":"))
        return fault(reply, "a header field has an invalid name");
    return kind;
}

/* A display name before the address, and any ESMTP parameters after it, are passed over. */
static enum milter_reply_kind read_address(enum milter_reply_kind kind, struct span data,
                                           struct milter_reply *reply)
{
    struct span address;
    if (!take_text(&data, &address))
        return fault(reply, "an address is cut short");
    address = span_trim(address);
    struct span rest = address, named;
    if (span_starts(address, "<") && address.ptr[address.len - 1] == '>')
        address = span_skip(span_head(address, address.len - 1), 1);
    else if (span_has_any(address, "<") && address_list_next(&rest, &named))
        address = named;
    reply->text = address;
    return kind;
}

static enum milter_reply_kind read_change(char command, struct span data,
                                          struct milter_reply *reply)
{
    switch (command) {
    case 'h':
        return read_field(MILTER_ADD_FIELD, data, reply);
    case 'i':
        return read_field(MILTER_INSERT_FIELD, data, reply);
    case 'm':
        return read_field(MILTER_CHANGE_FIELD, data, reply);
    case 'e':
        return read_address(MILTER_SET_SENDER, data, reply);
    case '+':
    case '2':
        return read_address(MILTER_ADD_RECIPIENT, data, reply);
    case '-':
        return read_address(MILTER_REMOVE_RECIPIENT, data, reply);
    default:
        return fault(reply, "it sent an unknown reply");
    }
}

static enum milter_reply_kind read_packet(struct milter_client *client, char command,
                                          struct span data, struct milter_reply *reply)
{
    if (client->step == MILTER_NEGOTIATE)
        return command == 'O' ? read_options(client, data, reply)
                              : fault(reply, "it did not answer with its options");
    switch (command) {
    case 's':
        client->skips_step = true;
        return MILTER_CONTINUE;
    case 'c':
        return MILTER_CONTINUE;
    case 'a':
        return MILTER_ACCEPT;
    case 'd':
        return MILTER_DISCARD;
    case 'r':
        return refuse(reply, 550, "Refused by a mail filter");
    case 't':
        return refuse(reply, 451, "Deferred by a mail filter, try again later");
    case '4':
        return refuse(reply, 421, "A mail filter is closing the connection");
    case 'y':
        return read_own_reply(data, reply);
    case 'p':
        return MILTER_PROGRESS;
    case 'q':
        reply->text = span_cut(&data, '\0');
        return MILTER_QUARANTINE;
    default:
        return client->step == MILTER_END ? read_change(command, data, reply)
                                          : fault(reply, "it sent a reply that is out of place");
    }
}

static enum milter_reply_kind read_body(struct milter_client *client, struct span *input,
                                        struct milter_reply *reply)
{
    reply->text = span_head(*input, client->body_left);
    client->body_left -= reply->text.len;
    *input = span_skip(*input, reply->text.len);
    return MILTER_NEW_BODY;
}

static enum milter_reply_kind read_reply(struct milter_client *client, struct span *input,
                                         struct milter_reply *reply)
{
    struct span rest = *input;
    uint32_t size;
    if (rest.len == 0)
        return MILTER_NEED_MORE;
    if (!client->is_waiting)
        return fault(reply, "it spoke out of turn");
    if (client->body_left > 0)
        return read_body(client, input, reply);
    if (!take_number(&rest, &size) || (size > 0 && rest.len == 0))
        return MILTER_NEED_MORE;
    /* Rspamd sends a whole body as one packet. */
    if (size > 0 && rest.ptr[0] == 'b' && client->step == MILTER_END) {
        client->body_left = size - 1;
        *input = span_skip(rest, 1);
        return read_body(client, input, reply);
    }
    if (size == 0 || size > MILTER_REPLY_LIMIT)
        return fault(reply, "it does not speak the milter protocol");
    if (rest.len < size)
        return MILTER_NEED_MORE;
    *input = span_skip(rest, size);
    return read_packet(client, rest.ptr[0], span_skip(span_head(rest, size), 1), reply);
}

void milter_read(struct milter_client *client, struct span *input, struct milter_reply *reply)
{
    *reply = (struct milter_reply){ .adds_space = (client->options & KEEPS_LEADING_SPACE) == 0 };
    reply->kind = read_reply(client, input, reply);
    if (reply->kind >= MILTER_CONTINUE && reply->kind <= MILTER_DISCARD)
        client->is_waiting = false;
}
