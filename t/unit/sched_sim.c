#include "t/unit/sched_sim.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "t/unit/unit.h"

enum {
    IDLE_MS = 5000,
    PATIENCE_MS = 2000,
    CATCH_UP_MS = 11, /* By which a late message lets the next be early. */
    MESSAGES_PER_CONNECTION = 100,
    STALL_MS = 300,
    SILENT_DIAL_MS = 3000,
};

/* Check reports each assertion that passes, and that would take most of the time. */
#define require(condition, complaint)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("%s", complaint);                                                         \
    } while (0)

struct sim_row {
    struct sched_mail mail;
    struct sim_domain *domain;
    const char *flow;
    int source;
    int64_t due_ms;
    TAILQ_ENTRY(sim_row) stored_link;
    LIST_ENTRY(sim_row) held_link;
};

struct sim_connection {
    LIST_ENTRY(sim_connection) link;
    int64_t slot;
    struct sim_site *site;
    struct sim_domain *owner; /* If it counts against a domain's limit. */
    int source, zone;
    enum { DIALING, OPEN, GONE } state;
    struct sim_row *jobs[2];
    int64_t given, messages, idle_since_ms, progress_ms;
    bool close_asked, counted;
};

struct happening {
    struct alarm alarm;
    void (*happen)(struct sim *sim, const struct happening *happening);
    struct sim_row *row;
    struct sim_domain *domain;
    const char *flow;
    struct sched_flow *claimer;
    int64_t number;
};

static const char *const source_names[SIM_SOURCES] = { "192.0.2.1", "192.0.2.2", "192.0.2.3" };

static uint32_t roll(struct sim *sim, uint32_t bound)
{
    return seeded_below(&sim->seed, bound);
}

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static void after(struct sim *sim, int64_t ms, struct happening happening)
{
    struct happening *copy = xmalloc(sizeof *copy);
    *copy = happening;
    alarm_set(&sim->happenings, &copy->alarm, sim->now_ms + ms);
}

static void tell_in(struct sim *sim, int zone, struct sched_event event)
{
    event.zone = sim->zones[zone];
    sched_apply(sim->sched, sim->now_ms, &event);
}

static void tell(struct sim *sim, struct sched_event event)
{
    tell_in(sim, 0, event);
}

static struct sim_row *row_of(struct sched_mail *mail)
{
    return mail != NULL ? CONTAINER_OF(mail, struct sim_row, mail) : NULL;
}

static struct sim_domain *domain_named(struct sim *sim, const char *name)
{
    return &sim->domains[strtol(name + 1, NULL, 10)];
}

static struct sim_site *site_named(struct sim *sim, const char *name)
{
    return &sim->sites[strtol(name + 1, NULL, 10)];
}

/* A domain whose hosts are late stands in for them, but its mail still goes to its real site. */
static struct sim_site *site_of(struct sim *sim, const char *hosts)
{
    return hosts[0] == 'd' ? domain_named(sim, hosts)->site : site_named(sim, hosts);
}

/* The store */

/* A tenant's flow is "@", its number, a space and then a name like the operator's. */
static struct sim_tenant *tenant_of(struct sim *sim, const char *flow)
{
    return flow[0] == '@' ? &sim->tenants[strtol(flow + 1, NULL, 10)] : NULL;
}

static const char *tenant_name(struct sim *sim, const char *flow)
{
    return flow[0] == '@' ? tenant_of(sim, flow)->name : NULL;
}

static enum flow_class class_of(const char *flow)
{
    flow = flow[0] == '@' ? strchr(flow, ' ') + 1 : flow;
    return flow[0] == '\0' ? FLOW_ORDINARY : strcmp(flow, "!") == 0 ? FLOW_URGENT : FLOW_BULK;
}

static void tell_due(struct sim *sim, const struct sim_domain *domain, const char *flow)
{
    tell_in(sim, domain->zone,
            (struct sched_event){
                .kind = SCHED_DUE,
                .flow = { domain->name, flow, class_of(flow), true, tenant_name(sim, flow) } });
}

