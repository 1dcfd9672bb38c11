/* server/ctl/sendmail/mailq.c - lists the spool and a local relay's queue in Postfix's layout, a
 * message at a time. Scripts go by the last line, so that is printed only if it is the truth. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/date.h"
#include "server/ctl/output.h"
#include "server/ctl/relay.h"
#include "server/ctl/sendmail/spool.h"

enum { REASON_WIDTH = 76, RECIPIENT_INDENT = 41, ID_LIMIT = 256 };

struct shown_message {
    char id[ID_LIMIT];
    struct buf sender, reason, lines;
    int64_t size, arrival_ms;
    bool is_active, is_held;
};

/* A command's with_relay takes no argument of the caller's. */
static struct {
    int64_t messages, bytes;
    bool has_heading;
    struct shown_message message; /* Of the queue, whose rows come in the order of their ids. */
} listing;

static void add_recipient(struct shown_message *message, const char *address, const char *reason)
{
    if (reason[0] != '\0' && strcmp(reason, buf_text(&message->reason)) != 0) {
        size_t width = text_width(span_of(reason));
        buf_printf(&message->lines, "%*s(", width < REASON_WIDTH ? (int)(REASON_WIDTH - width) : 0,
                   "");
        text_append(&message->lines, span_of(reason), SIZE_MAX);
        buf_append_text(&message->lines, ")\n");
        buf_clear(&message->reason);
        buf_append_text(&message->reason, reason);
    }
    buf_printf(&message->lines, "%*s", RECIPIENT_INDENT, "");
    text_append(&message->lines, span_of(address), SIZE_MAX);
    buf_append_byte(&message->lines, '\n');
}

static void count_message(int64_t size)
{
    listing.messages++;
    listing.bytes += size < INT32_MAX ? size : INT32_MAX;
}

/* Leaves it zeroed. Scripts take an id to be hexadecimal in capitals. */
static void print_message(struct shown_message *message)
{
    char id[ID_LIMIT + 1], date[32] = "";
    size_t len = 0;
    for (; message->id[len] != '\0'; len++)
        id[len] = (char)toupper((unsigned char)message->id[len]);
    snprintf(id + len, 2, "%s", message->is_held ? "!" : message->is_active ? "*" : "");
    struct tm parts;
    if (localtime_r(&(time_t){ (time_t)(message->arrival_ms / SECOND_MS) }, &parts) != NULL)
        strftime(date, sizeof date, "%a %b %e %H:%M:%S", &parts);
    if (!listing.has_heading)
        puts("-Queue ID-  --Size-- ----Arrival Time---- -Sender/Recipient-------");
    listing.has_heading = true;
    say("%-11s %7" PRId64 " %-20s %s", id, message->size, date,
        buf_len(&message->sender) > 0 ? buf_text(&message->sender) : "MAILER-DAEMON");
    puts(buf_text(&message->lines));
    count_message(message->size);
    buf_free(&message->sender);
    buf_free(&message->reason);
    buf_free(&message->lines);
    *message = (struct shown_message){ 0 };
}

struct spool_view {
    int spool;
    const char *domain;
};

static void append_address(struct buf *out, const char *address, const char *domain)
{
    buf_append_text(out, address);
    if (address[0] != '\0' && strchr(address, '@') == NULL && domain != NULL)
        buf_printf(out, "@%s", domain);
}

static void print_file(const struct spool_file *file, const char *domain)
{
    struct shown_message message = { .size = file->message_size, .arrival_ms = file->arrival_ms };
    struct buf address = { 0 };
    span_copy(message.id, sizeof message.id, span_of(file->id));
    append_address(&message.sender, mail_sender(&file->mail), domain);
    for (size_t i = 0; i < buf_len(&file->mail.marks); i++) {
        buf_clear(&address);
        append_address(&address, mail_recipient(&file->mail, i), domain);
        if (file->mail.marks.data[i] == MARK_WAITING)
            add_recipient(&message, buf_text(&address), file->reason);
    }
    buf_free(&address);
    print_message(&message);
}

