/* server/api/queue_side.h - the methods in the queue process that the API's own routes need.
 *     api.reserveId    A ticket (see reservation.h) for a queue id. 409 too if the message exists.
 *     api.reserveKey   A ticket for an idempotency key. Answers what was kept under it, or {}.
 *     api.keep         {ticket, value}: stores value for api.idempotencyTTL, and releases.
 *     api.release      A ticket. */
#ifndef GODWIT_SERVER_API_QUEUE_SIDE_H
#define GODWIT_SERVER_API_QUEUE_SIDE_H

void api_methods_add(void);

#endif