static void on_search(struct sim *sim, const struct happening *happening)
{
    const struct sim_row *row;
    for (size_t i = 0; i < sim->domain_count; i++)
        TAILQ_FOREACH (row, &sim->domains[i].stored, stored_link)
            if (tenant_of(sim, row->flow) != NULL && !tenant_of(sim, row->flow)->paused)
                tell_due(sim, row->domain, row->flow);
    sim->searching = sim->delivered < sim->submitted;
    if (sim->searching)
        after(sim, SECOND_MS, (struct happening){ .happen = on_search });
}

static void hold(struct sim *sim, struct sim_row *row)
{
    row->mail.due_ms = row->due_ms;
    LIST_INSERT_HEAD(&sim->held, row, held_link);
    if (++sim->claimed > sim->most_claimed)
        sim->most_claimed = sim->claimed;
}

static void let_go(struct sim *sim, struct sim_row *row)
{
    require(row->mail.state == MAIL_OUTSIDE, "the scheduler broke its contract");
    LIST_REMOVE(row, held_link);
    sim->claimed--;
}

static void on_due(struct sim *sim, const struct happening *happening)
{
    struct sim_row *row = happening->row;
    TAILQ_INSERT_TAIL(&row->domain->stored, row, stored_link);
    tell_due(sim, row->domain, row->flow);
}

static void store(struct sim *sim, struct sim_row *row, int64_t wait_ms)
{
    let_go(sim, row);
    if (wait_ms > 0)
        row->due_ms = sim->now_ms + wait_ms;
    after(sim, wait_ms + 2, (struct happening){ .happen = on_due, .row = row });
}

static void on_claimed(struct sim *sim, const struct happening *claim)
{
    int64_t count = 0;
    for (struct sim_row *next, *row = TAILQ_FIRST(&claim->domain->stored);
         row != NULL && count < claim->number; row = next) {
        next = TAILQ_NEXT(row, stored_link);
        if (strcmp(row->flow, claim->flow) != 0)
            continue;
        TAILQ_REMOVE(&claim->domain->stored, row, stored_link);
        hold(sim, row);
        tell(sim, (struct sched_event){
                      .kind = SCHED_ROW, .mail = &row->mail, .claim.flow = claim->claimer });
        count++;
    }
    tell(sim, (struct sched_event){ .kind = SCHED_CLAIMED,
                                    .claim = { claim->claimer, count == claim->number } });
    free((char *)claim->flow);
}

static void on_recorded(struct sim *sim, const struct happening *happening)
{
    tell_in(sim, (int)happening->number, (struct sched_event){ .kind = SCHED_RECORDED });
}

/* DNS and settings */

static void on_resolved(struct sim *sim, const struct happening *lookup)
{
    tell(sim, (struct sched_event){ .kind = SCHED_RESOLVED,
                                    .resolved = { lookup->domain->name, lookup->domain->site->name,
                                                  (enum sched_hosts)lookup->number } });
}

static void resolve(struct sim *sim, struct sim_domain *domain)
{
    struct happening lookup = { .happen = on_resolved, .domain = domain, .number = HOSTS_KNOWN };
    domain->lookups++;
    after(sim, domain->lookup_ms, lookup);
    lookup.number = HOSTS_LATE;
    if (domain->lookup_ms > PATIENCE_MS)
        after(sim, PATIENCE_MS, lookup);
}

static void describe(struct sim *sim, const struct sim_domain *domain, const char *hosts)
{
    const struct sim_provider *provider = hosts[0] == 'd' ? NULL : site_of(sim, hosts)->provider;
    tell_in(sim, domain->zone,
            (struct sched_event){ .kind = SCHED_DESCRIBED,
                                  .described = { domain->name,
                                                 provider != NULL ? provider->name : hosts,
                                                 domain->max_attempts, domain->paused,
                                                 provider != NULL && provider->paused } });
}

static void describe_tenant(struct sim *sim, const struct sim_tenant *tenant)
{
    tell(sim,
         (struct sched_event){ .kind = SCHED_TENANT_DESCRIBED,
                               .tenant = { tenant->name, tenant->allowance, tenant->paused } });
}

/* False if it must wait. Mail does so here until its hosts are known, as if a pause asked for it.
 */
