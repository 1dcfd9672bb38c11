#include "proto/date.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"

/* Day, month and year are 0 until they are read. */
struct date {
    int year, month, day;
    int hour, minute, second;
    int zone_minutes;
    bool has_time, is_foreign;
};

static bool skip_byte(struct span *text, char byte)
{
    if (text->len == 0 || text->ptr[0] != byte)
        return false;
    *text = span_skip(*text, 1);
    return true;
}

static struct span take_while(struct span *text, int (*belongs)(int))
{
    size_t len = 0;
    while (len < text->len && belongs((unsigned char)text->ptr[len]))
        len++;
    struct span taken = span_head(*text, len);
    *text = span_skip(*text, len);
    return taken;
}

/* Too large for any part of a date, if it has no digits or more than four. */
static int value_of(struct span digits)
{
    uint64_t value;
    return digits.len <= 4 && span_to_u64(digits, &value) ? (int)value : 10000;
}

static int take_number(struct span *text)
{
    return value_of(take_while(text, isdigit));
}

/* From 1 to 12, or 0. A name may be cut short, to three letters or more. */
static int month_named(struct span word)
{
    static const char *const months[] = { "January",   "February", "March",    "April",
                                          "May",       "June",     "July",     "August",
                                          "September", "October",  "November", "December" };
    for (size_t i = 0; i < COUNT_OF(months) && word.len >= 3; i++)
        if (word.len <= strlen(months[i]) && strncasecmp(months[i], word.ptr, word.len) == 0)
            return (int)i + 1;
    return 0;
}

static bool is_among(struct span word, const char *list)
{
    for (struct span rest = span_of(list); rest.len > 0;) {
        struct span entry = span_cut(&rest, ' ');
        if (entry.len == word.len && strncasecmp(entry.ptr, word.ptr, word.len) == 0)
            return true;
    }
    return false;
}

static void read_word(struct date *date, struct span word)
{
    static const struct {
        const char *name;
        int hours;
    } zones[] = { { "EDT", -4 }, { "EST", -5 }, { "CDT", -5 }, { "CST", -6 },
                  { "MDT", -6 }, { "MST", -7 }, { "PDT", -7 }, { "PST", -8 } };
    /* "mar" is also Tuesday, so a later month replaces it, and an unknown one spoils the date. */
    if (month_named(word) != 0 && date->year == 0)
        date->month = month_named(word);
    else if (date->day != 0 && date->year == 0 && !date->has_time)
        date->is_foreign |= !is_among(word, "st nd rd th of");
    else if (date->has_time && date->hour <= 12 && is_among(word, "AM PM"))
        date->hour = date->hour % 12 + (span_is(word, "PM") ? 12 : 0);
    for (size_t i = 0; i < COUNT_OF(zones); i++)
        if (span_is(word, zones[i].name))
            date->zone_minutes = zones[i].hours * 60;
}

static void read_zone(struct date *date, struct span *text, int sign)
{
    struct span digits = take_while(text, isdigit);
    int hhmm = digits.len > 2 ? value_of(digits) : value_of(digits) * 100;
    if (skip_byte(text, ':'))
        hhmm += take_number(text);
    if (digits.len > 0)
        date->zone_minutes = sign * (hhmm / 100 * 60 + hhmm % 100);
}

static void read_time(struct date *date, struct span *text, int hour)
{
    date->has_time = true;
    date->hour = hour;
    date->minute = take_number(text);
    if (skip_byte(text, ':'))
        date->second = take_number(text);
    if (skip_byte(text, '.'))
        take_while(text, isdigit);
}

static void read_number(struct date *date, struct span *text)
{
    struct span digits = take_while(text, isdigit);
    int value = value_of(digits);
    if (skip_byte(text, ':')) {
        read_time(date, text, value);
    } else if (digits.len == 4 && date->month == 0 && skip_byte(text, '-')) {
        date->year = value;
        date->month = take_number(text);
        date->day = skip_byte(text, '-') ? take_number(text) : 0;
    } else if (digits.len <= 2 && date->day == 0) {
        date->day = value;
    } else if (date->year == 0) {
        int century = digits.len <= 2 && value < 50 ? 2000 : 1900;
        date->year = digits.len < 4 ? century + value : value;
    }
}

bool date_parse(struct span text, int64_t *unix_ms)
{
    struct date date = { 0 };
    while (text.len > 0) {
        unsigned char c = (unsigned char)text.ptr[0];
        if (isdigit(c))
            read_number(&date, &text);
        else if (isalpha(c))
            read_word(&date, take_while(&text, isalpha));
        else if (c == '(')
            span_cut(&text, ')');
        else if (skip_byte(&text, (char)c) && date.has_time && (c == '+' || c == '-'))
            read_zone(&date, &text, c == '+' ? 1 : -1);
    }
    if (date.is_foreign || date.year < 1900 || date.year > 9999 || date.month < 1 ||
        date.month > 12 || date.day < 1 || date.day > 31 || date.hour > 24 || date.minute > 59 ||
        date.second > 60 || abs(date.zone_minutes) >= 100 * 60)
        return false;
    struct tm parts = {
        .tm_year = date.year - 1900,
        .tm_mon = date.month - 1,
        .tm_mday = date.day,
        .tm_hour = date.hour,
        .tm_min = date.minute - date.zone_minutes,
        .tm_sec = date.second,
    };
    *unix_ms = (int64_t)timegm(&parts) * 1000;
    return true;
}

/* Skips white space, and takes a run of that class whose length is within the bounds. */
static bool take_run(struct span *text, int (*belongs)(int), size_t least, size_t most)
{
    take_while(text, isspace);
    size_t len = take_while(text, belongs).len;
    return len >= least && len <= most;
}

static bool take_zone(struct span *text)
{
    take_while(text, isspace);
    if (skip_byte(text, '+') || skip_byte(text, '-'))
        return take_while(text, isdigit).len == 4;
    struct span name = take_while(text, isalpha);
    return name.len >= 1 && name.len <= 5 && !is_among(name, "AM PM");
}

bool date_is_well_formed(struct span text)
{
    struct span weekday = take_while(&text, isalpha);
    if (weekday.len > 0 &&
        !(is_among(weekday, "Mon Tue Wed Thu Fri Sat Sun") && skip_byte(&text, ',')))
        return false;
    if (!take_run(&text, isdigit, 1, 2) || !take_run(&text, isalpha, 3, 3) ||
        !take_run(&text, isdigit, 2, 4) || !take_run(&text, isdigit, 2, 2) ||
        !skip_byte(&text, ':') || !take_run(&text, isdigit, 2, 2) ||
        (skip_byte(&text, ':') && !take_run(&text, isdigit, 2, 2)) || !take_zone(&text))
        return false;
    text = span_trim(text);
    return text.len == 0 || (text.ptr[0] == '(' && text.ptr[text.len - 1] == ')');
}
