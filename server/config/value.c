/* server/config/value.c - reads and checks one value against its row. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "server/config/formats.h"
#include "server/config/stages.h"

enum { LONGEST_QUOTED = 80, LONGEST_LINE = 8192 };

/* Exact in a double, and safe to add to a time. */
static const int64_t largest_number = INT64_C(1) << 50;

/* The spelling of text among choices, or an empty span. */
static struct span find_choice(const char *choices, const char *text)
{
    for (struct span rest = span_of(choices); rest.len > 0;) {
        struct span choice = span_cut(&rest, '|');
        if (span_is(choice, text))
            return choice;
    }
    return (struct span){ 0 };
}

static bool boolean_from_text(struct toml *node)
{
    bool yes = find_choice("true|yes|on|1", node->text.ptr).len > 0;
    bool no = find_choice("false|no|off|0|null|undefined", node->text.ptr).len > 0;
    if (!yes && !no && node->text.len > 0)
        return false;
    toml_reset(node, TOML_BOOLEAN);
    node->boolean = yes;
    return true;
}

static void set_number(struct toml *node, double number)
{
    bool whole = fabs(number) <= (double)largest_number && (double)(int64_t)number == number;
    toml_reset(node, whole ? TOML_INTEGER : TOML_FLOAT);
    if (whole)
        node->integer = (int64_t)number;
    else
        node->real = number;
}

static void number_from_text(struct toml *node)
{
    const char *text = node->text.ptr;
    char *end = NULL;
    double number = strtod(text, &end);
    if (end != text && *end == '\0' && text[strspn(text, "0123456789.-")] == '\0')
        set_number(node, number);
}

static void list_from_text(struct toml *node)
{
    char *text = span_dup(node->text);
    toml_reset(node, TOML_ARRAY);
    for (struct span rest = span_of(text); rest.len > 0;)
        toml_append(node, toml_new_string(span_trim(span_cut(&rest, ',')), node->place));
    free(text);
}

void value_from_text(const struct setting *row, struct toml *node)
{
    switch (row->type) {
    case TYPE_BOOL:
    case TYPE_TRISTATE:
    case TYPE_TABLE:
        boolean_from_text(node);
        break;
    case TYPE_INT:
    case TYPE_SIZE:
    case TYPE_MILLIS:
    case TYPE_SECONDS:
    case TYPE_RATIO:
        number_from_text(node);
        break;
    case TYPE_SWITCH:
        if (!boolean_from_text(node))
            list_from_text(node);
        break;
    case TYPE_WAITS:
        list_from_text(node);
        for (struct toml *item = toml_first(node); item != NULL; item = toml_next(item))
            number_from_text(item);
        break;
    case TYPE_LIST:
    case TYPE_PEM_LIST:
    case TYPE_POOL:
        list_from_text(node);
        break;
    default:
        break;
    }
}

bool value_is_one_line(struct span text)
{
    return !span_has_control(text) && span_is_utf8(text);
}

static bool may_quote(const struct setting *row, const struct toml *node)
{
    return !row->secret && value_is_one_line(node->text) && node->text.len <= LONGEST_QUOTED &&
           strpbrk(node->text.ptr, "@?") == NULL;
}

static void refuse(const struct setting *row, const struct toml *node, const char *expected,
                   struct report *report)
{
    static const char *const kinds[] = {
        [TOML_TABLE] = "a table",     [TOML_ARRAY] = "an array",
        [TOML_INTEGER] = "a number",  [TOML_FLOAT] = "a number",
        [TOML_DATETIME] = "a date",   [TOML_LOCAL_DATETIME] = "a date",
        [TOML_LOCAL_DATE] = "a date", [TOML_LOCAL_TIME] = "a time of day",
    };
    if (node->type == TOML_STRING && may_quote(row, node))
        report_error(report, node, "expected %s, found the text \"%s\"", expected, node->text.ptr);
    else if (node->type == TOML_STRING)
        report_error(report, node, "expected %s", expected);
    else if (node->type == TOML_BOOLEAN)
        report_error(report, node, "expected %s, found %s", expected,
                     node->boolean ? "true" : "false or null");
    else if (node->type == TOML_INTEGER && !row->secret)
        report_error(report, node, "expected %s, found %" PRId64, expected, node->integer);
    else if (node->type == TOML_FLOAT && !row->secret)
        report_error(report, node, "expected %s, found %.15g", expected, node->real);
    else
        report_error(report, node, "expected %s, found %s", expected, kinds[node->type]);
}

