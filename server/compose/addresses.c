/* server/compose/addresses.c - Nodemailer's forms of an address list. */
#include <string.h>

#include "proto/address.h"
#include "proto/header_decode.h"
#include "proto/header_encode.h"
#include "server/compose/composer.h"

enum { GROUP_LIMIT = 100 }; /* GMime recurses for each. */

struct reading {
    struct composer *composer;
    const char *what;
    json_t *bare;
    struct buf *field;
    bool needs_comma;
};

/* A Reply-To often comes from a contact form, and the message is wanted without it. Takes over the
 * cause. */
static void refuse_entry(struct reading *reading, char *cause)
{
    struct composer *composer = reading->composer;
    utf8_scrub(cause);
    if (strcmp(reading->what, "replyTo") != 0)
        composer_fail(composer, "%s", cause);
    else if (composer->warning == NULL)
        composer->warning = xasprintf("%s. The message is sent without it", cause);
    free(cause);
}

static void begin_entry(struct reading *reading, const char *name)
{
    if (reading->needs_comma)
        buf_append(reading->field, SPAN(", "));
    reading->needs_comma = true;
    char *line = line_from(reading->composer, name, reading->what);
    header_encode_name(span_of(line), reading->field);
    free(line);
}

static void add_mailbox(struct reading *reading, const char *name, const char *address)
{
    struct buf stored = { 0 };
    const struct address_fault *fault = address_store(span_trim(span_of(address)), false, &stored);
    if (fault != NULL) {
        refuse_entry(reading, xasprintf("Invalid address \"%.200s\" in %s: %s", address,
                                        reading->what, fault->cause));
    } else if (++reading->composer->addresses > COMPOSE_ADDRESS_LIMIT) {
        composer_fail(reading->composer, "More than %d addresses", COMPOSE_ADDRESS_LIMIT);
    } else {
        json_array_append_new(reading->bare, json_of_span(buf_peek(&stored)));
        begin_entry(reading, name);
        bool named = span_trim(span_of(name)).len > 0;
        buf_printf(reading->field, named ? " <%s>" : "%s", buf_text(&stored));
    }
    buf_free(&stored);
}

static void add_list(struct reading *reading, InternetAddressList *list, bool in_group)
{
    for (int i = 0; i < internet_address_list_length(list); i++) {
        InternetAddress *entry = internet_address_list_get_address(list, i);
        const char *name = internet_address_get_name(entry);
        if (INTERNET_ADDRESS_IS_MAILBOX(entry)) {
            add_mailbox(reading, name,
                        internet_address_mailbox_get_addr(INTERNET_ADDRESS_MAILBOX(entry)));
            continue;
        }
        bool shown = !in_group && span_trim(span_of(name)).len > 0;
        if (shown) {
            begin_entry(reading, name);
            buf_append_byte(reading->field, ':');
            reading->needs_comma = false;
        }
        add_list(reading, internet_address_group_get_members(INTERNET_ADDRESS_GROUP(entry)), true);
        if (shown) {
            buf_append_byte(reading->field, ';');
            reading->needs_comma = true;
        }
    }
}

/* GMime skips what it cannot read, and a recipient must not vanish in silence. */
static void on_warning(gint64 offset, GMimeParserWarning code, const gchar *item, gpointer skipped)
{
    if (code == GMIME_WARN_INVALID_ADDRESS_LIST)
        *(bool *)skipped = true;
}

/* Ends the first address or group of *rest with a NUL, and moves *rest past it. People write
 * "Doe, Jo <jo@example.com>", and "a@example.com; b@example.com" where no group is open. A colon
 * opens one only before `last_semicolon`, as "Shop: Orders <shop@example.com>" is a name. */
static char *cut_entry(char **rest, const char *last_semicolon)
{
    char *entry = *rest, *at = entry;
    int comments = 0;
    bool quoted = false, in_brackets = false, in_group = false, complete = false;
    for (; *at != '\0'; at++) {
        if ((quoted || comments > 0) && *at == '\\' && at[1] != '\0') {
            at++;
        } else if (*at == '"' && comments == 0) {
            quoted = !quoted;
        } else if (!quoted && (*at == '(' || comments > 0)) {
            comments += (*at == '(') - (*at == ')');
        } else if (!quoted) {
            in_brackets = strchr("<[", *at) != NULL || (in_brackets && strchr(">]", *at) == NULL);
            complete |= *at == '@';
            if (*at == ';' && !in_group)
                *at = ',';
            in_group =
                (in_group && *at != ';') || (*at == ':' && !in_brackets && at < last_semicolon);
            if (*at == ',' && complete && !in_group && !in_brackets)
                break;
        }
    }
    *rest = at + strspn(at, ",; ");
    *at = '\0';
    return entry;
}

