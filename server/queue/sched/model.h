/* server/queue/sched/model.h - the scheduler's state, for the files of this folder only.
 *
 *     store -> flow -> path queue -> slot
 *
 * A flow pages its rows in from the store (flow.c), and has the first few routed. Routed mail joins
 * its flow's queue on a path, which is the way from one source address to one site (path.c).
 * Providers take turns at the zone's connections, within a provider its paths do, and within a path
 * its queues do (turn.c). A path or queue that a limit holds back leaves the turns until that limit
 * changes or its alarm rings, so waiting costs nothing.
 *
 * Each tenant has a share in the zones, providers and paths that it uses (tenant.c). Wherever flows
 * or queues line up, those of one share stand together, and the shares take turns (rota.h).
 *
 * Events only note what happened. Flows and providers that they touch are reviewed later, from
 * sched_next(), and only a review frees a flow. */
#ifndef GODWIT_SERVER_QUEUE_SCHED_MODEL_H
#define GODWIT_SERVER_QUEUE_SCHED_MODEL_H

#include "base/alloc.h"
#include "base/buf.h"
#include "base/index.h"
#include "base/pace.h"
#include "server/queue/sched/alarm.h"
#include "server/queue/sched/rota.h"
#include "server/queue/sched/view.h"

TAILQ_HEAD(mail_list, sched_mail);
TAILQ_HEAD(flow_list, sched_flow);
TAILQ_HEAD(path_list, path);
TAILQ_HEAD(slot_list, slot);
TAILQ_HEAD(waiter_list, waiter);

/* Why a path or a queue cannot go. It waits until its list is woken, or until the time. */
struct obstacle {
    enum sched_bound bound;
    struct waiter_list *list; /* May be NULL. */
    struct limiter *limiter;  /* May be NULL. */
    int64_t until_ms;         /* 0 for no time. */
};

struct waiter {
    struct obstacle obstacle; /* BOUND_NONE while it does not wait. */
    TAILQ_ENTRY(waiter) link;
    struct alarm alarm;
    struct path *path;
    struct path_queue *queue; /* NULL if the whole path waits. */
    uint64_t served;          /* Its place among all waiters, by when each last sent mail. */
    int64_t served_ms;
};

/* It exists for as long as it has a share. */
struct sched_tenant {
    struct sched *sched;
    struct index_entry entry;
    LIST_ENTRY(sched_tenant) link;
    struct index shares;
    LIST_HEAD(, sched_flow) flows;
    size_t mail_count;
    bool paused;
    size_t allowance, sending;
    struct waiter_list for_allowance;
    struct overtaking {
        int64_t looked_ms, waited_ms;
        int64_t front_ms; /* Bulk mail that fell due after this waits. */
        bool holds;       /* Some has had to, since the last look. */
    } overtaking;
    bool to_wake;
    TAILQ_ENTRY(sched_tenant) wake_link;
    char name[];
};

/* Begins each of the three structs that follow. The operator's share is a member, `own`, of what it
 * is a share in, and the address of that is the key of each tenant's. */
struct share {
    struct sched_tenant *tenant; /* NULL for the operator. */
    const void *key;
    struct index_entry entry;
    size_t references;
};

struct zone_share {
    struct share base;
    struct rota_group to_claim[FLOW_CLASSES], to_route[FLOW_CLASSES];
    size_t working_flows, claiming, queues, jobs;
    struct waiter_list standing_back;
    bool stands_back;
    TAILQ_ENTRY(zone_share) link;
};

struct provider_share {
    struct share base;
    struct share_class {
        size_t active;
        struct flow_list held_up; /* Active, but behind a limit of their own domain. */
        STAILQ_HEAD(, dormant_flow) dormant;
    } classes[FLOW_CLASSES];
    size_t dormant_count;
    LIST_ENTRY(provider_share) link; /* While it has dormant flows. */
    uint64_t served;
};

struct path_share {
    struct share base;
    struct rota_group ready[FLOW_CLASSES];
    size_t sending;
    struct waiter_list for_allowance;
};