static bool is_false(const struct toml *node)
{
    return node->type == TOML_BOOLEAN && !node->boolean;
}

static double plain_number(const struct toml *node)
{
    return node->type == TOML_FLOAT ? node->real : (double)node->integer;
}

static double plain_unit(const struct setting *row)
{
    return row->type == TYPE_SECONDS ? (double)SECOND_MS : 1;
}

static int64_t nearest_integer(double number)
{
    return (int64_t)(number < 0 ? number - 0.5 : number + 0.5);
}

int64_t value_number(const struct setting *row, const struct toml *node)
{
    return nearest_integer(plain_number(node) * plain_unit(row));
}

/* In the field's unit. */
static bool read_number(const struct setting *row, const struct toml *node, double *number)
{
    if (node->type == TOML_STRING && row->type == TYPE_SIZE)
        return size_parse(node->text.ptr, number);
    if (node->type == TOML_STRING)
        return row->type != TYPE_INT && duration_parse(node->text.ptr, number);
    *number = plain_number(node) * plain_unit(row);
    return node->type == TOML_INTEGER || node->type == TOML_FLOAT || is_false(node);
}

static void refuse_number(const struct setting *row, const struct toml *node, struct report *report)
{
    struct buf expected = { 0 };
    const char *unit = "";
    if (row->type == TYPE_INT) {
        buf_append_text(&expected, "a whole number");
    } else if (row->type == TYPE_SIZE) {
        buf_append_text(&expected, "a number of bytes or a size such as \"30MB\"");
        unit = " bytes";
    } else {
        buf_printf(&expected, "a number of %s or a duration such as \"5m\"",
                   row->type == TYPE_SECONDS ? "seconds" : "milliseconds");
        unit = " ms";
    }
    if (row->most > 0)
        buf_printf(&expected, ", from %" PRId64 " to %" PRId64 "%s", row->least, row->most, unit);
    else if (row->least > 0)
        buf_printf(&expected, ", at least %" PRId64 "%s", row->least, unit);
    refuse(row, node, buf_text(&expected), report);
    buf_free(&expected);
}

static void check_number(const struct setting *row, struct toml *node, struct report *report)
{
    double number = 0;
    bool valid = read_number(row, node, &number);
    if (valid && number == 0 && row->zero_is_default) {
        toml_reset(node, TOML_STRING);
        toml_set_text(node, span_of(row->fallback));
        number_from_text(node);
        valid = read_number(row, node, &number);
    }
    double most = (double)(row->most > 0 ? row->most : largest_number);
    /* Less than one must not pass as the 0 that means "no limit". */
    valid = valid && number >= (double)row->least && number <= most && (number <= 0 || number >= 1);
    bool may_round = row->type == TYPE_SECONDS || node->type == TOML_STRING;
    if (valid && (may_round || (double)(int64_t)number == number))
        set_number(node, (double)nearest_integer(number) / plain_unit(row));
    else
        refuse_number(row, node, report);
}

static void check_choice(const struct setting *row, struct toml *node, struct report *report)
{
    struct span choice = find_choice(row->choices, node->text.ptr);
    if (choice.len > 0) {
        toml_set_text(node, choice);
        return;
    }
    char *expected = xasprintf("one of %s", row->choices);
    refuse(row, node, expected, report);
    free(expected);
}

/* Returns NULL, or what was expected. */
static const char *text_problem(const struct setting *row, const struct toml *node)
{
    if (node->type != TOML_STRING)
        return "text in quotes";
    if (node->text.len == 0)
        return row->least > 0 || node->parent->type == TOML_ARRAY ? "text that is not empty" : NULL;
    if (strlen(node->text.ptr) != node->text.len || !span_is_utf8(node->text))
        return "UTF-8 text without NUL";
    if (row->type == TYPE_PEM || row->type == TYPE_PEM_LIST) {
        bool flattened = strstr(node->text.ptr, "-----BEGIN") && !strchr(node->text.ptr, '\n');
        return flattened ? "a path, or PEM text with its line breaks" : NULL;
    }
    if (!value_is_one_line(node->text) || node->text.len > LONGEST_LINE)
        return "one line of text, without control characters";
    return row->check != NULL && row->type != TYPE_PAIRS ? row->check(node->text.ptr) : NULL;
}

