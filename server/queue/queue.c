/* server/queue/queue.c - the queue process's start, reload and end. A delivery passes through
 *     ingest -> schedule -> attempt <-> senders -> outcome (-> notice) -> delivery,
 * and every change that they want made to the store goes to the writer. */
#include "server/queue/queue.h"

#include "base/loop.h"
#include "server/hook/hook.h"
#include "server/ipc/control.h"
#include "server/net/services.h"
#include "server/plugin/plugins.h"
#include "server/queue/admin/admin.h"
#include "server/queue/client/shared_record.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/cluster/lease.h"
#include "server/queue/dispatch/discover.h"
#include "server/queue/dispatch/levels.h"
#include "server/queue/dispatch/policies.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/senders.h"
#include "server/queue/dispatch/signers.h"
#include "server/queue/dispatch/sources.h"
#include "server/queue/events/consumers.h"
#include "server/queue/events/metrics.h"
#include "server/queue/limits/limiter_counts.h"
#include "server/queue/limits/redis_sync.h"
#include "server/queue/limits/warmup.h"
#include "server/queue/mail/arrival.h"
#include "server/queue/mail/delivery.h"
#include "server/queue/mail/ingest.h"
#include "server/queue/mail/lost_history.h"
#include "server/queue/mail/notice.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/policing.h"
#include "server/queue/mail/reports.h"
#include "server/queue/mail/reservations.h"
#include "server/queue/mail/suppression.h"
#include "server/queue/mail/unsubscription.h"
#include "server/queue/mail/upkeep.h"
#include "server/queue/tenant/identify.h"
#include "server/queue/tenant/verifier.h"
#include "server/queue/tlsrpt/reporting.h"

static void queue_progressed(void);

static struct queue_context queue = { .progressed = queue_progressed };

static struct {
    struct config *reloaded;
    bool ready, finishing;
    struct task check_finished;
} process;

static size_t unrecorded_outcomes(void)
{
    return deliveries_unrecorded() + notices_under_way();
}

/* What is left when the store is away can wait for the next start, except for outcomes. */
static void check_finished(void *arg)
{
    if (!process.finishing || ingest_has_submitters() || senders_attached() ||
        hooks_announcing() > 0)
        return;
    size_t unrecorded = unrecorded_outcomes();
    if (unrecorded == 0) {
        consumers_flush();
        shared_records_hurry(SIZE_MAX);
    }
    if (!store_client_has_worker(queue.writer)) {
        if (unrecorded > 0)
            log_error("%zu outcomes could not be recorded, so their mail will be tried again: the "
                      "store worker is gone",
                      unrecorded);
        loop_stop();
    } else if (unrecorded == 0 && (store_client_failing(queue.writer) ||
                                   (!tls_reports_are_busy() && cluster_leave()))) {
        loop_stop();
    }
}

static void queue_progressed(void)
{
    if (process.finishing)
        task_schedule(&process.check_finished);
}

/* The master starts the receivers and the API only after this. They must answer even while the
 * store is away, so it does not wait for a store that has failed or whose worker cannot start. */
static void report_ready(void)
{
    if (!process.ready)
        child_ready();
    process.ready = true;
}

static void on_writer_answered(bool doubtful)
{
    if (lease_is_awaited() && !store_client_failing(queue.writer))
        return;
    report_ready();
    if (doubtful)
        upkeep_check_claims();
    if (!queue.opened && !store_client_failing(queue.writer)) {
        queue.opened = true;
        metrics_load_last_stop(&queue);
        tls_reports_configure(&queue);
        upkeep_run();
        discover_now();
    }
    queue_progressed();
}

static void on_reader_answered(bool doubtful)
{
    if (store_client_failing(queue.reader))
        upkeep_check_claims();
}

/* Nothing is respawned in a drain, so nobody need wait for a worker that is gone. */
static void give_up_on_lost_workers(void)
{
    if (child_closing() && !store_client_has_worker(queue.writer))
        store_client_set_timeout(queue.writer, 0);
    if (child_closing() && !store_client_has_worker(queue.reader))
        store_client_set_timeout(queue.reader, 0);
    queue_progressed();
}

static void on_writer_lost(void)
{
    report_ready();
    upkeep_check_claims();
    give_up_on_lost_workers();
}