struct sched_zone {
    struct sched *sched;
    void *owner;
    LIST_ENTRY(sched_zone) link;
    struct sched_zone_settings settings; /* It owns `relay`. */
    TAILQ_ENTRY(sched_zone) work_link;
    bool has_work;
    uint64_t first_woken; /* The least `served` of the waiters that have just been woken. */
    struct alarm alarm;

    struct index domains, providers, paths, dormant, dormant_domains;
    LIST_HEAD(, domain) all_domains;
    LIST_HEAD(, provider) all_providers;
    struct rota to_claim[FLOW_CLASSES], to_route[FLOW_CLASSES];
    size_t flow_count, dormant_count, undescribed_flows, claims_waiting, claiming, routing;
    bool claim_bulk_next;

    TAILQ_HEAD(, provider) turns[FLOW_CLASSES];
    size_t providers_in_turn[FLOW_CLASSES], paths_in_turn;
    bool bulk_is_next;
    struct pace throttle;

    /* Retired slots are in none of these. */
    struct slot_list slots, idle, just_idle, wanting_next;
    size_t slot_count, busy, closing, stalled;
    size_t jobs, unrecorded;
    int64_t progress_ms; /* When a job last began or ended. */
    struct waiter_list for_room, for_spare;
    size_t waiting_for_room;

    struct zone_share own;
    size_t contenders; /* Shares that have routed mail or jobs. */
    TAILQ_HEAD(, zone_share) standing_back;
    char name[];
};

/* A site's MX hosts, kept once for all the domains that have them. */
struct hosts {
    struct index_entry entry;
    size_t references;
    char names[];
};

struct domain {
    struct sched_zone *zone;
    struct index_entry entry;
    LIST_ENTRY(domain) link;
    struct index flows;
    LIST_HEAD(, sched_flow) all_flows;

    struct hosts *hosts; /* NULL at first. If DNS has not told, the domain's own name. */
    enum sched_hosts hosts_state;
    int64_t resolved_ms;
    enum { LOOKUP_NONE, LOOKUP_PATIENT, LOOKUP_HURRIED } lookup;

    enum { UNDESCRIBED, DESCRIBING, DESCRIBED } description;
    struct provider *provider;
    bool paused;
    size_t attempts, max_attempts; /* Slots that have a job for it. */
    size_t most_recipients;
    struct waiter_list for_attempt;
    char name[];
};

struct sched_flow {
    struct domain *domain;
    struct index_entry entry;
    LIST_ENTRY(sched_flow) link;
    enum flow_class rank;
    struct provider *provider;             /* NULL until its domain has been described. */
    struct provider_share *provider_share; /* Likewise. */
    struct provider *relay; /* Stands in for the domain's provider, unless it is NULL. */
    struct zone_share *share;
    LIST_ENTRY(sched_flow) tenant_link;
    bool working; /* It does not rest behind a pause, a cap or a long wait. */

    /* Only so many of a provider's flows are active, and only those keep mail in memory. */
    enum { FLOW_INACTIVE, FLOW_ACTIVE, FLOW_HELD_UP, FLOW_ASLEEP } state;
    TAILQ_ENTRY(sched_flow) held_up_link;
    struct alarm alarm; /* Ends the sleep, or the wait before routing. */
    int64_t held_until_ms;
    bool capped;

    struct mail_list unrouted;
    LIST_HEAD(, path_queue) queues;
    size_t unrouted_count, routing, routed, sending, jobs, queue_count;
    const void *last_message;   /* To be added. It is only compared. */
    const void *routed_message; /* Likewise, to be routed. */
    unsigned postpone_credit;

    bool in_store; /* The store may have due rows that are not claimed. */
    bool behind;   /* It has more than a page of them, so new mail queues up after those. */
    bool in_backlog, claiming;
    size_t page, intake;
    int64_t second;
    size_t sent, sent_before; /* In that second, and in the one before. */
    bool shares_transactions;
    bool has_outcome;
    int64_t bounce_lead; /* Of its latest outcomes, the bounces less the others. */
    int64_t reached_ms;  /* When the mail of its last outcome fell due; before that, its first. */

