/* server/api/reservation.h - keeps a name for one request at a time. The queue process holds the
 * list, because during a reload there are two API processes; see server/queue/mail/reservations.h.
 */
#ifndef GODWIT_SERVER_API_RESERVATION_H
#define GODWIT_SERVER_API_RESERVATION_H

#include "server/ipc/call.h"

/* Zeroed, it is idle. It must stay where it is until reservation_end(). */
struct reservation {
    struct call *call;
    json_t *ticket;
};

/* Calls a method that reserves name. done is as for call_queue(); 409 means that it is taken. */
void reservation_begin(struct reservation *reservation, const char *method, const char *name,
                       call_done_fn *done, void *arg);
void reservation_end(struct reservation *reservation); /* Whatever the answer was, or will be. */

#endif
