/* server/queue/sched/sched.h - decides which mail goes next, and on which connection.
 *
 * The scheduler is a function: facts go in as events, wishes come out as actions, and the time is
 * an argument. It calls nobody and reads no clock, settings or store, so a simulator can drive it.
 * After any event, call sched_next() until it is false, and again at sched_deadline().
 *
 * A recipient's mail waits in a flow of its domain. A domain's MX hosts are its site. A slot is the
 * right to one connection from one source address to one site, and carries mail for any of the
 * site's domains. A site's window is the number of connections that it is believed to take.
 *
 * A flow may belong to a tenant. Tenants take turns, and the operator's own mail counts as one. The
 * scheduler forgets the flows of a tenant that is paused or has very many, so the caller must go on
 * searching the store. */
#ifndef GODWIT_SERVER_QUEUE_SCHED_SCHED_H
#define GODWIT_SERVER_QUEUE_SCHED_SCHED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define SCHED_NEVER INT64_MAX

enum {
    SCHED_MAIL_LIMIT = 20000,  /* Past this much mail in memory, flows keep very little each. */
    SCHED_FLOWS_LIMIT = 20000, /* Past this many in a zone, idle ones are left to the store. */
    SCHED_POLITE_WINDOW = 20,  /* For a site that no setting gives a higher number. */
};

struct sched;
struct sched_zone;
struct sched_flow;

enum flow_class { FLOW_URGENT, FLOW_ORDINARY, FLOW_BULK, FLOW_CLASSES };

/* One claimed row. The caller owns the memory, and keeps it while the scheduler has the mail. */
struct sched_mail {
    const void *message; /* Recipients with the same may share a transaction. */
    int64_t due_ms;      /* When it fell due, by the scheduler's clock. */

    /* Read only, and zeroed at first. */
    struct sched_mail *companion; /* The next recipient of the transaction, in SCHED_SEND. */
    enum { MAIL_OUTSIDE, MAIL_UNROUTED, MAIL_ROUTING, MAIL_ROUTED, MAIL_SENDING } state;
    bool leads, needs_new_slot;
    uint64_t order;
    struct sched_flow *flow;
    struct path_queue *queue;
    struct slot *slot;
    struct path_share *share; /* While a tenant's mail is being sent. */
    TAILQ_ENTRY(sched_mail) link;
};

/* For one source address. Zero is no limit. */
struct sched_limits {
    int64_t connections, messages_per_connection;
    double connection_gap_ms, message_gap_ms;
};

struct sched_settings {
    bool halted;        /* Nothing may begin. */
    bool shares_limits; /* With other nodes: each use of a limit needs SCHED_ASK. */
    int64_t recovery_ms, longest_probe_gap_ms;
};

struct sched_zone_settings {
    bool runs;
    bool shared;       /* Other nodes run it too, so this one claims only what it will soon send. */
    const char *relay; /* The site of every domain, or NULL to go by MX. */
    bool has_other_relays; /* Some flows do not go that way. */
    size_t capacity;       /* Connections. */
    size_t sources;        /* Addresses of one family in its pool. */
    size_t max_recipients;
    double throttle_gap_ms;
};

/* The way that one mail would go, which only its loaded message can tell. */
struct sched_route {
    const char *provider, *site;
    int port;                 /* Hosts are another site on each port. 0 for the usual one. */
    const char *source;       /* The address that limits are counted against, or "". */
    const char *other_source; /* That of the other family, or "". */
    struct sched_limits domain_limits, provider_limits;
    int64_t first_window; /* 0 to start small. */
    int64_t widest_window;
    int64_t messages_per_connection;
};

enum sched_hosts { HOSTS_UNKNOWN, HOSTS_KNOWN, HOSTS_LATE, HOSTS_FAILED };
enum sched_permit { PERMIT_SLOT, PERMIT_CONNECTION, PERMIT_MESSAGE, PERMITS };

