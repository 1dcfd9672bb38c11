/* server/api/parameters.h - checks a request's parameters against its row in
 * server/ipc/routes.list. A misspelt filter would otherwise match all mail. */
#ifndef GODWIT_SERVER_API_PARAMETERS_H
#define GODWIT_SERVER_API_PARAMETERS_H

#include "server/api/request.h"

struct parameter {
    const char *name; /* NULL ends a list. */
    enum { PARAMETER_ANY, PARAMETER_TEXT, PARAMETER_COUNT, PARAMETER_FLAG, PARAMETER_CHOICE } type;
    int most;
    const char *choices;
};

/* clang-format off */
#define ONLY(...) { true, (const struct parameter[]){ __VA_ARGS__, NOTHING } }
#define IGNORING_OTHERS(...) { false, (const struct parameter[]){ __VA_ARGS__, NOTHING } }
#define NOTHING { 0 }
#define ANY(key) { .name = (key) } /* The handler checks the value. */
#define TEXT(key, bytes) { (key), PARAMETER_TEXT, .most = (bytes) }
#define COUNT(key, largest) { (key), PARAMETER_COUNT, .most = (largest) } /* From 1. */
#define FLAG(key) { (key), .type = PARAMETER_FLAG } /* Also as the words that a form sends. */
#define CHOICE(key, words) { (key), PARAMETER_CHOICE, .choices = (words) } /* "a, b or c". */
/* clang-format on */

/* Each returns false after a reply of 400 that names the parameter. */
bool parameters_check(struct request *request, json_t *given, bool from_query);
bool parameters_check_query(struct request *request);

#endif