static bool find_route(struct sim *sim, const struct sim_row *row, struct sched_route *route)
{
    struct sched_destination destination;
    if (!sched_destination_of(&row->mail, &destination) || destination.state != HOSTS_KNOWN)
        return false;
    struct sim_site *site = site_of(sim, destination.hosts);
    int64_t told = site->provider->limits.connections;
    int64_t widest = larger(larger(told, row->domain->limits.connections), SCHED_POLITE_WINDOW);
    site->ceiling = larger(site->ceiling, widest);
    *route = (struct sched_route){
        .provider = destination.provider,
        .site = site->name,
        .source = source_names[row->source],
        .other_source = "",
        .domain_limits = row->domain->limits,
        .provider_limits = site->provider->limits,
        .first_window = told,
        .widest_window = widest,
        .messages_per_connection = MESSAGES_PER_CONNECTION,
    };
    return true;
}

static void on_loaded(struct sim *sim, const struct happening *load)
{
    struct sched_event event = { .kind = SCHED_ROUTED, .mail = &load->row->mail };
    if (!find_route(sim, load->row, &event.route)) {
        event.kind = SCHED_UNROUTABLE;
        event.unroutable.wait_ms = 500;
        event.unroutable.capped = false;
    }
    tell(sim, event);
}

/* Senders and sites */

static struct sim_connection *connection_of(const struct sim *sim, int64_t slot)
{
    struct sim_connection *connection;
    LIST_FOREACH (connection, &sim->connections, link)
        if (connection->slot == slot)
            break;
    return connection;
}

static void tell_slot(struct sim *sim, enum sched_event_kind kind, int64_t slot)
{
    tell(sim, (struct sched_event){ .kind = kind, .slot = slot });
}

enum fate { DELIVERED, DEFERRED, RETURNED, UNFIT };

static void end_row(struct sim *sim, struct sim_site *site, struct sim_row *row, enum fate fate)
{
    enum sched_ending how = fate == UNFIT      ? ENDED_UNFIT
                            : fate == RETURNED ? ENDED_RETURNED
                                               : ENDED_SETTLED;
    tell(sim, (struct sched_event){
                  .kind = SCHED_ENDED,
                  .mail = &row->mail,
                  .ended = { .how = how, .bounced = fate == DELIVERED && site->dead } });
    if (fate == DEFERRED) {
        sim->deferred++;
        store(sim, row, sim->retry_ms);
    } else if (fate == DELIVERED) {
        sim->delivered++;
        sim->delivered_from[row->source]++;
        site->delivered++;
        row->domain->delivered++;
        site->last_ms = row->domain->last_ms = sim->now_ms;
        struct sim_tenant *tenant = tenant_of(sim, row->flow);
        if (tenant != NULL) {
            tenant->delivered++;
            tenant->last_ms = sim->now_ms;
        }
        let_go(sim, row);
        free(row); /* So a row that left twice is a use after free. */
    }
}

static bool serves(const struct sim_connection *connection, const struct sim_domain *domain)
{
    return connection->jobs[0] != NULL && connection->jobs[0]->domain == domain;
}

static void end_job(struct sim *sim, struct sim_connection *connection, enum fate fate)
{
    struct sim_row *leader = connection->jobs[0];
    connection->jobs[0] = connection->jobs[1];
    connection->jobs[1] = NULL;
    connection->idle_since_ms = connection->progress_ms = sim->now_ms;
    leader->domain->attempts -= !serves(connection, leader->domain);
    for (struct sched_mail *next, *each = leader->mail.companion; each != NULL; each = next) {
        next = each->companion;
        end_row(sim, connection->site, row_of(each), fate == UNFIT ? RETURNED : fate);
    }
    end_row(sim, connection->site, leader, fate);
    if (fate == DELIVERED || fate == DEFERRED)
        after(sim, sim->record_ms,
              (struct happening){ .happen = on_recorded, .number = connection->zone });
}

static void drop(struct sim *sim, struct sim_connection *connection)
{
    tell_slot(sim, SCHED_CLOSING, connection->slot);
    while (connection->jobs[0] != NULL)
        end_job(sim, connection, RETURNED);
    connection->site->open[connection->source] -= connection->counted;
    connection->site->slots[connection->source]--;
    connection->site->provider->slots[connection->source]--;
    if (connection->owner != NULL)
        connection->owner->slots[connection->source]--;
    sim->slots--;
    tell_slot(sim, SCHED_CLOSED, connection->slot);
    LIST_REMOVE(connection, link);
    free(connection);
}

