#include "server/queue/admin/view.h"

#include <ctype.h>
#include <string.h>

#include "base/hex.h"
#include "base/index.h"
#include "proto/tags.h"
#include "proto/url.h"
#include "server/queue/mail/delivery.h"
#include "storage/bson_json.h"

#define HIDDEN "[hidden]"

const char *row_state_name(enum row_state state)
{
    return state == ROW_HELD ? "held" : state == ROW_DEFERRED ? "deferred" : "queued";
}

int64_t row_due_unheld_ms(const struct store_row *row)
{
    return row->due_ms >= STORE_HOLD_MS ? row->due_ms - STORE_HOLD_MS : row->due_ms;
}

bool row_is_scheduled(const struct store_row *row)
{
    return row->defer_count == 0 && strcmp(row->response, RESPONSE_SCHEDULED) == 0;
}

/* Where an SMTP reply begins in the text: at its start, or after a colon. NULL if none does. What
 * follows "HTTP" is a web server's answer, which may repeat a secret of the URL that it was sent.
 */
static const char *smtp_reply_in(const char *text)
{
    for (const char *at = text; *at != '\0' && strncmp(at, "HTTP", strlen("HTTP")) != 0; at++) {
        bool begins = at == text || (at - text >= 2 && at[-2] == ':' && at[-1] == ' ');
        if (begins && strspn(at, "0123456789") == 3 && (at[3] == ' ' || at[3] == '-'))
            return at;
    }
    return NULL;
}

/* A URL in an SMTP reply is the provider's own, and its query or fragment leads to the help. */
json_t *view_text(const char *text)
{
    struct buf shown = { 0 };
    const char *reply = strstr(text, "://") != NULL ? smtp_reply_in(text) : NULL;
    for (const char *url; (url = strstr(text, "://")) != NULL;) {
        size_t len = strcspn(url, " \t\r\n\"<>");
        buf_append(&shown, (struct span){ text, (size_t)(url - text) });
        const char *host = url + strlen("://");
        if (reply != NULL && url > reply && host[strcspn(host, "@/?# \t\r\n")] != '@')
            buf_append(&shown, (struct span){ url, len });
        else if (url_append_public((struct span){ url, len }, &shown))
            buf_append_text(&shown, "?" HIDDEN);
        text = url + len;
    }
    buf_append_text(&shown, text);
    json_t *string = json_of_span(buf_peek(&shown));
    buf_free(&shown);
    return string;
}

/* Plugins may store any field, so a secret can be known only by its name. */
static bool names_a_secret(const char *key)
{
    static const char *const whole[] = { "keys", "pass", "auth", "mxAuth", "authorization" };
    static const char *const parts[] = { "privatekey", "private_key", "passw",  "passphrase",
                                         "secret",     "token",       "apikey", "api_key" };
    for (size_t i = 0; i < COUNT_OF(whole); i++)
        if (span_is(span_of(key), whole[i]))
            return true;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strcasestr(key, parts[i]) != NULL)
            return true;
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than JSON_DEPTH_LIMIT. */
static json_t *without_secrets(json_t *value)
{
    const char *key;
    size_t i;
    json_t *member, *copy;
    if (json_is_string(value))
        return view_text(json_string_value(value));
    if (json_is_array(value)) {
        copy = json_array();
        json_array_foreach (value, i, member)
            json_array_append_new(copy, without_secrets(member));
        return copy;
    }
    if (!json_is_object(value))
        return json_incref(value);
    copy = json_object();
    json_object_foreach (value, key, member)
        if (!names_a_secret(key))
            json_object_set_new(copy, key, without_secrets(member));
    return copy;
}

/* Secrets are hidden everywhere but in the header, which is the message's own text. */
json_t *view_document(struct span bson)
{
    json_t *stored = bson_to_json_object(bson);
    json_t *shown = without_secrets(stored);
    if (json_object_get(stored, "headers") != NULL)
        json_object_set(shown, "headers", json_object_get(stored, "headers"));
    json_decref(stored);
    return shown;
}