/* Other users' mail is only counted, which shows no more than the folder does. */
static void take_entry(void *arg, const struct spool_entry *entry)
{
    const struct spool_view *view = arg;
    if (geteuid() != 0 && entry->owner != geteuid()) {
        count_message(entry->size);
        return;
    }
    struct spool_file file;
    enum spool_result opened = spool_file_open(&file, view->spool, entry, false);
    if (opened == SPOOL_OPENED) {
        print_file(&file, view->domain);
    } else if (opened == SPOOL_UNSOUND) {
        struct shown_message message = { .size = entry->size, .is_held = true };
        span_copy(message.id, sizeof message.id, span_of(entry->id));
        append_address(&message.sender, mail_sender(&(struct mail){ .owner = entry->owner }),
                       view->domain);
        add_recipient(&message, "unknown", "damaged, or not written by sendmail");
        print_message(&message);
    }
    spool_file_close(&file);
}

static int print_spool(const struct sendmail_settings *settings)
{
    if (settings->spool == NULL)
        return EX_OK;
    struct buf why = { 0 };
    struct spool_view view = { spool_open(settings->spool, &why), settings->domain };
    bool is_read = view.spool >= 0 ? spool_walk(view.spool, take_entry, &view) : errno == ENOENT;
    if (!is_read)
        complain("%s", view.spool < 0 ? buf_text(&why) : "cannot read the spool");
    if (view.spool >= 0)
        close(view.spool);
    buf_free(&why);
    return is_read ? EX_OK : EX_IOERR;
}

static void take_row(const json_t *row)
{
    struct shown_message *message = &listing.message;
    const char *id = text_in(row, "id"), *state = text_in(row, "state");
    if (message->id[0] != '\0' && strcmp(id, message->id) != 0)
        print_message(message);
    if (message->id[0] == '\0') {
        span_copy(message->id, sizeof message->id, span_of(id));
        buf_append_text(&message->sender, text_in(row, "sender"));
        date_parse(span_of(text_in(row, "created")), &message->arrival_ms);
        message->size = json_get_int(row, "size");
        message->is_held = true;
    }
    message->is_held &= strcmp(state, "held") == 0;
    message->is_active |= strcmp(state, "queued") == 0;
    add_recipient(message, text_in(row, "recipient"), text_in(row, "reply"));
}

static bool take_page(void *arg, json_t *page)
{
    size_t i;
    json_t *row;
    json_array_foreach (json_object_get(page, "rows"), i, row)
        take_row(row);
    return !ferror(stdout);
}

static int print_queue(struct relay *relay, const struct arguments *arguments)
{
    json_t *query = json_pack("{ss}", "limit", "1000");
    int status = relay_page_through(
        relay, &(struct relay_request){ NULL, PATH("queue", "messages"), query }, take_page, NULL);
    json_decref(query);
    if (listing.message.id[0] != '\0')
        print_message(&listing.message);
    return status;
}

static bool go_on(void *arg, json_t *page)
{
    return true;
}

static int retry_queue(struct relay *relay, const struct arguments *arguments)
{
    json_t *order = json_pack("{ss}", "state", "deferred");
    int status = relay_page_through(
        relay, &(struct relay_request){ "POST", PATH("queue", "actions", "retry"), order }, go_on,
        NULL);
    json_decref(order);
    return status;
}

/* A remote relay's queue is not this machine's. The API decides what the caller may see and do. */
static int ask_local_relay(const struct sendmail_settings *settings,
                           int (*with_relay)(struct relay *, const struct arguments *))
{
    if (!settings->is_local)
        return EX_OK;
    const struct command command = { .name = "mailq",
                                     .options = { relay_options },
                                     .with_relay = with_relay };
    int status = relay_run(&(struct arguments){ .command = &command });
    return status == EXIT_SUCCESS ? EX_OK : status == EXIT_DENIED ? EX_NOPERM : EX_UNAVAILABLE;
}

int mailq_retry_queue(const struct sendmail_settings *settings)
{
    return ask_local_relay(settings, retry_queue);
}

int mailq_print(const struct sendmail_settings *settings, bool spool_only)
{
    tzset();
    int spool_status = print_spool(settings);
    int status = spool_only ? EX_OK : ask_local_relay(settings, print_queue);
    if (status != EX_OK || spool_status != EX_OK)
        return status != EX_OK ? status : spool_status;
    if (listing.messages == 0)
        puts("Mail queue is empty");
    else
        printf("-- %" PRId64 " Kbytes in %" PRId64 " Request%s.\n", listing.bytes / 1024,
               listing.messages, listing.messages == 1 ? "" : "s");
    return EX_OK;
}
