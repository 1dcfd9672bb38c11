/* An interface's `logger`: commands and replies, but neither messages nor credentials. */
#include "server/receiver/session.h"

#include "proto/sasl_client.h"

static bool is_kept(const struct session *session)
{
    return session->receiver->interface->transcript && log_enabled(LEVEL_DEBUG);
}

void transcript_reply(const struct session *session, const char *line)
{
    if (is_kept(session))
        log_event(LEVEL_DEBUG, "SMTP_IN", FIELD_TEXT("session", session->id),
                  FIELD_TEXT("server", line));
}

/* A line that is no command may be a password, sent ahead of a challenge that never came. */
static void describe(const struct session *session, const struct command *command, struct buf *out)
{
    struct span rest = command->argument;
    if (session->login != NULL || command->verb >= VERB_UNKNOWN)
        buf_append_text(out, "***");
    else if (command->verb != VERB_AUTH)
        buf_printf(out, "%.*s %.*s", SPAN_ARG(command->name), SPAN_ARG(rest));
    else
        buf_printf(out, "AUTH %s ***",
                   sasl_mechanism_name(sasl_mechanism_named(span_cut(&rest, ' '))));
}

void transcript_command(const struct session *session, const struct command *command)
{
    if (!is_kept(session))
        return;
    struct buf text = { 0 };
    describe(session, command, &text);
    log_event(LEVEL_DEBUG, "SMTP_IN", FIELD_TEXT("session", session->id),
              FIELD_SPAN("client", span_trim(buf_peek(&text))));
    buf_free(&text);
}