    bool to_review;
    TAILQ_ENTRY(sched_flow) review_link;
    struct rota_member to_claim, to_route;
    char name[];
};

/* One provider within one zone. */
struct provider {
    struct sched_zone *zone;
    struct index_entry entry;
    LIST_ENTRY(provider) link;
    size_t references;
    bool is_relay; /* Of some flows, and not of any domain. */
    bool paused, to_review;
    TAILQ_ENTRY(provider) review_link;
    struct provider_class {
        size_t active;
        struct path_list turns;
    } classes[FLOW_CLASSES];
    struct provider_share own;
    LIST_HEAD(, provider_share) with_dormant;
    TAILQ_ENTRY(provider) turn_links[FLOW_CLASSES];
    LIST_HEAD(, path) paths;
    size_t busy, stalled; /* Slots. */
    bool takes_mail;      /* Its last job to end was over a connection, and did not stall. */
    char name[];
};

enum scope_kind { SCOPE_DOMAIN, SCOPE_PROVIDER, SCOPE_SITE, SCOPES };

/* A site's window, from one source address; see window.c. */
struct window {
    int64_t size, level;
    int64_t ceiling;     /* The highest that any of its paths has, */
    uint64_t generation; /* by these settings. */
    bool shrunk;         /* Since it last grew. */
    int64_t probe_gap_ms, probe_at_ms, refused_ms;
    int64_t dialing, established;
    int64_t proven;          /* The most that have been open at once, since it last shrank. */
    int64_t doubts, doubted; /* Refusals that may be chance, and how many it then had. */
    int64_t lone_refusals;   /* With no other connection there, since one last carried mail. */
    bool worked;
    int64_t down_since_ms, failed_ms; /* The first is 0 unless the site is down. */
    int64_t next_dial_ms;
};

/* What one source address has sent to one domain, provider or site, from all zones. */
struct limiter {
    struct index_entry entry;
    LIST_ENTRY(limiter) link;
    enum scope_kind kind;
    size_t references;
    struct alarm expiry;
    int64_t needed_until_ms;
    bool limited; /* By a setting. */

    int64_t slots, closing;
    TAILQ_HEAD(, slot_scope) idle;
    struct pace messages, connections;
    struct waiter_list waiters;
    int64_t waiting_for_slot;
    struct reservation {               /* See limiter_reserve(). */
        const struct sched_zone *zone; /* NULL once it has been used. */
        enum sched_bound bound;
        uint64_t served;
        int64_t until_ms;
        unsigned passed; /* A bit for each bound that has lifted meanwhile. */
    } reservation;

    double slow_gap_ms; /* 0 unless a reply has slowed it down. */
    int64_t slowed_ms, recovered_ms;
    double booked_until_ms; /* For mail that was postponed. */

    struct permit {
        int64_t good_until_ms, ask_at_ms;
    } permits[PERMITS];
    bool leasing, surplus;
    int64_t leased_limit, elsewhere;

    struct window window;
    char key[]; /* "KIND SOURCE NAME". A site's kind ends with ":PORT" if it has a port. */
};

struct scope {
    struct limiter *limiter; /* NULL for a domain that has no limits of this sort. */
    struct sched_limits limits;
};

/* A domain that limits its connections has a path of its own. */
struct path {
    struct sched_zone *zone;
    struct provider *provider;
    struct index_entry entry;
    LIST_ENTRY(path) link;
    const char *site, *source; /* These point into `key`. */
    struct scope scopes[SCOPES];
    int64_t first_window, messages_per_connection;
    uint64_t generation;

    struct rota ready[FLOW_CLASSES];
    struct path_share own;
    LIST_HEAD(, path_queue) standing_back;
    bool bulk_is_next;
    size_t queue_count, routed;
    struct waiter waiter;
    enum sched_bound queue_bound; /* What the last of its queues to wait did so for. */
    bool in_turn;
    enum flow_class turn_class;
    TAILQ_ENTRY(path) turn_link;

