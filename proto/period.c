#include "proto/period.h"

#include <glib.h>
#include <string.h>

#include "base/buf.h"
#include "base/clock.h"

enum { TEXT_SIZE = 64 };

bool period_parse(struct span text, int64_t *first_ms, int64_t *last_ms)
{
    static const char midnight[] = "T00:00:00";
    static const size_t day_length = sizeof "2027-01-31" - 1;
    char typed[TEXT_SIZE];
    text = span_trim(text);
    if (!span_copy(typed, sizeof typed, text) || text.len < day_length || typed[4] != '-' ||
        typed[7] != '-')
        return false;
    for (char *each = typed; *each != '\0'; each++)
        *each = g_ascii_toupper(*each);

    /* GLib wants the seconds, and no blank before the zone. */
    const char *clock = typed + day_length;
    size_t given = *clock == 'T' || *clock == ' ' ? 1 + strspn(clock + 1, "0123456789:.") : 0;
    if (given == 0 ? *clock != '\0' : given < strlen("T14:05") || clock[3] != ':')
        return false;
    const char *zone = clock + given + (clock[given] == ' ' && !g_ascii_isdigit(clock[given + 1]));
    struct buf whole = { 0 };
    buf_append(&whole, (struct span){ typed, day_length + given });
    buf_append(&whole, span_skip(span_of(midnight), given));
    buf_append_text(&whole, *zone == '\0' || strcmp(zone, "UTC") == 0 ? "Z" : zone);
    GDateTime *time = g_date_time_new_from_iso8601(buf_text(&whole), NULL);
    buf_free(&whole);
    if (time == NULL)
        return false;
    *first_ms = g_date_time_to_unix(time) * SECOND_MS + g_date_time_get_microsecond(time) / 1000;
    g_date_time_unref(time);
    int64_t length_ms = given == 0                  ? DAY_MS
                        : given < strlen(midnight)  ? MINUTE_MS
                        : given == strlen(midnight) ? SECOND_MS
                                                    : 1;
    *last_ms = *first_ms + length_ms - 1;
    return true;
}