static void on_quit(struct sim *sim, const struct happening *quit)
{
    struct sim_connection *connection = connection_of(sim, quit->number);
    if (connection != NULL)
        drop(sim, connection);
}

static void quit(struct sim *sim, struct sim_connection *connection)
{
    connection->state = GONE;
    after(sim, connection->site->round_trip_ms,
          (struct happening){ .happen = on_quit, .number = connection->slot });
}

static void on_idle_over(struct sim *sim, const struct happening *idle)
{
    struct sim_connection *connection = connection_of(sim, idle->number);
    if (connection != NULL && connection->state == OPEN && connection->jobs[0] == NULL &&
        sim->now_ms - connection->idle_since_ms >= IDLE_MS)
        quit(sim, connection);
}

static void refuse(struct sim *sim, struct sim_connection *connection)
{
    connection->site->refused++;
    tell(sim, (struct sched_event){ .kind = SCHED_REFUSED,
                                    .slot = connection->slot,
                                    .refused = { !connection->site->down } });
    end_job(sim, connection, sched_excuses(&connection->jobs[0]->mail) ? RETURNED : DEFERRED);
    drop(sim, connection);
}

static void on_reply(struct sim *sim, const struct happening *reply);

static void begin_transaction(struct sim *sim, const struct sim_connection *connection)
{
    const struct sim_site *site = connection->site;
    after(sim, site->round_trip_ms + SIM_SCAN_MS + site->slow_ms,
          (struct happening){ .happen = on_reply, .number = connection->slot });
}

static void on_reply(struct sim *sim, const struct happening *reply)
{
    struct sim_connection *connection = connection_of(sim, reply->number);
    if (connection == NULL)
        return;
    const struct sim_site *site = connection->site;
    if (site->refuses_at_mail && connection->messages == 0) {
        refuse(sim, connection);
        return;
    }
    if (site->down || roll(sim, 100) < site->mishap_percent) {
        if (connection->messages > 0 && roll(sim, 2) == 0)
            end_job(sim, connection, UNFIT);
        drop(sim, connection);
        return;
    }
    if (site->throttles[connection->source])
        tell(sim, (struct sched_event){
                      .kind = SCHED_THROTTLED,
                      .mail = &connection->jobs[0]->mail,
                      .throttled = { source_names[connection->source],
                                     sim->now_ms - site->round_trip_ms - SIM_SCAN_MS } });
    connection->messages++;
    end_job(sim, connection, site->throttles[connection->source] ? DEFERRED : DELIVERED);
    if (connection->jobs[0] != NULL)
        begin_transaction(sim, connection);
    else
        after(sim, IDLE_MS, (struct happening){ .happen = on_idle_over, .number = reply->number });
}

static void on_ready(struct sim *sim, const struct happening *ready)
{
    struct sim_connection *connection = connection_of(sim, ready->number);
    if (connection == NULL)
        return;
    connection->state = OPEN;
    tell(sim, (struct sched_event){
                  .kind = SCHED_OPENED,
                  .slot = connection->slot,
                  .opened = { connection->site->round_trip_ms, connection->site->takes_next } });
    begin_transaction(sim, connection);
}

static void on_greeting(struct sim *sim, const struct happening *greeting)
{
    struct sim_connection *connection = connection_of(sim, greeting->number);
    if (connection == NULL)
        return;
    struct sim_site *site = connection->site;
    int64_t *open = &site->open[connection->source];
    if (site->down || (site->connections > 0 && *open >= site->connections) ||
        (site->refusal_percent > 0 && roll(sim, 100) < site->refusal_percent)) {
        refuse(sim, connection);
        return;
    }
    connection->counted = true;
    site->sessions++;
    if (++*open > site->peak)
        site->peak = *open;
    after(sim, 4 * site->round_trip_ms,
          (struct happening){ .happen = on_ready, .number = connection->slot });
}