static bool has_too_many_groups(const char *entry)
{
    int groups = 0;
    for (; *entry != '\0'; entry++)
        groups += *entry == ':';
    return groups > GROUP_LIMIT;
}

static void add_entry(struct reading *reading, const char *entry)
{
    bool skipped = false;
    GMimeParserOptions *options = g_mime_parser_options_new();
#ifdef GMIME_CALLBACK_TAKES_DESTRUCTOR
    g_mime_parser_options_set_warning_callback(options, on_warning, &skipped, NULL);
#else
    g_mime_parser_options_set_warning_callback(options, on_warning, &skipped);
#endif
    InternetAddressList *list =
        has_too_many_groups(entry) ? NULL : internet_address_list_parse(options, entry);
    if ((list == NULL || skipped) && entry[strspn(entry, ", ")] != '\0')
        refuse_entry(reading,
                     xasprintf("Invalid address list \"%.200s\" in %s", entry, reading->what));
    else if (list != NULL)
        add_list(reading, list, false);
    g_clear_object(&list);
    g_mime_parser_options_free(options);
}

/* Whether a display name breaks RFC 5322's rules, so that GMime would refuse or misread it. */
static bool lacks_quotes(struct span name)
{
    int comments = 0;
    bool quoted = false;
    for (size_t i = 0; i < name.len; i++) {
        char byte = name.ptr[i];
        if ((quoted || comments > 0) && byte == '\\')
            i++;
        else if (byte == '"' && comments == 0)
            quoted = !quoted;
        else if (!quoted && (byte == '(' || comments > 0))
            comments += (byte == '(') - (byte == ')');
        else if (!quoted && strchr("[]<>@:\\)", byte) != NULL)
            return true;
    }
    return quoted || comments > 0;
}

/* Whether a display name holds an address that may be meant as an entry of its own. A message has
 * one author, whose name may be "jo@example.net via Shop". */
static bool hides_an_entry(const struct reading *reading, struct span name, const char *address)
{
    if (strcmp(reading->what, "from") == 0 && memchr(name.ptr, '>', name.len) == NULL)
        return false;
    for (size_t i = 1; i + 1 < name.len; i++)
        if (name.ptr[i] == '@' && name.ptr[i - 1] != ' ' &&
            memchr(name.ptr + i, '.', name.len - i) != NULL)
            return !span_is(name, address);
    return false;
}

/* Takes an entry such as "[Shop] Orders <shop@example.com>". False if it is of another kind. */
static bool add_loosely_named(struct reading *reading, struct span entry)
{
    const char *bracket = entry.len > 0 ? memrchr(entry.ptr, '<', entry.len) : NULL;
    if (bracket == NULL || entry.ptr[entry.len - 1] != '>')
        return false;
    size_t name_len = (size_t)(bracket - entry.ptr);
    struct span name = span_trim(span_head(entry, name_len));
    if (!lacks_quotes(name))
        return false;
    char *address = span_dup((struct span){ bracket + 1, entry.len - name_len - 2 });
    struct buf decoded = { 0 };
    header_decode(name, &decoded);
    if (hides_an_entry(reading, name, address))
        refuse_entry(reading, xasprintf("Invalid address list \"%.*s\" in %s: put a comma between "
                                        "addresses, or quotes around a name",
                                        SPAN_ARG(span_head(entry, 200)), reading->what));
    else
        add_mailbox(reading, buf_text(&decoded), address);
    buf_free(&decoded);
    free(address);
    return true;
}

static void add_text(struct reading *reading, const json_t *value)
{
    char *line = line_of(reading->composer, value, reading->what);
    const char *semicolon = strrchr(line, ';');
    for (char *rest = line; *rest != '\0';) {
        const char *entry = cut_entry(&rest, semicolon != NULL ? semicolon : line);
        if (composer_may_parse(reading->composer, span_of(entry), reading->what) &&
            !add_loosely_named(reading, span_trim(span_of(entry))))
            add_entry(reading, entry);
    }
    free(line);
}

static void add_value(struct reading *reading, const json_t *value)
{
    if (!is_given(value) || buf_len(&reading->composer->error) > 0)
        return;
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            add_value(reading, json_array_get(value, i));
    } else if (!json_is_object(value)) {
        add_text(reading, value);
    } else if (json_get_text(value, "address") != NULL) {
        add_mailbox(reading, text_of(reading->composer, value, "name"),
                    json_get_text(value, "address"));
    } else {
        refuse_entry(reading, xasprintf("An entry of %s has no address", reading->what));
    }
}

void read_addresses(struct composer *composer, const json_t *value, const char *what, json_t *bare,
                    struct buf *field)
{
    struct buf unwanted = { 0 };
    add_value(&(struct reading){ composer, what, bare, field != NULL ? field : &unwanted, false },
              value);
    buf_free(&unwanted);
}
