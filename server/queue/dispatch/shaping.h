/* server/queue/dispatch/shaping.h - the limits on what one source address sends to one domain or
 * provider. They are kept here so that they hold across all senders, and through liaison.h all
 * nodes. Where connections are limited, each job names a line: the right to one connection, which
 * counts until its sender says that it is closed. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SHAPING_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SHAPING_H

#include "base/channel.h"
#include "server/queue/dispatch/provider.h"
#include "server/queue/dispatch/waiting.h"

/* The way that a job would go. Everything is borrowed for the call. */
struct path {
    const struct zone_config *zone;
    const char *domain;
    struct provider provider;
    const char *source;       /* The address that the limits are counted against. */
    const char *other_source; /* That of the other family. */
};

struct admission {
    struct wait wait;  /* If it has a list, the job must wait there. */
    struct line *line; /* NULL if any connection will do. */
    bool by_rate;      /* The wait is for a message rate. */
};

/* Charges the limits if it admits the job, which must then be given out. */
struct admission shaping_admit(const struct path *path);
/* How long that would make it wait, without charging or asking anything. -1 if it lacks a line. */
int64_t shaping_peek_ms(const struct path *path);
/* For mail that is set aside: how soon the message rate will have got to it. */
int64_t shaping_book_ms(const struct path *path);
/* After a throttling reply to an attempt that began at began_ms, by elapsed_ms(). */
void shaping_slow_down(const struct path *path, int64_t began_ms);
void shaping_hear_slowdown(struct span key, double gap_ms, int64_t age_ms); /* From any node. */

/* What one source address is doing at one domain or provider, for operators. */
struct gate_view {
    struct span kind, source, name; /* The kind is "domain" or "provider". */
    int64_t connections;            /* Counted only where they are limited. */
    double slow_gap_ms;             /* 0 unless a reply has slowed it down. */
    const struct wait_list *waiting;
};

void shaping_each_gate(void (*visit)(void *arg, const struct gate_view *gate), void *arg);

struct sender;

int64_t line_id(const struct line *line);            /* 0 for NULL. */
struct sender *line_sender(const struct line *line); /* NULL for a new one. */
void line_assign(struct line *line, struct sender *sender);
void line_job_over(struct line *line, bool delivered);
void line_closed(const struct sender *sender, int64_t id);
void lines_forget(const struct sender *sender); /* It is gone, and has no job left. */

#endif
