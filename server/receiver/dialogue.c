/* The greeting, and the commands that are not part of a transaction. */
#include "server/receiver/session.h"

#include <inttypes.h>

/* Between two messages. A client may well list far more recipients than are taken. */
enum { OTHER_COMMANDS_LIMIT = 1000, SPARE_RCPT_LIMIT = 100000 };

static bool is_disabled(const struct session *session, struct span command)
{
    return text_list_has(&session->receiver->interface->disabled_commands, command);
}

static bool offers_starttls(const struct session *session)
{
    const struct receiver *receiver = session->receiver;
    return receiver->tls != NULL && receiver->interface->starttls && !receiver->interface->secure &&
           stream_tls(session->stream) == NULL && !is_disabled(session, SPAN("STARTTLS"));
}

void dialogue_greet(struct session *session)
{
    const struct interface_config *interface = session->receiver->interface;
    const char *protocol = interface->lmtp ? "LMTP" : "ESMTP";
    if (interface->banner != NULL)
        session_reply_format(session, "220 %s %s %s", interface->hostname, protocol,
                             interface->banner);
    else
        session_reply_format(
            session, "220 %s %s Welcome to %s%s", interface->hostname, protocol, interface->name,
            interface->disable_version_string ? "" : "! [godwit/" PACKAGE_VERSION "]");
}

static void welcome(struct session *session)
{
    const char *user = client_attribute(&session->xclient, ATTRIBUTE_LOGIN);
    if (user != NULL)
        login_vouched(session, user);
    else
        dialogue_greet(session);
}

static void on_connect_verdict(struct session *session, const struct hook_result *result,
                               json_t *subject)
{
    if (result->verdict == HOOK_PASSED) {
        welcome(session);
        return;
    }
    struct failure refusal = session_refusal(result, 554, STATUS(5, 7, 1));
    if (result->verdict == HOOK_FAILED)
        refusal.code = 421;
    receiver_log_turned_away(session->receiver, session->address, refusal.cause);
    session_hang_up_with(session, &refusal);
}

void dialogue_open(struct session *session)
{
    if (hook_wanted(HOOK_SMTP_CONNECT))
        session_check(session, HOOK_SMTP_CONNECT, NULL, on_connect_verdict);
    else
        welcome(session);
}

bool dialogue_tolerates_error(struct session *session)
{
    if (++session->bad_commands < session->receiver->interface->max_bad_commands)
        return true;
    session_hang_up(session, "421 4.7.0 Too many bad commands, closing connection");
    return false;
}

void dialogue_bad_command(struct session *session, const char *reply)
{
    if (dialogue_tolerates_error(session))
        session_reply(session, reply);
}

static void begin_anew(struct session *session)
{
    message_abandon(session, INTAKE_CLIENT_RESET);
    transaction_reset(session);
}

void dialogue_forget_client(struct session *session)
{
    begin_anew(session);
    free(session->helo);
    session->helo = NULL;
    session->extended = false;
    if (session->logged_in)
        session_set_user(session, NULL);
    session->logged_in = false;
    tenant_set_login(session, NULL);
}

static void list_extensions(struct session *session)
{
    const struct interface_config *interface = session->receiver->interface;
    if (!interface->hide_pipelining)
        session_reply(session, "250-PIPELINING");
    if (!interface->hide_8bitmime)
        session_reply(session, "250-8BITMIME");
    if (!interface->hide_smtputf8)
        session_reply(session, "250-SMTPUTF8");
    if (!interface->hide_dsn)
        session_reply(session, "250-DSN");
    session_reply(session, "250-ENHANCEDSTATUSCODES");
    if (!is_disabled(session, SPAN("BDAT")))
        session_reply(session, "250-CHUNKING");
    if (offers_starttls(session) && !interface->hide_starttls)
        session_reply(session, "250-STARTTLS");
    if (session_is_secure(session) && !interface->takes_reports)
        session_reply(session, "250-REQUIRETLS");
    login_advertise(session);
    proxied_advertise(session);
    if (interface->max_size > 0 && !interface->hide_size)
        session_reply_format(session, "250 SIZE %" PRId64, interface->max_size);
    else
        session_reply(session, "250 SIZE");
}

/* Machines are given all sorts of names, so any one printable word will do. Nothing depends on
 * the name, so a client that gives none is served too. */
static bool is_client_name(struct span name)
{
    return name.len > 0 && name.len < HOST_NAME_SIZE && !span_has_control(name);
}

