/* server/ctl/words.h - reads the API's answers, and puts their values in words for people. */
#ifndef GODWIT_SERVER_CTL_WORDS_H
#define GODWIT_SERVER_CTL_WORDS_H

#include "base/json.h"

#define PAUSE_KINDS "zone|provider|domain|user|sender|tenant"

/* Returned by value, so `time_words(ms).text` lasts until the end of its statement. */
struct words {
    char text[40];
};

int64_t time_in(const json_t *object, const char *key); /* Unix milliseconds, or 0. */
struct words time_words(int64_t unix_ms);               /* "2027-01-31T09:00:00Z"; "" for 0. */
struct words duration_words(int64_t ms);                /* "45s", "3m20s", "2d4h". */
struct words age_words(const json_t *object, const char *key, int64_t now_ms); /* "" if absent. */

struct words count_words(int64_t count, const char *noun); /* "1 message", "2 messages". */

const char *sender_in(const json_t *object, const char *key); /* "<>" if it is empty or absent. */
const char *first_text_in(const json_t *object, const char *const *keys); /* Or "". */
const char *remark_of(const json_t *event); /* The reply, cause or subject; or "". */

bool lists(const char *list, char separator, struct span word);

/* As qsort() over json_t pointers. Returns the list. */
json_t *sort_json(json_t *list, int (*compare)(const void *left, const void *right));

#endif
