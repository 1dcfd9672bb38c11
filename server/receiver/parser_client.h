/* server/receiver/parser_client.h - has this listener's parser read reports, one at a time and
 * without waiting for it. A parser that dies, stalls or talks nonsense costs the report that it had
 * a retry, and the master replaces it. */
#ifndef GODWIT_SERVER_RECEIVER_PARSER_CLIENT_H
#define GODWIT_SERVER_RECEIVER_PARSER_CLIENT_H

#include "base/json.h"

struct parsing;

/* The reading is borrowed, and NULL if there is none; see server/ipc/report_calls.h. */
typedef void parsed_fn(void *arg, json_t *reading);

void parser_client_start(void);
void parser_client_stop(void); /* After every parsing has ended. */

/* Borrows the message, which is at most REPORT_READ_LIMIT long. `done` runs once, from the loop,
 * unless it is cancelled, and *handle is cleared before. False if too many are waiting. */
bool parsing_start(struct parsing **handle, struct span message, parsed_fn *done, void *arg);
void parsing_cancel(struct parsing **handle); /* Harmless when idle. */

#endif
