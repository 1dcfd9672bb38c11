#include "server/parser/parser.h"

#include <sys/socket.h>

#include "base/json.h"
#include "base/log.h"
#include "proto/reply_rule.h"
#include "proto/report/report.h"
#include "server/ipc/report_calls.h"
#include "server/jail/jail.h"

static json_t *recipient_to_json(const struct report_recipient *recipient)
{
    const struct failure *reply = &recipient->reply;
    return json_pack("{sosis[iii]sosbsosb}", "address", json_of_text(recipient->address), "code",
                     reply->code, "status", STATUS_ARG(reply->status), "response",
                     json_of_text(reply->cause), "quoted", reply->from_peer, "category",
                     json_of_text(recipient->category), "dead", recipient->dead);
}

static void write_reading(struct span message, struct buf *out)
{
    struct report report = report_read(message);
    const struct report_origin *origin = &report.origin;
    json_t *recipients = json_array();
    size_t size = 0;
    for (size_t i = 0; i < report.recipient_count && size < READING_LIMIT / 2; i++) {
        json_t *recipient = recipient_to_json(&report.recipients[i]);
        size += json_dumpb(recipient, NULL, 0, JSON_COMPACT);
        json_array_append_new(recipients, recipient);
    }
    json_t *reading =
        json_pack("{sss[oooo]soso}", "kind", report_kind_name(report.kind), "origins",
                  json_of_text(origin->delivery), json_of_text(origin->mail_from),
                  json_of_text(origin->return_path), json_of_text(origin->envelope_id), "messageId",
                  json_of_text(origin->message_id), "recipients", recipients);
    json_write(reading, out);
    json_decref(reading);
    report_free(&report);
}

static bool receive(int fd, void *to, size_t size)
{
    return size == 0 || recv(fd, to, size, MSG_WAITALL) == (ssize_t)size;
}

int parser_main(const struct role_setup *setup)
{
    static char message[REPORT_READ_LIMIT];
    int fd = setup->queue_fd;
    reply_rules_use(setup->reply_rules);
    for (parser_length length; receive(fd, &length, sizeof length) && length <= sizeof message &&
                               receive(fd, message, length);) {
        struct buf reading = { 0 };
        write_reading((struct span){ message, length }, &reading);
        jail_log_refusals();
        log_flush();
        length = (parser_length)buf_len(&reading);
        send(fd, &length, sizeof length, MSG_NOSIGNAL);
        send(fd, buf_peek(&reading).ptr, length, MSG_NOSIGNAL);
        buf_free(&reading);
    }
    jail_exit(EXIT_SUCCESS);
}
