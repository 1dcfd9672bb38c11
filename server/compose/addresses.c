/* server/compose/addresses.c - Nodemailer's forms of an address list. */
#include <string.h>

#include "proto/address.h"
#include "server/compose/composer.h"

enum { GROUP_LIMIT = 100 }; /* GMime recurses for each. */

struct reading {
    struct composer *composer;
    const char *what;
    json_t *bare;
    struct buf *field;
    bool needs_comma;
};

static void begin_entry(struct reading *reading, const char *name)
{
    if (reading->needs_comma)
        buf_append(reading->field, SPAN(", "));
    reading->needs_comma = true;
    char *line = line_from(reading->composer, name, reading->what);
    if (line[0] != '\0') {
        char *phrase = g_mime_utils_header_encode_phrase(NULL, line, "utf-8");
        buf_append_text(reading->field, phrase);
        g_free(phrase);
    }
    free(line);
}

static void add_mailbox(struct reading *reading, const char *name, const char *address)
{
    struct buf stored = { 0 };
    const struct address_fault *fault = address_store(span_trim(span_of(address)), false, &stored);
    if (fault != NULL) {
        composer_fail(reading->composer, "Invalid address \"%.200s\" in %s: %s", address,
                      reading->what, fault->cause);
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
 * "Doe, Jo <jo@example.com>", and "a@example.com; b@example.com" where no group is open. */
static char *cut_entry(char **rest)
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
            in_group = (in_group && *at != ';') || (*at == ':' && !in_brackets);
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
    g_mime_parser_options_set_warning_callback(options, on_warning, &skipped);
    InternetAddressList *list =
        has_too_many_groups(entry) ? NULL : internet_address_list_parse(options, entry);
    if ((list == NULL || skipped) && entry[strspn(entry, ", ")] != '\0')
        composer_fail(reading->composer, "Invalid address list \"%.200s\" in %s", entry,
                      reading->what);
    if (list != NULL) {
        add_list(reading, list, false);
        g_object_unref(list);
    }
    g_mime_parser_options_free(options);
}

static void add_text(struct reading *reading, const json_t *value)
{
    char *line = line_of(reading->composer, value, reading->what);
    for (char *rest = line; *rest != '\0';) {
        const char *entry = cut_entry(&rest);
        if (composer_may_parse(reading->composer, span_of(entry), reading->what))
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
        composer_fail(reading->composer, "An entry of %s has no address", reading->what);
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