    struct slot_list idle;
    size_t slot_count;
    int64_t progress_ms, round_trip_ms; /* The second is -1 until a connection has opened. */
    int64_t connections_opened, messages_sent;
    char key[];
};

/* One flow's routed mail for one path. */
struct path_queue {
    struct sched_flow *flow;
    struct path *path;
    LIST_ENTRY(path_queue) link;
    struct mail_list mail;
    size_t length;
    struct scope domain_rate;
    struct waiter waiter;
    struct path_share *share;
    struct rota_member ready; /* While it does not wait. */
    LIST_ENTRY(path_queue) standing_back_link;
    bool waited_for_allowance; /* Since it was last served. */
    bool has_spare_turn;       /* It need not stand back at its next turn. */
};

struct slot {
    int64_t id;
    struct index_entry entry;
    struct path *path;
    enum { SLOT_DIALING, SLOT_OPEN, SLOT_FAILED } connection;
    size_t jobs, mail;
    struct domain *domains[2]; /* Of its jobs, in order; or NULL. */
    int64_t messages, turn;    /* The second counts those since another path could have had it. */
    bool takes_next, blocked;
    bool probes, excused, stalled;
    bool ending, close_asked, closed, retired;

    struct sched_tenant *dialer; /* Whose job it is being opened for. */
    struct alarm dial_alarm;
    size_t uncounted; /* Mail that no longer counts against the dialer's allowance. */

    /* Which of the lists it is in. */
    bool idle, closing;
    struct slot_list *pending;
    TAILQ_ENTRY(slot) link, zone_idle_link, path_idle_link, pending_link;
    struct slot_scope {
        TAILQ_ENTRY(slot_scope) idle_link;
        struct slot *slot;
    } scopes[SCOPES];
};

struct sched {
    int64_t now_ms, reloaded_ms;
    struct sched_settings settings;
    uint64_t generation; /* Of the pauses and settings. */
    struct alarms alarms;
    STAILQ_HEAD(, pending_action) actions;
    struct pending_action *last_action;

    LIST_HEAD(, sched_zone) zones;
    TAILQ_HEAD(, sched_zone) with_work;
    struct flow_list flows_to_review;
    TAILQ_HEAD(, provider) providers_to_review;
    struct index hosts, limiters, slots, tenants;
    LIST_HEAD(, sched_tenant) all_tenants;
    TAILQ_HEAD(, sched_tenant) tenants_to_wake;
    LIST_HEAD(, limiter) all_limiters;
    size_t mail_count, level_count, object_count;
    uint64_t last_order;
    int64_t last_slot;
    struct buf key; /* For making one. */
};

/* sched.c */
void sched_emit(struct sched *sched, struct sched_action action); /* Copies its texts. */
void *sched_allocate(struct sched *sched, size_t size);           /* Zeroed, and counted. */
void sched_deallocate(struct sched *sched, void *object);
void zone_note_work(struct sched_zone *zone);
void zone_wake_at(struct sched_zone *zone, int64_t at_ms);

/* domain.c */
struct domain *domain_get(struct sched_zone *zone, const char *name);
void domain_free_if_unused(struct domain *domain);
/* If not, it asks for what is missing, and touches the flows once that has come. */
bool domain_is_described(struct domain *domain, bool hurry);
void domain_inherit_hosts(struct domain *domain, struct hosts *hosts, int64_t resolved_ms);
void domain_forget_description(struct domain *domain);
void domains_resolved(struct sched *sched, const struct sched_event *event);
void domain_described(const struct sched_event *event);
void hosts_release(struct sched *sched, struct hosts *hosts);

