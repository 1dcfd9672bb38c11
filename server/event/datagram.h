/* server/event/datagram.h - somewhere that UDP datagrams go. Sending never waits and never logs:
 * what cannot leave is lost. A zeroed target sends nothing. */
#ifndef GODWIT_SERVER_EVENT_DATAGRAM_H
#define GODWIT_SERVER_EVENT_DATAGRAM_H

#include "base/loop.h"
#include "server/net/resolver.h"

struct datagram_target {
    char host[DNS_NAME_SIZE];
    uint16_t port;
    int family;
    struct endpoint address; /* Of no family until it is known. */

    bool followed;
    int socket; /* While followed; else one is made for each datagram. */
    enum dns_type asked;
    struct lookup *lookup;
    struct timer refresh;
};

/* For the master, which tells its children the address. Blocks while a name is looked up. */
void datagram_aim(struct datagram_target *target, const struct udp_config *settings);
/* For the queue process: looks the name up in the background, now and every minute. */
void datagram_follow(struct datagram_target *target, const struct udp_config *settings);
void datagram_unfollow(struct datagram_target *target); /* Harmless if it is not followed. */

void datagram_send(struct datagram_target *target, struct span bytes);

#endif
