#include "server/ctl/words.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"

int64_t time_in(const json_t *object, const char *key)
{
    struct tm parts = { 0 };
    const char *fraction = strptime(text_in(object, key), "%Y-%m-%dT%H:%M:%S.", &parts);
    uint64_t ms;
    if (fraction == NULL || !span_to_u64(span_head(span_of(fraction), 3), &ms))
        return 0;
    return timegm(&parts) * SECOND_MS + (int64_t)ms;
}

struct words time_words(int64_t unix_ms)
{
    struct words words = { "" };
    struct tm parts;
    if (unix_ms != 0 && gmtime_r(&(time_t){ unix_ms / SECOND_MS }, &parts) != NULL)
        strftime(words.text, sizeof words.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return words;
}

struct words duration_words(int64_t ms)
{
    static const struct unit {
        int64_t ms;
        char letter;
    } units[] = { { DAY_MS, 'd' }, { HOUR_MS, 'h' }, { MINUTE_MS, 'm' }, { SECOND_MS, 's' } };
    struct words words = { "0s" };
    for (const struct unit *unit = units; unit < units + COUNT_OF(units); unit++) {
        if (ms < unit->ms)
            continue;
        int used =
            snprintf(words.text, sizeof words.text, "%" PRId64 "%c", ms / unit->ms, unit->letter);
        if (unit->ms > SECOND_MS && ms % unit->ms >= unit[1].ms)
            snprintf(words.text + used, sizeof words.text - (size_t)used, "%" PRId64 "%c",
                     ms % unit->ms / unit[1].ms, unit[1].letter);
        break;
    }
    return words;
}

struct words age_words(const json_t *object, const char *key, int64_t now_ms)
{
    int64_t then_ms = time_in(object, key);
    return then_ms != 0 ? duration_words(now_ms - then_ms) : (struct words){ "" };
}

struct words count_words(int64_t count, const char *noun)
{
    struct words words;
    snprintf(words.text, sizeof words.text, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
    return words;
}

const char *sender_in(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text == NULL ? "" : *text != '\0' ? text : "<>";
}

const char *first_text_in(const json_t *object, const char *const *keys)
{
    for (; *keys != NULL; keys++)
        if (*text_in(object, *keys) != '\0')
            return text_in(object, *keys);
    return "";
}

const char *remark_of(const json_t *event)
{
    return first_text_in(event,
                         (const char *[]){ "response", "cause", "reason", "subject", "toZone",
                                           "notice", "provider", "address", NULL });
}

json_t *sort_json(json_t *list, int (*compare)(const void *left, const void *right))
{
    size_t count = json_array_size(list);
    void **items = xcalloc(count + 1, sizeof *items);
    for (size_t i = 0; i < count; i++)
        items[i] = json_incref(json_array_get(list, i));
    qsort(items, count, sizeof *items, compare);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(list, i, items[i]);
    free(items);
    return list;
}

bool lists(const char *list, char separator, struct span word)
{
    for (struct span rest = span_of(list); rest.len > 0;)
        if (span_equal(span_cut(&rest, separator), word))
            return true;
    return false;
}
