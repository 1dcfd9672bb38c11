/* server/api/batch/work.h - what the process that composes a batch does. It writes lines of JSON:
 *     {error}                                     The request is bad, and nothing follows.
 *     {addresses}                                 Each recipient's, as it was given.
 * Then, in order, for each recipient that has no answer yet:
 *     {index, error}
 *     {index, from, to, fields, size}             The message's bytes follow the line. */
#ifndef GODWIT_SERVER_API_BATCH_WORK_H
#define GODWIT_SERVER_API_BATCH_WORK_H

#include "base/json.h"

enum { BATCH_LIMIT = 10000 };

/* It blocks, and so goes no faster than fd is read. answers has BATCH_LIMIT places. */
bool batch_work(struct span body, json_t *const *answers, int fd);

#endif
