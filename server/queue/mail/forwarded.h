/* server/queue/mail/forwarded.h - reverses the addresses that core/srs makes. Their hash has 16
 * bits, which anyone can guess, so it is not believed: an address is reversed only if mail has left
 * with it in the last `returnPathLifetime`. That also restores the case of the sender. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_FORWARDED_H
#define GODWIT_SERVER_QUEUE_MAIL_FORWARDED_H

#include "server/queue/mail/delivery.h"

/* The key of the sent_mail of the last delivery that left with an address. */
struct forwarded_key {
    char text[sizeof "srs-" + 64];
};

/* Whether a loaded delivery leaves with an SRS address whose reports come here. */
bool forwarded_applies(const struct delivery *delivery);
void forwarded_note(const struct delivery *delivery); /* For a loaded one that is leaving. */
/* False unless it has the form and the domain of this relay's SRS addresses. */
bool forwarded_key_of(const struct config *config, struct span address, struct forwarded_key *key);

#endif