static void on_link(void *arg, enum role peer, int fd)
{
    if (peer == ROLE_SENDER)
        senders_attach(&queue, fd);
    else if (peer == ROLE_SIGNER)
        signers_attach(fd);
    else if (peer == ROLE_STORE_WRITER)
        store_client_attach(queue.writer, fd);
    else if (peer == ROLE_STORE_READER)
        store_client_attach(queue.reader, fd);
    else
        ingest_attach(fd, peer);
}

static void on_reload(void *arg, struct span settings)
{
    struct config *config = config_unpack(settings);
    if (config == NULL) {
        log_error("the queue could not read the reloaded settings, and keeps the old ones");
        return;
    }
    config_free(&process.reloaded);
    queue.config = process.reloaded = config;
    log_set_level(config->log_level);
    services_configure(config);
    consumers_configure();
    verifier_configure();
    if (!plugins_start(config, CONTEXT_MAIN))
        loop_stop(); /* Going on without them might pass what they would refuse. */
    store_client_set_timeout(queue.writer, config->queue.store_timeout_ms);
    store_client_set_timeout(queue.reader, config->queue.store_timeout_ms);
    schedule_configure();
    cluster_configure();
    tls_reports_configure(&queue);
    upkeep_run();
    discover_now();
}

static void on_closing(void *arg)
{
    metrics_begin_stop();
    upkeep_stop();
    discover_stop();
    tenants_stop();
    verifier_stop();
    pauses_stop();
    suppression_stop();
    admin_stop();
    tls_reports_stop();
    give_up_on_lost_workers();
    schedule_configure();
    cluster_configure();
}

static void on_finish(void *arg)
{
    on_closing(arg);
    process.finishing = true;
    queue_progressed();
}

static void recover_arrivals(const char *node)
{
    arrivals_recover(&queue, node);
    lost_history_recover(&queue, node);
}

static void on_pauses_changed(void)
{
    schedule_follow_pauses();
    discover_now();
}

int queue_main(const struct role_setup *setup)
{
    static const struct child_events child_events = { .closing = on_closing,
                                                      .finish = on_finish,
                                                      .link = on_link,
                                                      .reload = on_reload,
                                                      .retired = metrics_note_retirement };
    static const struct store_client_events writer_events = { on_writer_answered, on_writer_lost };
    static const struct store_client_events reader_events = { on_reader_answered,
                                                              give_up_on_lost_workers };
    static const struct cluster_events cluster_events = { schedule_wake, recover_arrivals,
                                                          discover_now };
    static const struct redis_sync_events redis_events = { sources_hear_listing,
                                                           schedule_hear_slowdown, levels_hear };
    int64_t timeout_ms = setup->config->queue.store_timeout_ms;
    queue.config = setup->config;
    queue.metrics = metrics_start();
    queue.writer = store_client_new("writer", timeout_ms, &writer_events);
    queue.reader = store_client_new("reader", timeout_ms, &reader_events);
    task_init(&process.check_finished, check_finished, NULL);
    child_listen(setup->control_fd, &child_events, NULL);
    ingest_start(&queue, schedule_add);
    if (!notices_open(&queue)) {
        child_report_failure("cannot make a channel for notices");
        return EXIT_FAILURE;
    }
    if (!plugins_start(queue.config, CONTEXT_MAIN))
        return EXIT_FAILURE;
    hooks_when_quiet(queue_progressed);
    consumers_start(&queue);
    reservations_start(&queue);
    reports_start(&queue);
    cluster_start(&queue, &cluster_events);
    limiter_counts_start();
    warmup_start(&queue);
    schedule_start(&queue);
    /* These come before any row is claimed, so that none slips past a pause. */
    tenants_start(&queue);
    identify_start();
    verifier_start(&queue);
    pauses_start(&queue, on_pauses_changed);
    policing_start(&queue, schedule_follow_tenant);
    suppression_start(&queue);
    unsubscription_start(&queue);
    admin_start(&queue);
    policies_start(&queue);
    redis_sync_start(&queue, &redis_events);
    schedule_configure();
    discover_start(&queue);
    recover_arrivals(queue.config->queue.instance_id);
    upkeep_start(&queue, schedule_release);

    loop_run();

    consumers_stop();
    return unrecorded_outcomes() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
