/* base/span.h - borrowed bytes. Any byte may appear and nothing is NUL-terminated. A zeroed span
 * is empty. Case is folded in ASCII only. */
#ifndef GODWIT_BASE_SPAN_H
#define GODWIT_BASE_SPAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct span {
    const char *ptr;
    size_t len;
};

#define SPAN(literal) ((struct span){ "" literal, sizeof(literal) - 1 })
/* The two arguments of a "%.*s". */
#define SPAN_ARG(span) (int)(span).len, ((span).ptr != NULL ? (span).ptr : "")

struct span span_of(const char *text);                 /* NULL gives an empty span. */
struct span span_head(struct span span, size_t count); /* At most count bytes. */
struct span span_skip(struct span span, size_t count); /* Empty if count is past the end. */
struct span span_trim(struct span span);               /* Without outer SP, HT, CR and LF. */

bool span_equal(struct span a, struct span b);
bool span_is(struct span span, const char *word);       /* Case-blind. */
bool span_starts(struct span span, const char *prefix); /* Case-blind. */
bool span_is_ascii(struct span span);
bool span_is_visible(struct span span);  /* ASCII with no space or control character. */
bool span_has_control(struct span span); /* Of ASCII, so tab, NUL and DEL count. */
bool span_has_any(struct span span, const char *bytes);

/* Returns what precedes the first separator, or everything, and moves *rest past it. */
struct span span_cut(struct span *rest, char separator);
/* Decimal digits only. False if empty or too large. */
bool span_to_u64(struct span span, uint64_t *number);

char *span_dup(struct span span); /* NUL-terminated; the caller frees it. */
/* NUL-terminates, and returns false if the text had to be cut to fit. */
bool span_copy(char *to, size_t size, struct span span);

const char *null_if_empty(const char *text); /* text may be NULL. */
void lower_case(char *text);
int compare_texts(const void *left, const void *right); /* For qsort() over char pointers. */
/* Writes two lower-case digits for each byte, and a NUL. */
void hex_write(char *to, const void *bytes, size_t size);

/* The length of the well-formed UTF-8 character that opens span, or 0. */
size_t utf8_char_length(struct span span);
unsigned utf8_code_point(struct span character); /* Of one whole, well-formed character. */
bool span_is_utf8(struct span span);
/* Replaces each byte that is not part of well-formed UTF-8 with '?'. */
void utf8_scrub(char *text);

#endif