static void check_gap(const struct sim *sim, int64_t *last_ms, double gap_ms)
{
    require(*last_ms == 0 || (double)(sim->now_ms - *last_ms + CATCH_UP_MS) >= gap_ms,
            "a rate was exceeded");
    *last_ms = gap_ms > 0 ? sim->now_ms : 0;
}

/* A zone may have one spare connection for each that hangs, up to as many again. */
static void check_zone_has_room(const struct sim *sim, int zone)
{
    size_t open = 0, hanging = 0, capacity = sim->zone_settings.capacity;
    const struct sim_connection *each;
    LIST_FOREACH (each, &sim->connections, link) {
        open += each->zone == zone;
        hanging += each->zone == zone && each->jobs[0] != NULL &&
                   sim->now_ms - each->progress_ms >= STALL_MS;
    }
    require(open < capacity + hanging && open < 2 * capacity, "the zone has too many");
}

static struct sim_connection *dial(struct sim *sim, int64_t slot, struct sim_site *site,
                                   const struct sim_row *row)
{
    int source = row->source;
    struct sim_domain *owner = row->domain->limits.connections > 0 ? row->domain : NULL;
    struct sim_provider *provider = site->provider;
    int64_t most = provider->limits.connections;
    require(most == 0 || provider->slots[source] < most, "a provider has too many");
    require(site->slots[source] < site->ceiling, "a site has too many");
    require(owner == NULL || ++owner->slots[source] <= owner->limits.connections,
            "a domain has too many connections");
    check_zone_has_room(sim, row->domain->zone);
    check_gap(sim, &provider->connection_ms[source], provider->limits.connection_gap_ms);
    struct sim_connection *connection = xmalloc(sizeof *connection);
    *connection = (struct sim_connection){ .slot = slot,
                                           .site = site,
                                           .owner = owner,
                                           .source = source,
                                           .zone = row->domain->zone,
                                           .state = DIALING };
    LIST_INSERT_HEAD(&sim->connections, connection, link);
    provider->slots[source]++;
    site->slots[source]++;
    if (++sim->slots > sim->most_slots)
        sim->most_slots = sim->slots;
    after(sim, 2 * site->round_trip_ms + 1,
          (struct happening){ .happen = on_greeting, .number = slot });
    return connection;
}

/* Mail for a connection that has long been dialing does not count. */
static void check_allowance(struct sim *sim, const struct sim_tenant *tenant, size_t recipients)
{
    const struct sim_connection *each;
    LIST_FOREACH (each, &sim->connections, link)
        for (int i = 0; i < 2 && each->jobs[i] != NULL; i++)
            if (tenant_of(sim, each->jobs[i]->flow) == tenant &&
                (each->state != DIALING || sim->now_ms - each->progress_ms < SILENT_DIAL_MS))
                for (const struct sched_mail *mail = &each->jobs[i]->mail; mail != NULL;
                     mail = mail->companion)
                    recipients++;
    require(!tenant->paused, "the tenant is paused");
    require(recipients <= tenant->allowance, "a tenant has more than its allowance");
}

static void send_job(struct sim *sim, const struct sched_action *action)
{
    struct sim_row *row = row_of(action->mail);
    struct sim_domain *domain = row->domain;
    struct sched_route route;
    require(find_route(sim, row, &route) && sched_still_allows(&row->mail, &route),
            "the scheduler broke its contract");
    struct sim_site *site = site_named(sim, route.site);
    struct sim_provider *provider = site->provider;
    require(sim->zone_settings.runs && !domain->paused && !provider->paused, "it is paused");
    check_gap(sim, &provider->message_ms[row->source], provider->limits.message_gap_ms);
    check_gap(sim, &domain->message_ms[row->source], domain->limits.message_gap_ms);
    check_gap(sim, &sim->attempt_ms[domain->zone], sim->zone_settings.throttle_gap_ms);
    size_t recipients = 1;
    for (struct sched_mail *each = row->mail.companion; each != NULL; each = each->companion)
        require(each->message == row->mail.message && row_of(each)->domain == domain &&
                    row_of(each)->source == row->source &&
                    ++recipients <= sim->zone_settings.max_recipients,
                "the scheduler broke its contract");
    if (tenant_of(sim, row->flow) != NULL)
        check_allowance(sim, tenant_of(sim, row->flow), recipients);

    struct sim_connection *connection = action->slot_is_open ? connection_of(sim, action->slot)
                                                             : dial(sim, action->slot, site, row);
    require(connection != NULL && connection->site == site && connection->source == row->source,
            "the scheduler broke its contract");
    require(connection->zone == domain->zone &&
                connection->owner == (domain->limits.connections > 0 ? domain : NULL),
            "the connection is another's");
    require(!connection->close_asked && connection->jobs[1] == NULL,
            "the scheduler broke its contract");
    require(connection->jobs[0] == NULL || (site->takes_next && connection->state != DIALING),
            "the scheduler broke its contract");
    int64_t most = provider->limits.messages_per_connection;
    require(++connection->given <= (most > 0 ? most : MESSAGES_PER_CONNECTION),
            "a connection has too many");
    domain->attempts += !serves(connection, domain);
    require(domain->max_attempts == 0 || domain->attempts <= domain->max_attempts,
            "a domain has too many");
    if (connection->jobs[0] == NULL)
        connection->progress_ms = sim->now_ms;
    connection->jobs[connection->jobs[0] != NULL] = row;
    if (connection->state == OPEN && connection->jobs[1] == NULL)
        begin_transaction(sim, connection);
}

