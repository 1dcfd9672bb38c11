/* server/ctl/sendmail/mail.c - who a message is from, and who it is for. */
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/dsn_parameters.h"
#include "server/ctl/sendmail/sendmail.h"

static bool is_bare(struct span address)
{
    return memchr(address.ptr, '@', address.len) == NULL;
}

const char *address_qualify(struct span address, const char *domain, struct buf *out)
{
    struct buf whole = { 0 };
    buf_append(&whole, address);
    if (is_bare(address))
        buf_printf(&whole, "@%s", domain);
    const struct address_fault *fault = address_store(buf_peek(&whole), false, out);
    buf_free(&whole);
    return fault != NULL ? fault->cause : NULL;
}

static bool is_address(struct span address, struct buf *faults)
{
    struct buf stored = { 0 };
    const char *fault = address_qualify(address, "localhost", &stored);
    if (fault != NULL)
        buf_printf(faults, "\"%.*s\" is not an address: %s\n",
                   SPAN_ARG(span_head(address, ADDRESS_LIMIT)), fault);
    buf_free(&stored);
    return fault == NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): an alias cannot name another. */
static void add_recipients(struct mail *mail, struct span list, const struct toml *aliases,
                           struct buf *faults)
{
    for (struct span address; address_list_next_or_name(&list, &address);) {
        const struct toml *alias = is_bare(address) ? toml_get(aliases, address) : NULL;
        if (alias != NULL) {
            add_recipients(mail, alias->text, NULL, faults);
        } else if (is_address(address, faults)) {
            json_array_append_new(json_object_get(mail->envelope, "to"), json_of_span(address));
            buf_append_byte(&mail->marks, MARK_WAITING);
        }
    }
}

static bool set_sender(struct mail *mail, struct span given, struct buf *faults)
{
    struct span address;
    bool is_null = !address_list_next_or_name(&given, &address);
    json_object_set_new(mail->envelope, "from", json_of_span(is_null ? SPAN("") : address));
    return is_null || is_address(address, faults);
}

int mail_address(struct mail *mail, const struct sendmail_settings *settings,
                 const struct sendmail_options *options, struct buf *faults)
{
    mail->owner = getuid();
    mail->envelope = json_pack("{s[]}", "to");
    json_set_text(mail->envelope, "name", options->full_name);
    json_set_text(mail->envelope, "notify", options->notify);
    json_set_text(mail->envelope, "ret", options->ret);
    json_set_text(mail->envelope, "envid", options->envid);
    if (options->sender != NULL && !set_sender(mail, span_of(options->sender), faults))
        return EX_USAGE;

    struct buf lists = { 0 };
    for (char **given = options->recipients; *given != NULL; given++)
        add_recipients(mail, span_of(*given), settings->aliases, faults);
    if (options->reads_recipients)
        header_list_recipients(buf_peek(&mail->letter.header), &lists);
    for (struct span rest = buf_peek(&lists); rest.len > 0;)
        add_recipients(mail, span_cut(&rest, '\0'), settings->aliases, faults);
    buf_free(&lists);
    if (buf_len(&mail->marks) > 0)
        return EX_OK;
    if (buf_len(faults) > 0)
        return EX_NOUSER;
    buf_append_text(faults, "the message has no recipients\n");
    return EX_DATAERR;
}

static bool is_absent_or(bool (*is_valid)(struct span), const json_t *envelope, const char *key)
{
    const json_t *value = json_object_get(envelope, key);
    return value == NULL || (json_is_string(value) && is_valid(json_span(value)));
}

static bool is_one_line(struct span text)
{
    return !span_has_control(text);
}

bool mail_is_sound(const struct mail *mail)
{
    const json_t *recipients = json_object_get(mail->envelope, "to");
    size_t count = json_array_size(recipients);
    for (size_t i = 0; i < count; i++)
        if (null_if_empty(mail_recipient(mail, i)) == NULL)
            return false;
    return count > 0 && count == buf_len(&mail->marks) &&
           is_absent_or(is_one_line, mail->envelope, "from") &&
           is_absent_or(is_one_line, mail->envelope, "name") &&
           is_absent_or(notify_is_valid, mail->envelope, "notify") &&
           is_absent_or(ret_is_valid, mail->envelope, "ret") &&
           is_absent_or(envid_is_valid, mail->envelope, "envid");
}

const char *mail_sender(const struct mail *mail)
{
    const char *given = json_get_text(mail->envelope, "from");
    if (given != NULL)
        return given;
    const struct passwd *account = getpwuid(mail->owner);
    return account != NULL ? account->pw_name : "nobody";
}

const char *mail_recipient(const struct mail *mail, size_t index)
{
    return json_string_value(json_array_get(json_object_get(mail->envelope, "to"), index));
}

void mail_free(struct mail *mail)
{
    json_decref(mail->envelope);
    buf_free(&mail->marks);
    letter_free(&mail->letter);
}