/* Logins are hidden here too, because another program may have stored the trace with them. */
json_t *view_trace(struct span trace)
{
    json_t *entries = view_document(trace), *list = json_array(), *entry;
    const char *index;
    bool challenged = false;
    json_object_foreach (entries, index, entry) {
        struct span text = json_span(json_object_get(entry, "message"));
        bool from_client = span_is(json_span(json_object_get(entry, "tnx")), "client");
        if (span_starts(text, "AUTH ")) {
            struct span rest = span_skip(text, strlen("AUTH "));
            struct span mechanism = span_cut(&rest, ' ');
            if (rest.len > 0)
                json_object_set_new(entry, "message",
                                    json_sprintf("AUTH %.*s " HIDDEN, SPAN_ARG(mechanism)));
        } else if (challenged && from_client) {
            json_set_text(entry, "message", HIDDEN);
        } else {
            challenged = span_starts(text, "334") ||
                         (challenged && !(text.len > 0 && isdigit((unsigned char)text.ptr[0])));
        }
        json_array_append(list, entry);
    }
    json_decref(entries);
    return list;
}

json_t *view_row(const struct found_row *found, int64_t now_ms)
{
    const struct store_row *row = &found->row;
    json_t *shown = json_object();
    json_set_text(shown, "id", row->id);
    json_set_text(shown, "seq", row->seq);
    json_set_text(shown, "zone", row->zone);
    json_set_text(shown, "recipient", row->recipient);
    json_set_text(shown, "domain", row->domain);
    json_set_text(shown, "state", row_state_name(row_state_of(row->due_ms, now_ms)));
    json_object_set_new(shown, "created", json_of_time(row->created_ms));
    json_object_set_new(shown, "due", json_of_time(row_due_unheld_ms(row)));
    json_set_int(shown, "attempts", row->defer_count);
    json_object_set_new(shown, "lastAttempt",
                        row->defer_count > 0 ? json_of_time(row->last_deferred_ms) : json_null());
    json_object_set_new(shown, "reply",
                        row->response[0] != '\0' ? view_text(row->response) : json_null());
    json_object_set_new(shown, "node", json_of_text(null_if_empty(found->owner)));
    return shown;
}

void view_add_summary(json_t *row, const struct found_row *found)
{
    json_set_text(row, "sender", found->sender);
    json_object_set_new(row, "user", json_of_text(null_if_empty(found->user)));
    json_set_text(row, "tenant", null_if_empty(found->tenant));
    json_set_text(row, "tags", null_if_empty(found->tags));
    tags_show_as_array(row);
    json_set_text(row, "subject", found->subject);
}

json_t *view_backlog(const struct backlog *backlog)
{
    json_t *shown = json_object();
    json_set_int(shown, "queued", backlog->queued);
    json_set_int(shown, "deferred", backlog->deferred);
    json_set_int(shown, "held", backlog->held);
    json_object_set_new(shown, "oldestDue",
                        backlog->queued > 0 ? json_of_time(backlog->oldest_due_ms) : json_null());
    return shown;
}

json_t *view_key(struct store_key key)
{
    char hex[2 * sizeof key.bytes + 1];
    hex_write(hex, key.bytes, sizeof key.bytes);
    return json_string(hex);
}

bool key_from_text(struct span text, struct store_key *key)
{
    struct buf bytes = { 0 };
    bool valid = text.len == 2 * sizeof *key && hex_decode(text, &bytes);
    if (valid)
        memcpy(key, buf_peek(&bytes).ptr, sizeof *key);
    buf_free(&bytes);
    return valid;
}

json_t *view_counters(struct counters counters)
{
    json_t *shown = json_object();
    json_set_int(shown, "received", counters.received);
    json_set_int(shown, "delivered", counters.delivered);
    json_set_int(shown, "deferred", counters.deferred);
    json_set_int(shown, "rejected", counters.rejected);
    return shown;
}

json_t *view_last_failure(const struct traffic *traffic)
{
    if (buf_len(&traffic->last_failure) == 0)
        return json_null();
    struct wire note = { .rest = buf_peek(&traffic->last_failure) };
    json_t *shown = json_object();
    json_object_set_new(shown, "time", json_of_time(wire_int(&note)));
    json_set_text(shown, "id", wire_text(&note));
    json_set_text(shown, "domain", wire_text(&note));
    json_object_set_new(shown, "reply", view_text(wire_text(&note)));
    return shown;
}