/* tenant.c. A NULL tenant or name stands for the operator. */
struct sched_tenant *sched_tenant_find(const struct sched *sched, const char *name);
struct sched_tenant *sched_tenant_get(struct sched *sched, const char *name); /* Give it a share. */
void tenant_described(struct sched *sched, const struct sched_event *event);
void tenants_describe_again(struct sched *sched);
void tenant_wake_next(struct sched_tenant *tenant);
void *share_find(const struct sched_tenant *tenant,
                 const struct share *own); /* Not the operator's. */
void *share_hold(struct sched_tenant *tenant, struct share *own, size_t size);
void share_release(struct share *share);
struct obstacle allowance_obstacle(const struct path_queue *queue, bool needs_slot);
size_t allowance_for_job(const struct path_share *share); /* How many recipients it may have. */
void allowance_charge(struct sched_mail *mail,
                      struct path_share *share); /* Once it has its slot, */
void allowance_refund(struct sched_mail *mail);  /* and before it leaves that. */
void allowance_end_dial(struct slot *slot);
struct zone_share *zone_share_hold(struct sched_zone *zone, struct sched_tenant *tenant);
void zone_share_count(const struct sched_flow *flow, int queues, int jobs); /* Adds these. */
bool zone_share_stand_back(struct path_queue *queue); /* True if the queue now waits. */
void zone_give_spare_turn(struct sched_zone *zone);   /* To a share that stands back. */

/* overtaking.c */
void overtaking_note_outcome(const struct sched_mail *mail, bool bounced);
struct obstacle overtaking_obstacle(const struct path_queue *queue); /* For a tenant's queue. */

/* provider.c */
struct provider *provider_hold(struct sched_zone *zone, const char *name);
void provider_release(struct provider *provider); /* It may be NULL. */
void provider_add_flow(struct provider *provider, struct sched_flow *flow);
void provider_remove_flow(struct sched_flow *flow); /* Harmless if it has none. */
void provider_touch(struct provider *provider);
void provider_review(struct provider *provider);
bool provider_activate(struct sched_flow *flow); /* False if there is no room. */
void provider_deactivate(struct sched_flow *flow);
/* An active flow waits for its own domain until then, or with 0, no longer does. */
void provider_note_held_up(struct sched_flow *flow, int64_t until_ms);
bool provider_has_dormant(const struct sched_flow *flow);
/* Keeps the flow's name until there is room for it. False if too many are kept already. */
bool provider_keep_dormant(const struct sched_flow *flow);
bool zone_has_dormant(struct sched_zone *zone, const char *domain, const char *flow);
const struct provider *zone_dormant_provider(const struct sched_zone *zone, const char *domain);

/* flow.c */
struct sched_flow *flow_find(const struct sched_zone *zone, const char *domain, const char *name);
struct sched_flow *flow_get(struct sched_zone *zone, const char *domain, const char *name,
                            enum flow_class rank, struct sched_tenant *tenant);
void flow_set_relay(struct sched_flow *flow, const char *name);
void flow_touch(struct sched_flow *flow);
void flow_review(struct sched_flow *flow);
void flow_unroute(struct sched_flow *flow);
/* These take mail that the flow has in none of its lists and counts. */
void flow_put_back(struct sched_mail *mail);
void flow_let_go(struct sched_mail *mail);
void flow_note_sent(struct sched_flow *flow, size_t recipients);
void flow_mail_arrived(const struct sched_event *event);
void flow_rows_due(const struct sched_event *event);
void flow_add(struct sched_flow *flow, struct sched_mail *mail);
void flow_claim_ended(struct sched_flow *flow, bool more);
void flow_mail_withdrawn(struct sched_mail *mail);
void flow_mail_routed(struct sched_mail *mail, const struct sched_route *route);
void flow_mail_unroutable(struct sched_mail *mail, int64_t wait_ms, bool capped);
/* Each is false if there is nothing to do. */
bool zone_route_next(struct sched_zone *zone);
bool zone_claim_next(struct sched_zone *zone);

/* path.c */
static inline struct path_queue *queue_of(struct rota_member *ready) /* It may be NULL. */
{
    return ready != NULL ? CONTAINER_OF(ready, struct path_queue, ready) : NULL;
}

