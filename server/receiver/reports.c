/* What an interface for reports does in the place of queueing mail. The queue process judges the
 * recipient, the parser reads the message, and the queue process acts on that reading. The message
 * itself goes no further. */
#include "server/receiver/session.h"

#include "proto/report/report.h"
#include "server/ipc/report_calls.h"

#define LATER_REPLY "451 4.3.0 Reports cannot be taken just now, try again later"
#define UNKNOWN_REPLY "550 5.1.1 No such address; this server takes only reports of its own mail"

static void on_recipient_answer(void *arg, const struct call_answer *answer)
{
    struct session *session = arg;
    struct session_transaction *transaction = &session->transaction;
    session->state = SESSION_COMMAND;
    if (answer->status == 200) {
        recipients_add(&transaction->recipients, buf_peek(&transaction->report.to), SPAN(""), 1);
        transaction->accepted = 1;
        session_reply(session, "250 2.1.5 Accepted");
    } else if (answer->status == 404) {
        dialogue_bad_command(session, UNKNOWN_REPLY);
    } else {
        session_reply(session, LATER_REPLY);
    }
    session_proceed(session);
}

/* A report is about one delivery, so a second recipient has to come in a transaction of its own. */
void reports_offer_recipient(struct session *session, struct span address)
{
    struct incoming_report *report = &session->transaction.report;
    if (session->transaction.recipients.count > 0) {
        session_reply(session, "452 4.5.3 Too many recipients");
        return;
    }
    buf_clear(&report->to);
    buf_append(&report->to, address);
    session->state = SESSION_CHECKING;
    call_queue(&report->call, REPORT_RECIPIENT_METHOD,
               json_pack("{so}", "to", json_of_span(address)), on_recipient_answer, session);
}

void reports_write(struct session *session, struct span bytes)
{
    struct buf *text = &session->transaction.report.text;
    buf_append(text, span_head(bytes, REPORT_READ_LIMIT - buf_len(text)));
}

static void on_taken(void *arg, const struct call_answer *answer)
{
    struct session *session = arg;
    bool taken = answer->status == 200;
    session_reply(session, taken                   ? "250 2.0.0 Report received"
                           : answer->status == 404 ? UNKNOWN_REPLY
                                                   : LATER_REPLY);
    message_conclude(session, taken);
    session_proceed(session);
}

static void on_parsed(void *arg, json_t *reading)
{
    struct session *session = arg;
    struct incoming_report *report = &session->transaction.report;
    buf_free(&report->text);
    if (reading == NULL) {
        on_taken(session, &(struct call_answer){ .status = 503 });
        return;
    }
    call_queue(&report->call, REPORT_TAKE_METHOD,
               json_pack("{sosssO}", "to", json_of_span(buf_peek(&report->to)), "src",
                         session->address, "reading", reading),
               on_taken, session);
}

void reports_end(struct session *session)
{
    struct incoming_report *report = &session->transaction.report;
    int64_t max_size = session->receiver->interface->max_size;
    if (max_size > 0 && session->transaction.received > max_size)
        session_reply(session, "552 5.3.4 Message size exceeds the maximum");
    else if (!parsing_start(&report->parsing, buf_peek(&report->text), on_parsed, session))
        session_reply(session, LATER_REPLY);
    else
        return;
    message_conclude(session, false);
}

void reports_forget(struct incoming_report *report)
{
    parsing_cancel(&report->parsing);
    call_cancel(&report->call);
    buf_free(&report->to);
    buf_free(&report->text);
}