static void close_slot(struct sim *sim, int64_t slot)
{
    struct sim_connection *connection = connection_of(sim, slot);
    if (connection == NULL)
        return;
    require(connection->jobs[0] == NULL, "the scheduler broke its contract");
    connection->close_asked = true;
    quit(sim, connection);
}

static void carry_out(struct sim *sim, const struct sched_action *action)
{
    struct sim_row *row = row_of(action->mail);
    struct happening load = { .happen = on_loaded, .row = row };
    switch (action->kind) {
    case SCHED_CLAIM:
        sim->claims++;
        require(action->claim.limit > 0, "a claim is for nothing");
        after(sim, 1 + roll(sim, 4),
              (struct happening){ .happen = on_claimed,
                                  .domain = domain_named(sim, action->domain),
                                  .flow = xstrdup(action->name),
                                  .claimer = action->claim.flow,
                                  .number = (int64_t)action->claim.limit });
        break;
    case SCHED_RESOLVE:
        resolve(sim, domain_named(sim, action->domain));
        break;
    case SCHED_DESCRIBE:
        describe(sim, domain_named(sim, action->domain), action->name);
        break;
    case SCHED_DESCRIBE_TENANT:
        describe_tenant(sim, &sim->tenants[strtol(action->name + 1, NULL, 10)]);
        break;
    case SCHED_ROUTE:
        require(row != NULL, "a route is asked for no mail");
        if (roll(sim, 4) > 0)
            on_loaded(sim, &load);
        else
            after(sim, 1, load);
        break;
    case SCHED_SEND:
        send_job(sim, action);
        break;
    case SCHED_CLOSE:
        close_slot(sim, action->slot);
        break;
    case SCHED_RELEASE:
        store(sim, row, 0);
        break;
    case SCHED_POSTPONE:
        sim->postponed++;
        store(sim, row, action->wait_ms);
        break;
    case SCHED_DEFER:
        sim->deferred++;
        store(sim, row, sim->retry_ms);
        break;
    case SCHED_LEVEL_FOUND:
        site_named(sim, strrchr(action->name, ' ') + 1)->level = action->level.level;
        break;
    default:
        break;
    }
}

static bool is_under_no_limit(const struct sim_row *row, const struct sim_site *site)
{
    const struct sched_limits *own = &row->domain->limits;
    return row->domain->max_attempts == 0 && own->message_gap_ms == 0 && own->connections == 0 &&
           site->provider->limits.message_gap_ms == 0;
}