bool path_is_for(const struct path *path, const struct domain *domain,
                 const struct sched_route *route);
void path_free_if_unused(struct path *path);
void path_add_mail(struct sched_mail *mail, const struct sched_route *route);
void path_remove_mail(struct sched_mail *mail); /* This may free its queue, and its path. */
struct path_queue *path_next_queue(const struct path *path); /* NULL if none is ready. */
void path_note_served(struct path_queue *queue); /* It and its path go to the end of the turns. */
struct path *zone_next_path(const struct sched_zone *zone); /* Or NULL. */
void waiter_wait(struct waiter *waiter, struct obstacle obstacle);
void waiter_wake(struct waiter *waiter); /* Harmless if it does not wait. */
void waiters_wake(struct waiter_list *list);
void waiters_wake_first(struct waiter_list *list); /* Ahead of those that are in turn. */
/* The limit of the queue's own, or else that of its path. */
const struct obstacle *queue_obstacle(const struct path_queue *queue);

/* turn.c */
bool zone_send_next(struct sched_zone *zone); /* False if there is nothing to do. */
bool zone_is_full(const struct sched_zone *zone);

/* slot.c */
size_t zone_slot_limit(const struct sched_zone *zone);
struct slot *slot_new(struct path *path);
bool slot_serves(const struct slot *slot, const struct domain *domain); /* With a job, now. */
void slot_begin_job(struct slot *slot, struct path_queue *queue);
void slot_close(struct slot *slot); /* It is idle. */
void slot_set_pending(struct slot *slot, struct slot_list *list);
void slot_mail_ended(const struct sched_event *event);
void slot_apply(struct sched *sched, const struct sched_event *event);

/* limiter.c */
struct limiter *limiter_hold(struct sched *sched, enum scope_kind kind, const char *source,
                             const char *name);
struct limiter *limiter_hold_site(struct sched *sched, const struct sched_route *route);
struct limiter *limiter_hold_key(struct sched *sched, const char *key); /* NULL if malformed. */
void limiter_release(struct sched *sched, struct limiter *limiter);     /* It may be NULL. */
void limiter_free(struct sched *sched, struct limiter *limiter);
double limiter_slow_gap_ms(const struct sched *sched, const struct limiter *limiter);
/* Each is BOUND_NONE if the scope allows one more now. */
struct obstacle scope_message_obstacle(struct sched *sched, const struct scope *scope);
struct obstacle scope_connection_obstacle(struct sched *sched, const struct scope *scope);
/* The same for the part that other nodes have a say in. Each may ask them. */
struct obstacle scope_permit_obstacle(struct sched *sched, const struct scope *scope,
                                      enum sched_permit permit);
void limiter_reserve(const struct waiter *waiter); /* As it is woken. */
struct obstacle scope_reserved_obstacle(const struct scope *scope, const struct sched_zone *zone,
                                        bool needs_slot);
void scope_end_reservation(const struct scope *scope, const struct sched_zone *zone);
void scope_charge_message(struct sched *sched, const struct scope *scope);
void scope_refund_message(struct sched *sched, const struct scope *scope);
void scope_count_slot(struct sched *sched, const struct scope *scope, int change);
int64_t scope_book_ms(struct sched *sched, const struct scope *scope);
void limiter_apply(struct sched *sched, const struct sched_event *event);

/* window.c */
int64_t window_size(const struct path *path);
struct obstacle window_obstacle(struct path *path);
int64_t window_shared_limit(const struct scope *scope); /* 0 if the node need not ask others. */
void window_note_ceiling(struct path *path);
void window_note_dial(struct slot *slot);
void window_note_opened(struct slot *slot);
bool window_note_refused(struct slot *slot, bool reached); /* False if the mail has failed. */
void window_note_gone(struct slot *slot);
bool window_speaks_for(const struct path *path, const struct sched_mail *mail);
void window_hear_level(struct sched *sched, const struct sched_event *event);
int64_t window_needed_until_ms(const struct sched *sched, const struct window *window);

#endif
