/* base/channel.h - typed frames between two of our processes, over a Unix stream socket.
 * Frames queued in one turn of the loop leave in one write. Sending never fails or waits, so each
 * protocol bounds what it leaves unanswered. A channel may be freed from its own callbacks. */
#ifndef GODWIT_BASE_CHANNEL_H
#define GODWIT_BASE_CHANNEL_H

#include "base/wire.h"

enum { CHANNEL_FRAME_LIMIT = 64 << 20 };

struct channel;

struct channel_events {
    /* The payload is valid during the call. False means malformed, and closes the channel. */
    bool (*frame)(void *arg, unsigned type, struct wire *payload);
    /* Once, after every frame that the peer sent. Frames sent from then on are dropped. */
    void (*closed)(void *arg);
};

bool channel_pair(int fds[2]); /* Sets errno on failure. */

/* Takes over fd. events must outlive the channel. */
struct channel *channel_new(int fd, const struct channel_events *events, void *arg);
/* Call it straight after channel_new(): in each turn, this channel is read before all else. */
void channel_read_first(struct channel *channel);
/* From now on, a frame is malformed unless the bit of its type is set. */
void channel_allow_only(struct channel *channel, uint64_t types);
/* Of the descriptors that came and were not taken, only this many are then kept open. */
void channel_limit_fds(struct channel *channel, size_t most);
/* Writes what the socket takes at once, closes it, and clears *handle, which may be NULL. */
void channel_free(struct channel **handle);

/* Starts a frame: append its payload to the result, then call channel_end(). */
struct buf *channel_begin(struct channel *channel, unsigned type);
void channel_end(struct channel *channel);
void channel_end_unhurried(struct channel *channel); /* It may wait to leave with a later frame. */
void channel_send(struct channel *channel, unsigned type); /* A frame with no payload. */
size_t channel_unsent(const struct channel *channel);      /* Bytes that the peer has not taken. */

/* Takes over fd and passes it along with the next frame, whose handler calls channel_take_fd(). */
void channel_attach_fd(struct channel *channel, int fd);
int channel_take_fd(struct channel *channel); /* The caller owns it; -1 if none came. */

/* For a process whose loop has ended: blocks until all is written or the time is up. */
void channel_finish(struct channel *channel, int64_t timeout_ms);

#endif