static void check_no_connection_idles(const struct sim *sim, int number)
{
    struct zone_view zone = sched_view_zone(sim->zones[number], sim->now_ms);
    if (zone.unrecorded > 0 || zone.throttled_ms > 0)
        return;
    const struct sim_row *row;
    LIST_FOREACH (row, &sim->held, held_link) {
        if (row->mail.state != MAIL_ROUTED || row->domain->zone != number ||
            row->domain->site->mishap_percent > 0)
            continue;
        struct wait_view wait =
            sched_view_wait(sim->zones[number], row->domain->name, row->flow, &row->mail);
        const struct sim_connection *each;
        LIST_FOREACH (each, &sim->connections, link)
            if (each->state == OPEN && each->jobs[0] == NULL && each->source == row->source &&
                each->zone == number && each->owner == NULL &&
                strcmp(each->site->name, wait.site.site) == 0 &&
                is_under_no_limit(row, each->site) && wait.bound != BOUND_SLOWDOWN &&
                wait.bound != BOUND_ALLOWANCE)
                ck_abort_msg("a connection idles while its mail waits for bound %d", wait.bound);
    }
}

static void drive(struct sim *sim)
{
    int64_t actions = 0;
    for (struct sched_action action; sched_next(sim->sched, sim->now_ms, &action);) {
        if (++actions > 1000000)
            ck_abort_msg("it does not come to rest");
        carry_out(sim, &action);
    }
    if (sched_deadline(sim->sched) <= sim->now_ms || sim->claimed > 5 * (size_t)SCHED_MAIL_LIMIT)
        ck_abort_msg("its deadline has passed, or it holds too much");
    if (++sim->steps % 100 == 0)
        check_no_connection_idles(sim, (int)(sim->steps / 100 % SIM_ZONES));
}

/* False if nothing is to happen by then. */
static bool step(struct sim *sim, int64_t until_ms)
{
    struct alarm *first = alarms_first(&sim->happenings);
    int64_t deadline_ms = sched_deadline(sim->sched);
    int64_t next_ms = first != NULL && first->at_ms < deadline_ms ? first->at_ms : deadline_ms;
    if (next_ms > until_ms || next_ms == SCHED_NEVER)
        return false;
    sim->now_ms = next_ms;
    if (first != NULL && first->at_ms == next_ms) {
        struct happening *happening = CONTAINER_OF(first, struct happening, alarm);
        alarm_clear(&sim->happenings, first);
        happening->happen(sim, happening);
        free(happening);
    }
    drive(sim);
    return true;
}

void sim_run(struct sim *sim, int64_t ms)
{
    int64_t until_ms = sim->now_ms + ms;
    while (step(sim, until_ms))
        continue;
    sim->now_ms = until_ms;
}

void sim_run_until_delivered(struct sim *sim, int64_t count)
{
    int64_t until_ms = sim->now_ms + 30 * DAY_MS;
    while (sim->delivered < count)
        if (!step(sim, until_ms))
            ck_abort_msg("mail is stranded: %d of %d left", (int)sim->delivered, (int)count);
}

void sim_apply(struct sim *sim, struct sched_event event)
{
    tell(sim, event);
    drive(sim);
}

void sim_reconfigure(struct sim *sim, bool reloaded)
{
    for (int i = 0; i < SIM_ZONES; i++)
        tell_in(sim, i,
                (struct sched_event){ .kind = SCHED_ZONE_SETTINGS,
                                      .zone_settings = sim->zone_settings });
    tell(sim, (struct sched_event){ .kind = reloaded ? SCHED_RELOADED : SCHED_PAUSES_CHANGED });
    /* Only a zone that begins to run is searched. */
    const struct sim_row *row;
    for (size_t i = 0; sim->zone_settings.runs && !sim->ran && i < sim->domain_count; i++)
        TAILQ_FOREACH (row, &sim->domains[i].stored, stored_link)
            tell_due(sim, row->domain, row->flow);
    sim->ran = sim->zone_settings.runs;
    drive(sim);
}

void sim_kill_sender(struct sim *sim)
{
    const struct sim_connection *each;
    LIST_FOREACH (each, &sim->connections, link)
        tell_slot(sim, SCHED_RETIRED, each->slot);
    for (struct sim_connection *next, *first = LIST_FIRST(&sim->connections); first != NULL;
         first = next) {
        next = LIST_NEXT(first, link);
        drop(sim, first);
    }
    drive(sim);
}