static void check_text(const struct setting *row, struct toml *node, struct report *report)
{
    const char *expected = text_problem(row, node);
    if (expected != NULL)
        refuse(row, node, expected, report);
    else if (row->choices != NULL && node->text.len > 0)
        check_choice(row, node, report);
}

/* One value stands for a list of one, and false or "" for an empty one. */
static void make_list(struct toml *node)
{
    if (node->type != TOML_STRING && !is_false(node))
        return;
    struct toml *item = node->text.len > 0 ? toml_new_string(node->text, node->place) : NULL;
    toml_reset(node, TOML_ARRAY);
    if (item != NULL)
        toml_append(node, item);
}

static void check_list(const struct setting *row, struct toml *node, struct report *report)
{
    make_list(node);
    if (node->type != TOML_ARRAY) {
        refuse(row, node, row->type == TYPE_SWITCH ? "true, false or an array" : "an array",
               report);
        return;
    }
    for (struct toml *item = toml_first(node); item != NULL; item = toml_next(item)) {
        if (row->type == TYPE_WAITS)
            check_number(row, item, report);
        else
            check_text(row, item, report);
    }
}

static void check_pairs(const struct setting *row, struct toml *node, struct report *report)
{
    if (is_false(node))
        return;
    if (node->type != TOML_TABLE) {
        refuse(row, node, "a table", report);
        return;
    }
    for (struct toml *pair = toml_first(node); pair != NULL; pair = toml_next(pair)) {
        const char *expected = row->check(pair->key.ptr);
        if (expected != NULL)
            report_error(report, pair, "expected the key to be %s", expected);
        else
            check_text(row, pair, report);
    }
}

static void check_pool_entry(const struct setting *row, struct toml *entry, struct report *report)
{
    if (entry->type != TOML_TABLE) {
        check_text(row, entry, report);
        return;
    }
    if (!node_is_on(node_at(entry, "address")))
        report_error(report, entry, "an entry has no address");
    for (struct toml *value = toml_first(entry), *next; value != NULL; value = next) {
        next = toml_next(value);
        char *path = xasprintf("pools.*.%s", value->key.ptr);
        const struct setting *value_row = setting_named(path);
        free(path);
        if (value->type == TOML_LOCAL_DATE)
            value->type = TOML_STRING;
        if (value_row != NULL) {
            value_check(value_row, value, report);
        } else {
            report_warning(report, value,
                           "unknown key; an entry has address, name, ratio and warmup keys");
            toml_free(value);
        }
    }
}

static void check_pool(const struct setting *row, struct toml *node, struct report *report)
{
    make_list(node);
    if (node->type != TOML_ARRAY) {
        check_pool_entry(row, node, report);
        return;
    }
    for (struct toml *entry = toml_first(node); entry != NULL; entry = toml_next(entry))
        check_pool_entry(row, entry, report);
}

static bool is_ratio(const struct toml *node)
{
    bool is_number = node->type == TOML_INTEGER || node->type == TOML_FLOAT;
    return is_number && plain_number(node) >= 0 && plain_number(node) <= 1;
}

void value_check(const struct setting *row, struct toml *node, struct report *report)
{
    switch (row->type) {
    case TYPE_BOOL:
    case TYPE_TRISTATE:
        if (node->type != TOML_BOOLEAN)
            refuse(row, node, "true or false", report);
        break;
    case TYPE_INT:
    case TYPE_SIZE:
    case TYPE_MILLIS:
    case TYPE_SECONDS:
        check_number(row, node, report);
        break;
    case TYPE_TEXT:
    case TYPE_PEM:
    case TYPE_RATE:
    case TYPE_LOG_LEVEL:
        if (!is_false(node) || row->least > 0)
            check_text(row, node, report);
        break;
    case TYPE_SWITCH:
    case TYPE_WAITS:
    case TYPE_LIST:
    case TYPE_PEM_LIST:
        if (row->type != TYPE_SWITCH || node->type != TOML_BOOLEAN)
            check_list(row, node, report);
        break;
    case TYPE_PAIRS:
        check_pairs(row, node, report);
        break;
    case TYPE_RATIO:
        if (!is_ratio(node))
            refuse(row, node, "a number from 0 to 1", report);
        break;
    case TYPE_POOL:
        check_pool(row, node, report);
        break;
    case TYPE_TABLE:
        if (!is_false(node))
            refuse(row, node, "a table or false", report);
        break;
    case TYPE_ANY:
        break;
    }
}
