/* server/queue/mail/reservations.h - keeps a queue id or an Idempotency-Key for one API request at
 * a time. A ticket names the request; see server/api/reservation.h. The methods are:
 *     api.reserveId    A ticket for a queue id. 409 too if the message exists.
 *     api.reserveKey   A ticket for an idempotency key. Answers what was kept under it, or {}.
 *     api.bindKey      {ticket, id, value}: value is stored with the message of that id.
 *     api.keep         {ticket, value}, for a request that queued nothing: stores value for
 *                      api.idempotencyTTL, and releases.
 *     api.release      A ticket.
 * A key may have parts, each a record whose key is the ticket's name and then the part. bindKey
 * takes a `part` too, and the part "" is the key itself.
 *     api.reserveName  A ticket for such a key.
 *     api.listParts    {ticket, after}. Answers {parts: {part: value}}, with `after` if there are
 *                      more. Those that are only taken are left out.
 *     api.keepPart     {ticket, part, value}. Answers the value that stands. 409 if it is taken. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_RESERVATIONS_H
#define GODWIT_SERVER_QUEUE_MAIL_RESERVATIONS_H

#include "server/queue/client/context.h"

void reservations_start(const struct queue_context *queue);

#endif