static void hello(struct session *session, struct span argument, enum verb verb)
{
    bool lmtp = session->receiver->interface->lmtp, extended = verb != VERB_HELO;
    if (lmtp != (verb == VERB_LHLO)) {
        dialogue_bad_command(session, lmtp ? "500 5.5.1 This port speaks LMTP; send LHLO"
                                           : UNKNOWN_COMMAND_REPLY);
        return;
    }
    struct span name = span_cut(&argument, ' ');
    begin_anew(session);
    free(session->helo);
    session->helo = is_client_name(name) ? span_dup(name) : NULL;
    if (session->helo != NULL)
        lower_case(session->helo);
    session->extended = extended;
    session_reply_format(session, "250%c%s Hello %s", extended ? '-' : ' ',
                         session->receiver->interface->hostname, session->host);
    if (extended)
        list_extensions(session);
}

static void starttls(struct session *session, struct span argument)
{
    if (stream_tls(session->stream) != NULL) {
        dialogue_bad_command(session, "503 5.5.1 TLS is already active");
    } else if (!offers_starttls(session)) {
        dialogue_bad_command(session, UNKNOWN_COMMAND_REPLY);
    } else if (argument.len > 0) {
        dialogue_bad_command(session, "501 5.5.4 STARTTLS takes no argument");
    } else {
        /* RFC 3207 4.2: nothing that was said in the clear counts any longer. */
        dialogue_forget_client(session);
        session_reply(session, "220 2.0.0 Ready to start TLS");
        session_start_tls(session);
    }
}

/* In a drain, a client gets one transaction, if it has had none. A NOOP in the place of one is
 * an idle connection being kept alive. */
static bool outstays_drain(const struct session *session, enum verb verb)
{
    return session->receiver->draining && !transaction_open(session) && verb != VERB_QUIT &&
           (session->had_transaction || verb == VERB_NOOP);
}

static bool is_one_too_many(struct session *session, enum verb verb)
{
    if (verb == VERB_RCPT)
        return ++session->rcpt_commands - SPARE_RCPT_LIMIT >
               session->receiver->interface->max_recipients;
    return verb != VERB_QUIT && ++session->other_commands > OTHER_COMMANDS_LIMIT;
}

void dialogue_command(struct session *session, const struct command *command)
{
    if (outstays_drain(session, command->verb)) {
        session_hang_up(session, SHUTDOWN_REPLY);
        return;
    }
    if (is_one_too_many(session, command->verb)) {
        session_hang_up(session,
                        "421 4.7.0 Too many commands without a message, closing connection");
        return;
    }
    switch (is_disabled(session, command->name) ? VERB_UNKNOWN : command->verb) {
    case VERB_MAIL:
        transaction_mail(session, command->argument);
        break;
    case VERB_RCPT:
        transaction_rcpt(session, command->argument);
        break;
    case VERB_DATA:
        message_data(session, command->argument);
        break;
    case VERB_BDAT:
        message_bdat(session, command->argument);
        break;
    case VERB_EHLO:
    case VERB_HELO:
    case VERB_LHLO:
        hello(session, command->argument, command->verb);
        break;
    case VERB_AUTH:
        login_command(session, command->argument);
        break;
    case VERB_XCLIENT:
        proxied_xclient(session, command->argument);
        break;
    case VERB_XFORWARD:
        proxied_xforward(session, command->argument);
        break;
    case VERB_QUIT:
        session_hang_up(session, "221 2.0.0 Bye");
        break;
    case VERB_RSET:
        begin_anew(session);
        session_reply(session, "250 2.0.0 Flushed");
        break;
    case VERB_NOOP:
        session_reply(session, "250 2.0.0 OK");
        break;
    case VERB_STARTTLS:
        starttls(session, command->argument);
        break;
    case VERB_VRFY:
        session_reply(session, "252 2.0.0 Addresses are not verified here, but mail is tried");
        break;
    case VERB_HELP:
        session_reply(session, "214 2.0.0 See RFC 5321");
        break;
    case VERB_UNKNOWN:
        dialogue_bad_command(session, UNKNOWN_COMMAND_REPLY);
        break;
    case VERB_HTTP:
        session_hang_up(session, "421 4.7.0 This port speaks SMTP, not HTTP");
        break;
    case VERB_TOO_LONG:
        dialogue_bad_command(session, "500 5.5.2 Command line is longer than 4096 bytes");
        break;
    case VERB_MALFORMED:
        dialogue_bad_command(session, "500 5.5.2 Command line holds a NUL or a bare CR");
        break;
    }
}
