/* server/queue/events/serial.h - names that no other process, on any node, makes. Those of one
 * process sort in the order in which they were made. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_SERIAL_H
#define GODWIT_SERVER_QUEUE_EVENTS_SERIAL_H

#include "base/span.h"

enum { SERIAL_SIZE = 16 + 12 + 1 }; /* Hex digits for the process and for a count. */

const char *serial_new(char serial[SERIAL_SIZE]); /* Returns serial. */
bool serial_is_ours(struct span serial);

#endif
