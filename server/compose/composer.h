/* server/compose/composer.h - shared by the files that compose a message. GMime parses addresses
 * and encodes content. The first error sticks, and whatever is written after it is thrown away,
 * so only the end checks for one. */
#ifndef GODWIT_SERVER_COMPOSE_COMPOSER_H
#define GODWIT_SERVER_COMPOSE_COMPOSER_H

#include <gmime/gmime.h>

#include "base/json.h"

enum {
    COMPOSE_FIELD_LIMIT = 256 << 10, /* Bytes of text for one header field. */
    COMPOSE_HEADER_LIMIT = 4 << 20,  /* For all of them, those of parts included. */
    COMPOSE_PART_LIMIT = 1000,
    COMPOSE_ADDRESS_LIMIT = 20000,
};

struct composer {
    const json_t *request;
    struct buf *out;
    struct buf error;
    char *warning;       /* The first thing that was left out, or NULL. */
    char *boundary_stem; /* Each boundary is this and a number. */
    int boundaries;
    size_t addresses, header_bytes;
    uint64_t parsing_effort;
};

/* fields.c */
void composer_fail(struct composer *composer, const char *format, ...) PRINTF_LIKE(2);
/* Ask before GMime takes text apart, which can take time by the square of its length. False after
 * any error, as when the message has used up its allowance. */
bool composer_may_parse(struct composer *composer, struct span text, const char *what);
bool is_given(const json_t *value); /* Not missing, null, false or "". */
/* A string, number or boolean on one line, or "" after an error; the caller frees it. `what` names
 * it in an error. */
char *line_of(struct composer *composer, const json_t *value, const char *what);
char *line_from(struct composer *composer, const char *text, const char *what); /* Likewise. */
/* Of a member, or NULL if it is not given. Fails unless it is a string. */
const char *text_of(struct composer *composer, const json_t *object, const char *key);

bool composer_accepts_name(struct composer *composer,
                           const char *name); /* False after any error. */
void capitalise(char *name); /* "x-campaign" becomes "X-Campaign". One with a capital stays. */
/* Fails if the field, which was written from `start` on, has a line that is too long. */
void check_line_length(struct composer *composer, const char *name, size_t start);
void write_field(struct composer *composer, const char *name, const char *one_line);
void write_text_field(struct composer *composer, const char *name, const json_t *value);
void write_id_field(struct composer *composer, const char *name, const json_t *value);
/* A new array of {key, value}, one for each field, from either form of `headers`. */
json_t *custom_fields(struct composer *composer, const json_t *headers);
/* Removes those of that name, and returns a new reference to the last one's value, or NULL. */
json_t *custom_take(json_t *fields, const char *name);
void write_custom_fields(struct composer *composer, const json_t *fields);

/* list_fields.c */
bool is_list_field(const char *name);
void write_list_field(struct composer *composer, const char *name, const json_t *value);
void write_list(struct composer *composer, json_t *custom); /* It beats custom fields. */

/* addresses.c. Appends each address in its stored form to `bare`, and the list to `field`, which
 * may be NULL. An entry that cannot be read is an error, but in "replyTo" only a warning. */
void read_addresses(struct composer *composer, const json_t *value, const char *what, json_t *bare,
                    struct buf *field);

/* content.c */
/* Appends what a string, or an object with `content` or a data: URI, stands for. Sets *type, unless
 * that is NULL, to the URI's, which the caller frees. */
void read_content(struct composer *composer, const json_t *source, struct buf *out, char **type);
void append_with_crlf(struct buf *out, struct span text);
const char *media_type_of_file(const char *filename);
const char *extension_of_media_type(const char *type);

/* parts.c. Writes the custom fields that are left, those of MIME, the empty line and the body. */
void write_body(struct composer *composer, json_t *custom);

#endif
