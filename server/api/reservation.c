#include "server/api/reservation.h"

#include <unistd.h>

void reservation_begin(struct reservation *reservation, const char *method, const char *name,
                       call_done_fn *done, void *arg)
{
    static json_int_t serial;
    reservation->ticket = json_pack("{sssisI}", "name", name, "pid", getpid(), "serial", ++serial);
    call_queue(&reservation->call, method, json_incref(reservation->ticket), done, arg);
}

void reservation_end(struct reservation *reservation)
{
    call_cancel(&reservation->call);
    if (reservation->ticket != NULL)
        settle_with_queue(NULL, "api.release", reservation->ticket, NULL, NULL);
    reservation->ticket = NULL;
}
