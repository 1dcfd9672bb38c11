/* server/sender/delivery.h - one job, from its arrival to its one outcome. A delivery is on its
 * sender's list, and frees itself once it has reported. */
#ifndef GODWIT_SERVER_SENDER_DELIVERY_H
#define GODWIT_SERVER_SENDER_DELIVERY_H

#include "server/sender/sender.h"

bool delivery_start(struct sender_process *sender,
                    struct span job_frame); /* False if it is malformed. */
void delivery_add_chunk(struct sender_process *sender, const struct body_chunk *chunk);

/* Gives back each job whose MAIL has not been sent. */
void deliveries_wind_down(struct sender_process *sender);
/* Cuts each one off, and reports nothing. */
void deliveries_abandon(struct sender_process *sender);

#endif
