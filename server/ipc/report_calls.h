/* server/ipc/report_calls.h - how a report travels: from its listener to the parser and back, and
 * then to the queue process, which alone knows the secret that ties it to a delivery. */
#ifndef GODWIT_SERVER_IPC_REPORT_CALLS_H
#define GODWIT_SERVER_IPC_REPORT_CALLS_H

#include <stdint.h>

/* Each way between listener and parser: this, and then so many bytes. The message goes there, and
 * its reading comes back, as JSON:
 *     {kind, origins: [TEXT], messageId,
 *      recipients: [{address, code, status: [5, 1, 1], response, quoted, category, dead}]} */
typedef uint32_t parser_length;

enum { READING_LIMIT = 240 << 10 };

/* Both answer 200 if the mail is taken, 404 if it never will be, and otherwise "try again". */
#define REPORT_RECIPIENT_METHOD "report.recipient" /* {to} */
#define REPORT_TAKE_METHOD "report.take"           /* {to, src, reading} */

#endif