enum sched_ending {
    ENDED_SETTLED,  /* It has an outcome. SCHED_RECORDED follows if it led its transaction. */
    ENDED_RETURNED, /* It is to go again, at no cost. */
    ENDED_UNFIT,    /* Likewise, but on a new connection. */
    ENDED_BLOCKED,  /* Likewise: the job ahead of it on its slot is slow. */
    ENDED_UNSENT,   /* Likewise: it never reached a sender, so it used up no rate. */
};

/* The texts of an event are copied. */
struct sched_event {
    enum sched_event_kind {
        SCHED_SETTINGS,
        SCHED_ZONE_SETTINGS,
        SCHED_PAUSES_CHANGED, /* Each domain is described again, and its mail routed again. */
        SCHED_RELOADED,       /* Likewise, and its MX hosts are looked up again. */

        SCHED_ARRIVED,   /* New mail, which is claimed already. */
        SCHED_DUE,       /* The store has due rows of a flow. */
        SCHED_ROW,       /* One row for SCHED_CLAIM, */
        SCHED_CLAIMED,   /* and the end of them. */
        SCHED_WITHDRAWN, /* The caller takes back mail that is not MAIL_SENDING. */

        SCHED_RESOLVED,  /* Answers SCHED_RESOLVE. One with HOSTS_LATE is followed by another. */
        SCHED_DESCRIBED, /* Answers SCHED_DESCRIBE, before any other event. */
        SCHED_TENANT_DESCRIBED, /* Answers SCHED_DESCRIBE_TENANT, and tells of any change. */
        SCHED_ROUTED,           /* Answers SCHED_ROUTE. So does SCHED_WITHDRAWN, */
        SCHED_UNROUTABLE,       /* and this: the mail and its flow must wait. */

        SCHED_OPENED,  /* A slot's connection is ready for mail. */
        SCHED_REFUSED, /* A slot got no connection. This comes before its mail ends. */
        SCHED_ENDED,   /* Answers SCHED_SEND, for each recipient. */
        SCHED_RECORDED,
        SCHED_CLOSING, /* A slot can take no more jobs. */
        SCHED_RETIRED, /* Likewise, and its sender's capacity has left the zone. */
        SCHED_CLOSED,

        SCHED_THROTTLED,      /* The reply to mail that is being sent asks for a lower rate. */
        SCHED_SLOWDOWN_HEARD, /* From any node. */
        SCHED_LEVEL_HEARD,    /* From another node, or from before a restart. */
        SCHED_ANSWERED,       /* For SCHED_ASK: at once, and again whenever Redis has replied. */
    } kind;
    struct sched_zone *zone;
    struct sched_mail *mail;
    int64_t slot;
    union {
        struct sched_settings settings;
        struct sched_zone_settings zone_settings;
        struct {
            const char *domain, *name;
            enum flow_class rank;
            bool in_backlog;    /* It is one of very many, so other domains are looked up first. */
            const char *tenant; /* NULL for the operator's own mail. */
            const char *relay;  /* The flow's provider, if that is not its domain's; or NULL. */
        } flow;                 /* SCHED_ARRIVED, SCHED_DUE */
        struct {
            struct sched_flow *flow;
            bool more;
        } claim; /* SCHED_ROW, SCHED_CLAIMED */
        struct {
            const char *domain, *hosts;
            enum sched_hosts state;
        } resolved;
        struct {
            const char *domain, *provider;
            size_t max_attempts; /* At once; 0 for any number. */
            bool domain_paused, provider_paused;
        } described;
        struct {
            const char *name;
            size_t allowance; /* Of its recipients that may be being sent at once. */
            bool paused;
        } tenant;
        struct sched_route route;
        struct {
            int64_t wait_ms;
            bool capped; /* By a warm-up, for so long that the flow's mail returns to the store. */
        } unroutable;
        struct {
            int64_t round_trip_ms;
            bool takes_next; /* It is faster if it has its next job before the last has ended. */
        } opened;
        struct {
            bool reached; /* A host answered, and would not have the connection. */
        } refused;
        struct {
            enum sched_ending how;
            bool bounced;           /* Its outcome is a refusal for good. */
            size_t most_recipients; /* That the next hop takes at once, if it has said so. */
        } ended;
        struct {
            const char *source;
            int64_t began_ms; /* Of the attempt. */
        } throttled;
        struct {
            const char *limiter;
            double gap_ms;
            int64_t age_ms;
        } slowdown;
        struct {
            const char *limiter;
            int64_t level, probe_gap_ms;
        } level;
        struct {
            const char *limiter;
            enum sched_permit permit;
            bool granted;
            int64_t retry_ms;
            int64_t elsewhere; /* For PERMIT_SLOT: the connections of other nodes, */
            bool surplus;      /* and whether this one has too many. */
        } answer;
    };
};

