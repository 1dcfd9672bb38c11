/* t/unit/sched_sim.h - a world for the scheduler: a store, DNS, senders and sites, on a simulated
 * clock. The same seed gives the same run.
 *
 * As it runs, it asserts that no limit is exceeded, that nothing paused leaves, that each row
 * leaves once, that no open connection idles while its mail waits, and that memory is bounded.
 * The store is searched only for tenants' mail, so any other that the scheduler forgets never
 * leaves. */
#ifndef GODWIT_T_UNIT_SCHED_SIM_H
#define GODWIT_T_UNIT_SCHED_SIM_H

#include "server/queue/sched/alarm.h"
#include "server/queue/sched/view.h"

enum { SIM_SITES = 600, SIM_DOMAINS = 4000, SIM_SOURCES = 3, SIM_ZONES = 2, SIM_SCAN_MS = 25 };
enum { SIM_TENANTS = 40 };

struct sim_tenant {
    size_t allowance;
    bool paused;

    int64_t delivered, last_ms;
    char name[16];
    char flows[FLOW_CLASSES][24];
};

struct sim_provider {
    struct sched_limits limits;
    bool paused;

    char name[16];
    int64_t slots[SIM_SOURCES], message_ms[SIM_SOURCES], connection_ms[SIM_SOURCES];
};

struct sim_site {
    int64_t connections; /* That it takes from each address; 0 for any number. */
    int64_t round_trip_ms;
    int64_t slow_ms; /* Added to each message. */
    bool down, takes_next;
    bool dead;            /* What counts as delivered to it is a hard bounce to the scheduler. */
    bool refuses_at_mail; /* It opens each connection, and then says that there are too many. */
    bool throttles[SIM_SOURCES];
    unsigned refusal_percent; /* Of connections, however few it has. */
    unsigned mishap_percent;  /* Of jobs: the connection breaks, or does not suit the domain. */
    struct sim_provider *provider;

    int64_t delivered, refused, sessions, peak, last_ms;
    int64_t open[SIM_SOURCES], slots[SIM_SOURCES], level, ceiling;
    char name[16];
};

struct sim_domain {
    struct sim_site *site;
    int zone;
    struct sched_limits limits;
    size_t max_attempts;
    int64_t lookup_ms;
    bool paused;

    int64_t delivered, last_ms, lookups;
    size_t attempts;
    int64_t slots[SIM_SOURCES], message_ms[SIM_SOURCES];
    TAILQ_HEAD(, sim_row) stored;
    char name[16];
};

struct sim {
    struct sched_zone_settings zone_settings; /* Of each zone. */
    int64_t record_ms;                        /* For the store to take an outcome. */
    int64_t retry_ms;                         /* After a deferral. */
    int64_t now_ms;
    uint64_t seed;

    int64_t submitted, delivered, deferred, postponed, claims, steps;
    int64_t delivered_from[SIM_SOURCES];
    size_t claimed, most_claimed, slots, most_slots;

    struct sched *sched;
    struct sched_zone *zones[SIM_ZONES];
    int64_t attempt_ms[SIM_ZONES];
    struct alarms happenings;
    struct sim_provider providers[SIM_SITES];
    struct sim_site sites[SIM_SITES];
    struct sim_domain domains[SIM_DOMAINS];
    struct sim_tenant tenants[SIM_TENANTS];
    bool searching;
    size_t tenant_count, site_count, domain_count, message_count;
    LIST_HEAD(, sim_row) held;
    LIST_HEAD(, sim_connection) connections;
    bool ran; /* The zones did, when they were last configured. */
};

/* Each of its zones runs, goes by MX, and has that capacity. */
struct sim *sim_new(uint64_t seed, size_t capacity);
/* Runs until all mail has left and all is forgotten, asserts that it is, and frees the world. */
void sim_finish(struct sim *sim);

struct sim_site *sim_add_site(struct sim *sim, int64_t connections, int64_t round_trip_ms);
struct sim_domain *sim_add_domain(struct sim *sim, struct sim_site *site);
struct sim_tenant *sim_add_tenant(struct sim *sim, size_t allowance);

struct sim_mail {
    struct sim_domain *domain;
    int messages, recipients; /* 0 recipients is 1. */
    const char
        *flow;   /* NULL is ordinary, "!" is urgent, a tenant has its own; any other is bulk. */
    bool stored; /* It is found in the store, as after a start. */
};

void sim_submit(struct sim *sim, struct sim_mail mail);
void sim_run(struct sim *sim, int64_t ms);
void sim_run_until_delivered(struct sim *sim, int64_t count);

/* After a change of the zone's settings or of pauses; or of limits or hosts, with `reloaded`. */
void sim_reconfigure(struct sim *sim, bool reloaded);
void sim_kill_sender(struct sim *sim);
void sim_apply(struct sim *sim, struct sched_event event);

#endif
