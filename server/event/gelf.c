#include "server/event/gelf.h"

#include <ctype.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/random.h"
#include "server/event/datagram.h"

enum { CHUNK_HEADER_SIZE = 12, CHUNK_ID_SIZE = 8, MOST_CHUNKS = 128, NAME_SIZE = 80 };

static struct {
    bool events;
    char host[DNS_NAME_SIZE], component[NAME_SIZE];
    size_t datagram_size;
    struct datagram_target target;
} gelf;

/* ZoneMTA's names. GELF itself forbids `_id`. */
static const struct text_pair renamed[] = {
    { "id", "_delivery_id" },        { "seq", "_delivery_seq" }, { "session", "_session_id" },
    { "cause", "_error" },           { "ip", "_local_address" }, { "host", "_remote_host" },
    { "message-id", "_message_id" },
};

static void send_in_chunks(struct span message)
{
    size_t room = gelf.datagram_size - CHUNK_HEADER_SIZE;
    size_t count = (message.len + room - 1) / room;
    if (count > MOST_CHUNKS)
        return;
    unsigned char header[CHUNK_HEADER_SIZE] = { 0x1e, 0x0f, [11] = (unsigned char)count };
    random_bytes(header + 2, CHUNK_ID_SIZE);
    struct buf chunk = { 0 };
    for (; message.len > 0; message = span_skip(message, room), header[10]++) {
        buf_clear(&chunk);
        buf_append(&chunk, (struct span){ (const char *)header, sizeof header });
        buf_append(&chunk, span_head(message, room));
        datagram_send(&gelf.target, buf_peek(&chunk));
    }
    buf_free(&chunk);
}

static void send_compressed(struct span text)
{
    uLongf size = compressBound(text.len);
    char *packed = xmalloc(size);
    if (compress2((Bytef *)packed, &size, (const Bytef *)text.ptr, text.len, Z_BEST_SPEED) != Z_OK)
        must_allocate(NULL);
    if (size <= gelf.datagram_size)
        datagram_send(&gelf.target, (struct span){ packed, size });
    else
        send_in_chunks((struct span){ packed, size });
    free(packed);
}

static void name_field(char name[NAME_SIZE], const char *key)
{
    for (size_t i = 0; i < COUNT_OF(renamed); i++) {
        if (strcmp(renamed[i].name, key) == 0) {
            span_copy(name, NAME_SIZE, span_of(renamed[i].value));
            return;
        }
    }
    name[0] = '_';
    span_copy(name + 1, NAME_SIZE - 1, span_of(key));
    for (char *each = name; *each != '\0'; each++)
        if (!isalnum((unsigned char)*each))
            *each = '_';
}

/* GELF has only texts and numbers. */
static void add_fields(json_t *message, const struct event *event)
{
    for (const struct log_field *field = NULL; (field = event_next_field(event, field)) != NULL;) {
        char name[NAME_SIZE];
        name_field(name, field->key);
        if (field->is_boolean)
            json_set_text(message, name, field->number != 0 ? "true" : "false");
        else if (field->is_number || field->text.len > 0)
            json_object_set_new(message, name, event_field_to_json(field));
    }
}

static char *summary_of(const struct event *event)
{
    static const char *const keys[] = { "cause", "response", "reason", "id" };
    struct span text = { 0 };
    for (size_t i = 0; i < COUNT_OF(keys) && text.len == 0; i++)
        text = event_text(event, keys[i]);
    return xasprintf("MTA [%s]%s%.*s", event->name, text.len > 0 ? " " : "", SPAN_ARG(text));
}

static json_t *message_of(const struct event *event, const char *summary)
{
    json_t *message = json_object();
    json_set_text(message, "version", "1.1");
    json_set_text(message, "host", gelf.host);
    json_set_text(message, "short_message", summary);
    json_object_set_new(message, "timestamp", json_real((double)wall_ms() / SECOND_MS));
    json_set_int(message, "level",
                 event->level == LEVEL_ERROR  ? LOG_ERR
                 : event->level == LEVEL_WARN ? LOG_WARNING
                                              : LOG_INFO);
    json_set_text(message, "facility", gelf.component);
    json_set_text(message, "_component", gelf.component);
    json_set_text(message, "_logger", log_name());
    json_set_int(message, "_pid", getpid());
    json_set_text(message, "_event", event->name);
    add_fields(message, event);
    return message;
}

/* Frees summary. Errors are compressed, as ZoneMTA's are. Other events are only if they must be,
 * as that costs more than a delivery does. */
static void send_message(const struct event *event, char *summary)
{
    json_t *message = message_of(event, summary);
    struct buf text = { 0 };
    json_write(message, &text);
    if (event->level == LEVEL_ERROR || buf_len(&text) > gelf.datagram_size)
        send_compressed(buf_peek(&text));
    else
        datagram_send(&gelf.target, buf_peek(&text));
    buf_free(&text);
    json_decref(message);
    free(summary);
}

static void on_error(const char *name_or_text, const struct log_field *fields)
{
    static const struct log_field none[] = { { 0 } };
    struct event event = { .level = LEVEL_ERROR,
                           .name = fields != NULL ? name_or_text : "ERROR",
                           .fields = fields != NULL ? fields : none };
    send_message(&event,
                 fields != NULL ? summary_of(&event) : xasprintf("MTA [ERROR] %s", name_or_text));
}

void gelf_consume(const struct event *event)
{
    if (gelf.events && event->level != LEVEL_ERROR)
        send_message(event, summary_of(event));
}

static bool take_settings(const struct config *config)
{
    const struct gelf_config *settings = &config->events.gelf;
    bool wan = span_is(span_of(settings->connection), "wan");
    gelf.events = settings->enabled && settings->events;
    gelf.datagram_size = (size_t)(wan ? settings->wan_chunk_size : settings->lan_chunk_size);
    span_copy(gelf.host, sizeof gelf.host,
              span_of(settings->hostname != NULL ? settings->hostname : config->hostname));
    span_copy(gelf.component, sizeof gelf.component, span_of(settings->component));
    log_tap_errors(settings->enabled ? on_error : NULL);
    return settings->enabled;
}

void gelf_open(const struct config *config)
{
    if (take_settings(config))
        datagram_aim(&gelf.target, &config->events.gelf.target);
}

struct endpoint gelf_address(void)
{
    return gelf.target.address;
}

void gelf_inherit(const struct config *config, const struct endpoint *address)
{
    if (take_settings(config))
        gelf.target.address = *address;
}

void gelf_follow(const struct config *config)
{
    gelf_unfollow();
    if (take_settings(config))
        datagram_follow(&gelf.target, &config->events.gelf.target);
}

void gelf_unfollow(void)
{
    datagram_unfollow(&gelf.target);
}
