/* server/ctl/sendmail/smtp.c - one SMTP transaction with the relay, on a blocking socket. Only
 * addresses that passed address_store() and checked parameters go into a command. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text_file.h"
#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/capabilities.h"
#include "proto/dot_stuffer.h"
#include "proto/header.h"
#include "server/ctl/output.h"
#include "server/ctl/sendmail/sendmail.h"

enum { CONNECT_SECONDS = 5, GREETING_SECONDS = 15, REPLY_SECONDS = 300, CHUNK_SIZE = 64 << 10 };

struct submission {
    const struct sendmail_settings *settings;
    const struct sendmail_options *options;
    const struct letter *letter;
    struct buf *why;
    int socket;
    bool is_broken;
    struct buf command, domain, sender;
    struct reply_parser parser;
    struct reply reply;
    struct capabilities offers;
    json_t *recipients; /* A set. */
    size_t accepted;
    struct buf refusals; /* Lines, for when the attempt turns out to be the last. */
};

static void set_timeout(int fd, int direction, int seconds)
{
    const struct timeval limit = { .tv_sec = seconds };
    setsockopt(fd, SOL_SOCKET, direction, &limit, sizeof limit);
}

static const char *socket_problem(void)
{
    return strerror(errno == EAGAIN || errno == EINPROGRESS ? ETIMEDOUT : errno);
}

