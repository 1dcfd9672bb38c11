/* server/sender/tunnel.h - the start of a connection whose source address is a proxy's: what is
 * said to the proxy before SMTP, and whose fault it is if the connection is lost meanwhile. */
#ifndef GODWIT_SERVER_SENDER_TUNNEL_H
#define GODWIT_SERVER_SENDER_TUNNEL_H

#include "proto/socks.h"
#include "server/net/stream.h"
#include "server/sender/hosts/targets.h"

/* Holds nothing to free. */
struct tunnel {
    enum {
        TUNNEL_CLEAR, /* There is no proxy, or it has done its part. */
        TUNNEL_OPENING,
        TUNNEL_UNCONFIRMED, /* The PROXY protocol has no reply, and the host has sent nothing. */
    } state;
    struct proxy proxy;
    struct endpoint source;
    struct socks_client socks;
    bool host_failed;
    char cause[160];
};

enum tunnel_progress { TUNNEL_WAITS, TUNNEL_OPENED, TUNNEL_FAILED };

/* False, with *why, if the route's sources must not be used for that target. */
bool tunnel_admits(const struct config *config, const struct route *route,
                   const struct target *target, struct result *why);

/* Connects to the target, or to the source's proxy. */
struct stream *tunnel_connect(struct tunnel *tunnel, const struct target *target,
                              const struct source *source, const struct stream_events *events,
                              void *arg);
/* While it is TUNNEL_OPENING: when the stream has connected, and when it has input. After
 * TUNNEL_FAILED, `cause` says why. */
enum tunnel_progress tunnel_begin(struct tunnel *tunnel, struct stream *stream);
enum tunnel_progress tunnel_read(struct tunnel *tunnel, struct stream *stream);

/* For a connection that is lost. True, with *why, unless that is known to be the host's doing. */
bool tunnel_is_at_fault(const struct tunnel *tunnel, const char *host, bool timed_out,
                        const char *cause, struct result *why);
/* Whether the proxy was lost before it heard of the host, so that no other host would do better. */
bool tunnel_is_down(const struct tunnel *tunnel);

#endif
