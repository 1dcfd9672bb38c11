/* base/log.h - one line for each event: "TIME LEVEL PROCESS[PID] TEXT", or a JSON object.
 * Control bytes and malformed UTF-8 are escaped, so no argument can forge a line. Once
 * log_use_loop() was called, a turn's lines leave in one write, and a reader that falls behind
 * costs lines (counted, and reported later) instead of stalling the loop. */
#ifndef GODWIT_BASE_LOG_H
#define GODWIT_BASE_LOG_H

#include "base/alloc.h"
#include "base/span.h"

enum log_level { LEVEL_SILENT, LEVEL_ERROR, LEVEL_WARN, LEVEL_INFO, LEVEL_DEBUG };
enum log_format {
    LOG_AS_LINES,  /* To a terminal, file, pipe or stream socket. */
    LOG_AS_SYSLOG, /* To a connected datagram socket, with facility mail. */
};

/* Until these are called, lines go to stderr at level info as "godwit". */
void log_set_level(enum log_level level);
void log_set_json(bool json);
bool log_is_json(void);
void log_set_name(const char *process); /* Copied. Call it again after fork(). */
const char *log_name(void);
/* Takes over fd, unless it is stderr, and closes the one before. If it leads to systemd's journal,
 * each line begins with its priority. */
void log_set_output(int fd, enum log_format format);
int log_output_fd(void); /* The descriptor that a child must inherit. */
/* Call after every loop_open(). Forgets unwritten lines, which are the parent's. */
void log_use_loop(void);
void log_flush(void); /* Before exit() or exec(). Waits for a slow reader, for up to a second. */

bool log_enabled(enum log_level level);
void log_text(enum log_level level, const char *format, ...) PRINTF_LIKE(2);
#define log_error(...) log_text(LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_text(LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_text(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_text(LEVEL_DEBUG, __VA_ARGS__)

/* For anything that holds a peer's text: NAME key=value key="quoted value". A field whose text
 * is NULL is left out.
 *     log_event(LEVEL_INFO, "QUEUED", FIELD_TEXT("id", id), FIELD_INT("size", size)); */
struct log_field {
    const char *key;
    struct span text;
    int64_t number;
    bool is_number, is_boolean; /* A boolean is a number too. */
};

#define FIELD_SPAN(name, value) ((struct log_field){ .key = (name), .text = (value) })
#define FIELD_TEXT(name, value) FIELD_SPAN(name, span_of(value))
#define FIELD_INT(name, value)                                                                     \
    ((struct log_field){ .key = (name), .number = (int64_t)(value), .is_number = true })
#define FIELD_BOOL(name, value)                                                                    \
    ((struct log_field){ .key = (name), .number = (value), .is_number = true, .is_boolean = true })
/* Gives a field that is left out, unless the condition holds. */
#define FIELD_IF(condition, field) ((condition) ? (field) : (struct log_field){ .key = "" })
#define FIELDS(...) ((const struct log_field[]){ __VA_ARGS__, { 0 } })
#define log_event(level, name, ...) log_fields(level, name, FIELDS(__VA_ARGS__))

void log_fields(enum log_level level, const char *name, const struct log_field *until_null_key);

static inline bool field_is_set(const struct log_field *field)
{
    return field->is_number || field->text.ptr != NULL;
}

/* A tap gets every error, whatever the level, and must not log. Plain text has NULL fields. */
typedef void log_tap_fn(const char *name_or_text, const struct log_field *fields);
void log_tap_errors(log_tap_fn *tap); /* NULL for none. */

#endif