/* Its texts last until the next sched_next(). */
struct sched_action {
    enum sched_action_kind {
        SCHED_CLAIM,
        SCHED_RESOLVE,
        SCHED_DESCRIBE,
        SCHED_DESCRIBE_TENANT,
        SCHED_ROUTE,
        SCHED_SEND,
        SCHED_CLOSE,

        /* With these the scheduler lets go of the mail. */
        SCHED_RELEASE,  /* To the store. Say SCHED_DUE once it is there, if `again`. */
        SCHED_POSTPONE, /* By wait_ms, at no cost: it is in the way of other addresses' mail. */
        SCHED_DEFER,    /* With the failure of the last probe of its site. */

        SCHED_ASK,
        SCHED_SLOWED,
        SCHED_LEVEL_FOUND, /* To be remembered and shared. A level of 0 is to be forgotten. */
        SCHED_SITE_DOWN,   /* A probe has failed. Mail may be the next one after wait_ms. */
    } kind;
    struct sched_zone *zone;
    struct sched_mail *mail;
    int64_t slot;
    const char *domain;
    const char *name; /* The flow to claim, the hosts or tenant to describe, or a limiter's key. */
    int64_t wait_ms;
    union {
        struct {
            struct sched_flow *flow;
            size_t limit;
        } claim;
        bool hurry;        /* SCHED_RESOLVE */
        bool slot_is_open; /* SCHED_SEND: the slot has had a job before. */
        bool again;        /* SCHED_RELEASE */
        struct {
            enum sched_permit permit;
            bool wanted; /* If not, this only tells how many slots there are. */
            int64_t slots, limit;
            double gap_ms;
        } ask;
        double gap_ms; /* SCHED_SLOWED */
        struct {
            int64_t level, probe_gap_ms;
        } level;
    };
};

struct sched *sched_new(void);
void sched_free(struct sched **handle); /* It must have no flows and no slots. */
/* A new zone does not run. `owner` comes back from sched_zone_owner(). */
struct sched_zone *sched_add_zone(struct sched *sched, const char *name, void *owner);
void *sched_zone_owner(const struct sched_zone *zone);

void sched_apply(struct sched *sched, int64_t now_ms, const struct sched_event *event);
bool sched_next(struct sched *sched, int64_t now_ms, struct sched_action *action);
int64_t sched_deadline(const struct sched *sched); /* Or SCHED_NEVER. */

/* What carrying out an action needs to know. The texts last until the next event or action. */

struct sched_destination {
    const char *provider, *hosts;
    enum sched_hosts state;
    bool capped; /* The mail's flow waits for a warm-up cap already. */
};

/* For mail that is being routed or sent. False while its domain waits to be described. */
bool sched_destination_of(const struct sched_mail *mail, struct sched_destination *destination);
/* For mail that is to be sent: whether all that let it go still holds, with this route. */
bool sched_still_allows(const struct sched_mail *mail, const struct sched_route *route);
/* For mail that is being sent: the key of its site's limiter, and the name of its provider. */
const char *sched_site_of(const struct sched_mail *mail);
const char *sched_provider_of(const struct sched_mail *mail);
/* After SCHED_REFUSED: whether the mail is to be returned, and if not, whether its failure speaks
 * for its site. */
bool sched_excuses(const struct sched_mail *mail);
bool sched_site_is_down(const struct sched_mail *mail);

#endif