static int connect_to(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    if (fd < 0)
        return -1;
    set_timeout(fd, SO_SNDTIMEO, CONNECT_SECONDS);
    if (connect(fd, address->ai_addr, address->ai_addrlen) != 0) {
        int cause = errno;
        close(fd);
        errno = cause;
        return -1;
    }
    set_timeout(fd, SO_SNDTIMEO, REPLY_SECONDS);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

int sendmail_connect(const struct sendmail_settings *settings, struct buf *why)
{
    struct addrinfo *addresses;
    int error = getaddrinfo(settings->host, settings->port,
                            &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &addresses);
    if (error != 0) {
        buf_append_text(why, gai_strerror(error));
        return -1;
    }
    int fd = -1;
    for (const struct addrinfo *each = addresses; each != NULL && fd < 0; each = each->ai_next)
        fd = connect_to(each);
    if (fd < 0)
        buf_append_text(why, socket_problem());
    freeaddrinfo(addresses);
    return fd;
}

static bool break_off(struct submission *run, const char *cause)
{
    if (!run->is_broken)
        buf_append_text(run->why, cause);
    run->is_broken = true;
    return false;
}

static bool flush(struct submission *run)
{
    bool written = !run->is_broken && write_all(run->socket, buf_peek(&run->command));
    buf_clear(&run->command);
    return written || break_off(run, socket_problem());
}

/* Nothing is pipelined, so what follows a reply can only be the relay's goodbye. */
static bool read_reply(struct submission *run)
{
    enum reply_result result = REPLY_NEED_MORE;
    while (result == REPLY_NEED_MORE) {
        char chunk[REPLY_KEPT];
        ssize_t size = read(run->socket, chunk, sizeof chunk);
        if (size < 0 && errno == EINTR)
            continue;
        if (size <= 0)
            return break_off(run, size < 0 ? socket_problem() : "it closed the connection");
        result = reply_parse(&run->parser, &(struct span){ chunk, (size_t)size }, &run->reply);
    }
    return result == REPLY_COMPLETE || break_off(run, "it does not speak SMTP");
}

/* Sends what is in run->command. A 5xx gives if_refused, and a line about `what`. */
static int exchange(struct submission *run, int expected_class, const char *what, int if_refused)
{
    if (!flush(run) || !read_reply(run))
        return EX_TEMPFAIL;
    if (run->reply.code / 100 == expected_class)
        return EX_OK;
    struct failure failure = reply_to_failure(&run->reply, FAILED_MESSAGE);
    if (run->reply.code < 500) {
        buf_append_text(run->why, failure.cause);
        return EX_TEMPFAIL;
    }
    buf_printf(&run->refusals, "the relay refused %s: %s\n", what, failure.cause);
    return if_refused;
}

static int greet(struct submission *run)
{
    set_timeout(run->socket, SO_RCVTIMEO, GREETING_SECONDS);
    int status = exchange(run, 2, "the connection", EX_UNAVAILABLE);
    if (status != EX_OK)
        return status;
    set_timeout(run->socket, SO_RCVTIMEO, REPLY_SECONDS);
    buf_append_text(&run->command, "EHLO localhost\r\n");
    status = exchange(run, 2, "EHLO", EX_UNAVAILABLE);
    if (status != EX_OK)
        return status;
    run->offers = capabilities_read(&run->reply);
    struct span lines = run->reply.lines, first = reply_next_text(&lines);
    const char *domain = run->settings->domain;
    if (!address_store_domain(domain != NULL ? span_of(domain) : span_cut(&first, ' '),
                              &run->domain))
        buf_append_text(&run->domain, "localhost");
    return EX_OK;
}

static bool is_bare(struct span address)
{
    return memchr(address.ptr, '@', address.len) == NULL;
}

static bool qualify(struct submission *run, struct span address, struct buf *out)
{
    struct buf whole = { 0 };
    buf_append(&whole, address);
    if (is_bare(address))
        buf_printf(&whole, "@%s", buf_text(&run->domain));
    const struct address_fault *fault = address_store(buf_peek(&whole), false, out);
    if (fault != NULL)
        buf_printf(&run->refusals, "\"%.*s\" is not an address: %s\n",
                   SPAN_ARG(span_head(address, ADDRESS_LIMIT)), fault->cause);
    buf_free(&whole);
    return fault == NULL;
}

/* Leaves run->sender empty for the null sender. */
static int find_sender(struct submission *run)
{
    const struct passwd *account = run->options->sender == NULL ? getpwuid(getuid()) : NULL;
    struct span address = account != NULL ? span_of(account->pw_name) : SPAN("nobody");
    struct span given = span_of(run->options->sender);
    if (run->options->sender != NULL && !address_list_next_or_name(&given, &address))
        return EX_OK;
    return qualify(run, address, &run->sender) ? EX_OK : EX_USAGE;
}

static void add_recipients(struct submission *run, struct span list, const struct toml *aliases)
{
    for (struct span address; address_list_next_or_name(&list, &address);) {
        const struct toml *alias = is_bare(address) ? toml_get(aliases, address) : NULL;
        struct buf stored = { 0 };
        if (alias != NULL)
            add_recipients(run, alias->text, NULL);
        else if (qualify(run, address, &stored))
            json_object_set_new(run->recipients, buf_text(&stored), json_true());
        buf_free(&stored);
    }
}

static int find_recipients(struct submission *run)
{
    struct buf lists = { 0 };
    for (char **given = run->options->recipients; *given != NULL; given++)
        add_recipients(run, span_of(*given), run->settings->aliases);
    if (run->options->reads_recipients)
        header_list_recipients(buf_peek(&run->letter->header), &lists);
    for (struct span rest = buf_peek(&lists); rest.len > 0;)
        add_recipients(run, span_cut(&rest, '\0'), run->settings->aliases);
    buf_free(&lists);
    if (json_object_size(run->recipients) > 0)
        return EX_OK;
    if (buf_len(&run->refusals) > 0)
        return EX_NOUSER;
    buf_append_text(&run->refusals, "the message has no recipients\n");
    return EX_DATAERR;
}

static void add_dsn_parameter(struct submission *run, const char *name, const char *value)
{
    if (run->offers.dsn && value != NULL)
        buf_printf(&run->command, " %s=%s", name, value);
}

static bool needs_smtputf8(struct submission *run)
{
    bool needed = !span_is_ascii(buf_peek(&run->sender));
    for (void *at = json_object_iter(run->recipients); at != NULL;
         at = json_object_iter_next(run->recipients, at))
        needed |= !span_is_ascii(span_of(json_object_iter_key(at)));
    return needed;
}

static int send_mail_command(struct submission *run)
{
    buf_printf(&run->command, "MAIL FROM:<%s>", buf_text(&run->sender));
    if (run->offers.size)
        buf_printf(&run->command, " SIZE=%zu", run->letter->size);
    if (run->offers.eight_bit_mime && run->letter->has_8bit)
        buf_append_text(&run->command, " BODY=8BITMIME");
    if (run->offers.smtputf8 && needs_smtputf8(run))
        buf_append_text(&run->command, " SMTPUTF8");
    add_dsn_parameter(run, "RET", run->options->ret);
    add_dsn_parameter(run, "ENVID", run->options->envid);
    buf_append_text(&run->command, "\r\n");
    int status = exchange(run, 2, "the message", EX_UNAVAILABLE);
    return status == EX_UNAVAILABLE && run->reply.code == 530 ? EX_NOPERM : status;
}

/* A tenant's account may not send as NAME@HOST, which is all that PHP's mail() asks for. So if the
 * relay refuses a sender that nobody chose, the author takes its place. */
static int name_sender(struct submission *run)
{
    size_t earlier_refusals = buf_len(&run->refusals);
    int status = send_mail_command(run);
    struct span authors = header_value(buf_peek(&run->letter->header), "From"), author;
    if (status != EX_UNAVAILABLE || run->reply.code != 550 || run->options->sender != NULL ||
        !address_list_next(&authors, &author))
        return status;
    buf_truncate(&run->refusals, earlier_refusals);
    buf_clear(&run->sender);
    return qualify(run, author, &run->sender) ? send_mail_command(run) : status;
}

/* One that is put off holds back all, so that another attempt makes no duplicates. */
static int send_recipients(struct submission *run)
{
    for (void *at = json_object_iter(run->recipients); at != NULL;
         at = json_object_iter_next(run->recipients, at)) {
        buf_printf(&run->command, "RCPT TO:<%s>", json_object_iter_key(at));
        add_dsn_parameter(run, "NOTIFY", run->options->notify);
        buf_append_text(&run->command, "\r\n");
        int status = exchange(run, 2, json_object_iter_key(at), EX_NOUSER);
        if (status == EX_TEMPFAIL)
            return status;
        run->accepted += status == EX_OK;
    }
    return run->accepted > 0 ? EX_OK : EX_NOUSER;
}

static void add_header(struct submission *run, struct dot_stuffer *stuffer)
{
    struct buf header = { 0 };
    const char *domain = buf_text(&run->domain);
    char *author = buf_len(&run->sender) > 0 ? xstrdup(buf_text(&run->sender))
                                             : xasprintf("mailer-daemon@%s", domain);
    header_prepare(buf_peek(&run->letter->header), domain, author, run->options->full_name,
                   &header);
    buf_append_text(&header, "\r\n");
    dot_stuffer_add(stuffer, buf_peek(&header), &run->command);
    buf_free(&header);
    free(author);
}

static void send_overflow(struct submission *run, FILE *file, struct dot_stuffer *stuffer)
{
    char *chunk = xmalloc(CHUNK_SIZE);
    rewind(file);
    for (size_t size; flush(run) && (size = fread(chunk, 1, CHUNK_SIZE, file)) > 0;)
        dot_stuffer_add(stuffer, (struct span){ chunk, size }, &run->command);
    if (ferror(file))
        break_off(run, "the temporary file cannot be read");
    free(chunk);
}

static int send_content(struct submission *run)
{
    buf_append_text(&run->command, "DATA\r\n");
    int status = exchange(run, 3, "the message", EX_UNAVAILABLE);
    if (status != EX_OK)
        return status;
    struct dot_stuffer stuffer = { 0 };
    add_header(run, &stuffer);
    dot_stuffer_add(&stuffer, buf_peek(&run->letter->body), &run->command);
    if (run->letter->overflow != NULL)
        send_overflow(run, run->letter->overflow, &stuffer);
    dot_stuffer_end(&stuffer, &run->command);
    return exchange(run, 2, "the message", EX_DATAERR);
}

int sendmail_submit(const struct sendmail_settings *settings,
                    const struct sendmail_options *options, const struct letter *letter,
                    struct buf *why)
{
    static int (*const steps[])(struct submission *) = {
        greet, find_sender, find_recipients, name_sender, send_recipients, send_content,
    };
    struct submission run = {
        .settings = settings, .options = options, .letter = letter, .why = why
    };
    run.socket = sendmail_connect(settings, why);
    if (run.socket < 0)
        return EX_TEMPFAIL;
    run.recipients = json_object();
    int status = EX_OK;
    for (size_t i = 0; i < COUNT_OF(steps) && status == EX_OK; i++)
        status = steps[i](&run);
    if (!run.is_broken)
        write_all(run.socket, SPAN("QUIT\r\n"));
    close(run.socket);
    if (status != EX_TEMPFAIL)
        complain_lines(buf_peek(&run.refusals));
    if (status == EX_OK && buf_len(&run.refusals) > 0) {
        complain("the message went to the other recipients");
        status = EX_NOUSER;
    }
    json_decref(run.recipients);
    buf_free(&run.command);
    buf_free(&run.domain);
    buf_free(&run.sender);
    buf_free(&run.refusals);
    return status;
}
