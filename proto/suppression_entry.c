#include "proto/suppression_entry.h"

#include <glib.h>
#include <string.h>

#include "proto/pasted_address.h"

enum { QUOTED_LIMIT = 100, TIME_LIMIT = 40 };

/* Each reason's own name, and then what other products call it. */
static const char *const reasons[][7] = {
    [REASON_COMPLAINT] = { "complaint", "complained", "spam", "abuse", "spam complaint" },
    [REASON_DEAD] = { "dead", "bounce", "bounced", "hard bounce", "hardbounce", "invalid" },
    [REASON_MANUAL] = { "manual" },
    [REASON_UNSUBSCRIBE] = { "unsubscribe", "unsubscribed", "unsubscription", "opt-out" },
};

const char *suppression_reason_name(enum suppression_reason reason)
{
    return reasons[reason][0];
}

bool suppression_reason_read(struct span word, enum suppression_reason *reason)
{
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        for (const char *const *name = reasons[i]; *name != NULL; name++) {
            if (span_is(word, *name)) {
                *reason = (enum suppression_reason)i;
                return true;
            }
        }
    }
    return false;
}

static void spell_in_lower_case(struct span text, struct buf *out)
{
    if (!span_is_ascii(text) && span_is_utf8(text)) {
        char *lower = g_utf8_strdown(text.ptr, (gssize)text.len);
        buf_append_text(out, lower);
        g_free(lower);
        return;
    }
    buf_append_lower(out, text);
}

void suppression_spell_domain(struct span domain, struct buf *out)
{
    if (span_is_ascii(domain) || !address_store_domain(domain, out))
        spell_in_lower_case(domain, out);
}

void suppression_spell_address(struct span address, struct buf *out)
{
    const char *at = address.len > 0 ? memrchr(address.ptr, '@', address.len) : NULL;
    size_t local_len = at != NULL ? (size_t)(at + 1 - address.ptr) : address.len;
    spell_in_lower_case(span_head(address, local_len), out);
    suppression_spell_domain(span_skip(address, local_len), out);
}

/* "ann"@example.com is ann@example.com. */
static void drop_needless_quotes(char *address)
{
    char *end = address[0] == '"' ? strchr(address + 1, '"') : NULL;
    if (end == NULL || end[1] != '@')
        return;
    struct span inner = { address + 1, (size_t)(end - address - 1) };
    if (inner.len == 0 || inner.ptr[0] == '.' || span_has_any(inner, " \\()<>[]:;@,") ||
        strstr(address, "..") != NULL)
        return;
    memmove(end, end + 1, strlen(end));
    memmove(address, address + 1, strlen(address));
}

/* An accented letter may be typed as one character or as two. */
static bool copy_composed(char *to, size_t size, struct span text)
{
    if (span_is_ascii(text))
        return span_copy(to, size, text);
    char *composed = g_utf8_normalize(text.ptr, (gssize)text.len, G_NORMALIZE_NFC);
    bool whole = span_copy(to, size, composed != NULL ? span_of(composed) : text);
    g_free(composed);
    return whole;
}

bool suppression_set_address(struct suppression_entry *entry, struct span address)
{
    struct buf bare = { 0 }, spelt = { 0 };
    pasted_unwrap(address, &bare);
    suppression_spell_address(buf_peek(&bare), &spelt);
    struct span text = buf_peek(&spelt);
    entry->address[0] = '\0';
    bool good = text.len > 0 && span_is_utf8(text) && !span_has_control(text) &&
                copy_composed(entry->address, sizeof entry->address, text);
    drop_needless_quotes(entry->address);
    buf_free(&bare);
    buf_free(&spelt);
    return good;
}

void suppression_set_list(struct suppression_entry *entry, struct span list)
{
    const char *bracket = list.len > 0 ? memrchr(list.ptr, '<', list.len) : NULL;
    if (bracket != NULL) {
        struct span rest = span_skip(list, (size_t)(bracket + 1 - list.ptr));
        list = span_cut(&rest, '>');
    }
    struct buf lower = { 0 };
    spell_in_lower_case(span_trim(span_head(span_trim(list), LIST_NAME_LIMIT)), &lower);
    copy_composed(entry->list, sizeof entry->list, buf_peek(&lower));
    buf_free(&lower);
    utf8_scrub(entry->list);
    for (char *each = entry->list; *each != '\0'; each++)
        if (span_has_control((struct span){ each, 1 }))
            *each = ' ';
}

/* ISO 8601, in which the seconds or the whole time may be missing. UTC unless it says otherwise. */
static bool read_time(struct span text, int64_t *unix_ms)
{
    if (text.len == 0 || text.len > TIME_LIMIT)
        return text.len == 0;
    char *whole = xasprintf("%.*s%s", SPAN_ARG(text),
                            text.len == strlen("2027-01-31")         ? "T00:00:00"
                            : text.len == strlen("2027-01-31 09:30") ? ":00"
                                                                     : "");
    g_strdelimit(whole, "/", '-'); /* With the year first, slashes are as clear. */
    GTimeZone *utc = g_time_zone_new_utc();
    GDateTime *time = g_date_time_new_from_iso8601(whole, utc);
    if (time != NULL) {
        *unix_ms = g_date_time_to_unix(time) * 1000 + g_date_time_get_microsecond(time) / 1000;
        g_date_time_unref(time);
    }
    g_time_zone_unref(utc);
    free(whole);
    return *unix_ms > 0;
}

static struct span member(const json_t *given, const char *key)
{
    return span_trim(json_span(json_object_get(given, key)));
}

static bool refuse(const json_t *given, const char *key, const char *cause, struct buf *error)
{
    buf_printf(error, "the %s \"%.*s\" is not valid: %s", key,
               SPAN_ARG(span_head(member(given, key), QUOTED_LIMIT)), cause);
    return false;
}

bool suppression_entry_read(const json_t *given, struct suppression_entry *entry, struct buf *error)
{
    static const char *const keys[] = { "address", "list", "reason", "created", "expires" };
    static const char time_form[] = "write it as 2027-01-31 or 2027-01-31T09:30:00Z, or omit it";
    *entry = (struct suppression_entry){ .reason = REASON_MANUAL };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(given, keys[i]);
        if (value != NULL && !json_is_null(value) && !json_is_string(value))
            return refuse(given, keys[i], "it must be one text", error);
    }
    const char *fault = suppression_set_address(entry, member(given, "address"))
                            ? pasted_address_fault(span_of(entry->address))
                            : "it is empty, too long, or holds a control character";
    if (fault != NULL)
        return refuse(given, "address", fault, error);
    suppression_set_list(entry, member(given, "list"));
    if (entry->list[0] == '\0' && member(given, "list").len > 0)
        return refuse(given, "list", "it has no name", error);
    struct span reason = member(given, "reason");
    if (reason.len > 0 && !suppression_reason_read(reason, &entry->reason))
        return refuse(given, "reason", "use dead, complaint, unsubscribe or manual", error);
    if (!read_time(member(given, "created"), &entry->created_ms))
        return refuse(given, "created", time_form, error);
    return read_time(member(given, "expires"), &entry->expires_ms) ||
           refuse(given, "expires", time_form, error);
}

json_t *suppression_entry_view(const struct suppression_entry *entry)
{
    return json_pack(
        "{sososssoso}", "address", json_of_text(entry->address), "list",
        json_of_text(null_if_empty(entry->list)), "reason", suppression_reason_name(entry->reason),
        "created", entry->created_ms != 0 ? json_of_time(entry->created_ms) : json_null(),
        "expires", entry->expires_ms != 0 ? json_of_time(entry->expires_ms) : json_null());
}