struct sim *sim_new(uint64_t seed, size_t capacity)
{
    struct sim *sim = xcalloc(1, sizeof *sim);
    sim->seed = seed;
    sim->now_ms = DAY_MS;
    sim->record_ms = 2;
    sim->retry_ms = 5 * MINUTE_MS;
    sim->sched = sched_new();
    for (int i = 0; i < SIM_ZONES; i++)
        sim->zones[i] = sched_add_zone(sim->sched, i == 0 ? "default" : "other", sim);
    sim->zone_settings = (struct sched_zone_settings){
        .runs = true, .capacity = capacity, .sources = 1, .max_recipients = 50
    };
    tell(sim, (struct sched_event){
                  .kind = SCHED_SETTINGS,
                  .settings = { .recovery_ms = 30000, .longest_probe_gap_ms = 30000 } });
    sim_reconfigure(sim, true);
    return sim;
}

void sim_finish(struct sim *sim)
{
    sim_run_until_delivered(sim, sim->submitted);
    sim_run(sim, 8 * DAY_MS);
    ck_assert_int_eq(sim->delivered, sim->submitted);
    ck_assert_uint_eq(sched_object_count(sim->sched), 0);
    require(sched_deadline(sim->sched) == SCHED_NEVER, "the scheduler broke its contract");
    sched_free(&sim->sched);
    alarms_free(&sim->happenings);
    free(sim);
}

struct sim_site *sim_add_site(struct sim *sim, int64_t connections, int64_t round_trip_ms)
{
    int number = (int)sim->site_count++;
    struct sim_site *site = &sim->sites[number];
    *site = (struct sim_site){ .connections = connections,
                               .round_trip_ms = round_trip_ms,
                               .provider = &sim->providers[number] };
    snprintf(site->name, sizeof site->name, "s%d", number);
    snprintf(site->provider->name, sizeof site->provider->name, "p%d", number);
    return site;
}

struct sim_domain *sim_add_domain(struct sim *sim, struct sim_site *site)
{
    int number = (int)sim->domain_count++;
    struct sim_domain *domain = &sim->domains[number];
    *domain = (struct sim_domain){ .site = site, .lookup_ms = 1 };
    TAILQ_INIT(&domain->stored);
    snprintf(domain->name, sizeof domain->name, "d%d", number);
    return domain;
}

struct sim_tenant *sim_add_tenant(struct sim *sim, size_t allowance)
{
    static const char *const names[] = {
        [FLOW_URGENT] = "!", [FLOW_ORDINARY] = "", [FLOW_BULK] = "*"
    };
    int number = (int)sim->tenant_count++;
    struct sim_tenant *tenant = &sim->tenants[number];
    tenant->allowance = allowance;
    snprintf(tenant->name, sizeof tenant->name, "t%d", number);
    for (int rank = 0; rank < FLOW_CLASSES; rank++)
        snprintf(tenant->flows[rank], sizeof tenant->flows[rank], "@%d %s", number, names[rank]);
    return tenant;
}

static void add_row(struct sim *sim, const struct sim_mail *mail, const void *message)
{
    struct sim_row *row = xmalloc(sizeof *row);
    *row = (struct sim_row){ .mail.message = message,
                             .domain = mail->domain,
                             .flow = mail->flow != NULL ? mail->flow : "",
                             .source = (int)roll(sim, (uint32_t)sim->zone_settings.sources),
                             .due_ms = sim->now_ms };
    sim->submitted++;
    if (mail->stored) {
        on_due(sim, &(struct happening){ .row = row });
        return;
    }
    hold(sim, row);
    tell_in(sim, mail->domain->zone,
            (struct sched_event){ .kind = SCHED_ARRIVED,
                                  .mail = &row->mail,
                                  .flow = { mail->domain->name, row->flow, class_of(row->flow),
                                            false, tenant_name(sim, row->flow) } });
}

void sim_submit(struct sim *sim, struct sim_mail mail)
{
    static const char messages[1 << 16]; /* Their addresses tell them apart. */
    for (int i = 0; i < mail.messages; i++) {
        const void *message = &messages[sim->message_count++ % sizeof messages];
        for (int j = 0; j == 0 || j < mail.recipients; j++)
            add_row(sim, &mail, message);
    }
    if (sim->tenant_count > 0 && !sim->searching) {
        sim->searching = true;
        after(sim, SECOND_MS, (struct happening){ .happen = on_search });
    }
    drive(sim);
}
