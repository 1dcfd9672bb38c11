#include "server/plugin/milter/changes.h"

#include "proto/address.h"
#include "server/net/services.h"

enum { COUNT_LIMIT = 20000, SIZE_LIMIT = 4 << 20 };

static void add_to_body(struct milter_changes *changes, struct span piece)
{
    if (!changes->has_body)
        spool_start(&changes->body);
    changes->has_body = changes->line_ends.chunked = true;
    while (piece.len > 0)
        spool_write(&changes->body, data_decode(&changes->line_ends, &piece));
}

/* A new string, or NULL. A name such as "archive" is an account on this host. */
static json_t *stored_form(struct span address)
{
    struct buf whole = { 0 }, stored = { 0 };
    buf_append(&whole, address);
    if (!span_has_any(address, "@"))
        buf_printf(&whole, "@%s", services_config()->hostname);
    bool is_usable = address_store(buf_peek(&whole), false, &stored) == NULL;
    json_t *string = is_usable ? json_of_span(buf_peek(&stored)) : NULL;
    buf_free(&whole);
    buf_free(&stored);
    return string;
}

static const char *set_sender(struct milter_changes *changes, struct span address)
{
    json_decref(changes->from);
    changes->from = address.len > 0 ? stored_form(address) : json_string("");
    return changes->from != NULL ? NULL : "its new sender is not an address";
}

static const char *change_recipients(json_t *to, const struct milter_reply *change)
{
    bool adds = change->kind == MILTER_ADD_RECIPIENT;
    json_t *address = stored_form(change->text);
    if (address == NULL)
        return adds ? "its new recipient is not an address" : NULL;
    bool is_listed = false; /* Such a one keeps its spelling, and thereby its DSN parameters. */
    for (size_t i = json_array_size(to); i-- > 0;) {
        bool is_same = span_is(json_span(json_array_get(to, i)), json_string_value(address));
        if (is_same && !adds)
            json_array_remove(to, i);
        is_listed |= is_same;
    }
    if (adds && !is_listed)
        json_array_append(to, address);
    json_decref(address);
    return NULL;
}

const char *milter_changes_add(struct milter_changes *changes, const struct hook_arguments *message,
                               const struct milter_reply *change)
{
    if (change->kind == MILTER_NEW_BODY) {
        add_to_body(changes, change->text);
        return NULL;
    }
    if (changes->count++ == 0) {
        changed_header_init(&changes->header, buf_peek(message->header));
        changes->to = json_copy(json_object_get(message->values[0], "to"));
    }
    changes->size += change->name.len + change->text.len;
    if (changes->count > COUNT_LIMIT || changes->size > SIZE_LIMIT)
        return "it makes too many changes";
    if (change->kind == MILTER_SET_SENDER)
        return set_sender(changes, change->text);
    if (change->kind == MILTER_ADD_RECIPIENT || change->kind == MILTER_REMOVE_RECIPIENT)
        return change_recipients(changes->to, change);
    changed_header_apply(&changes->header, change);
    return NULL;
}

void milter_changes_make(struct milter_changes *changes, const struct hook_arguments *message)
{
    if (changes->count > 0) {
        buf_clear(message->header);
        changed_header_write(&changes->header, message->header);
        json_object_set(message->values[0], "to", changes->to);
    }
    if (changes->from != NULL)
        json_object_set(message->values[0], "from", changes->from);
    if (changes->has_body) {
        spool_write(&changes->body, data_missing_line_end(&changes->line_ends));
        spool_replace(message->body, &changes->body);
    }
}

void milter_changes_free(struct milter_changes *changes)
{
    changed_header_free(&changes->header);
    json_decref(changes->from);
    json_decref(changes->to);
    spool_free(&changes->body);
    *changes = (struct milter_changes){ 0 };
}
