#include "server/master/master.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/ipc/fence.h"
#include "server/master/children.h"
#include "server/master/logging.h"
#include "server/master/reload_waiters.h"
#include "server/master/signpost.h"
#include "server/master/spawn.h"
#include "server/master/supervisor.h"
#include "server/master/upgrade.h"
#include "server/system/locks.h"

enum {
    EXIT_QUEUE_START = 3, /* As ZoneMTA. */
    RETIRED_GENERATIONS_ALLOWED = 4,
    ECHO_MS = 300, /* A wrapper forwards a signal that the whole group has had already. */
};

static struct {
    const struct master_options *options;
    enum { STARTING, SERVING, RELOADING, RETIRING_SENDERS, UPGRADING, STOPPING } state;
    struct generation *generation;
    int pidfile, queue_lock;
    ev_io signals;
    struct drain drain;
    bool reload_wanted;
    uint32_t stop_signal; /* The latest, or 0. */
    int64_t stop_signal_at;
    int exit_status;
} master = { .pidfile = -1, .queue_lock = -1 };

static void stop(void)
{
    master.state = STOPPING;
    upgrade_cancel_check();
    supervisor_stopping();
    if (master.drain.running)
        master.drain.goal = "exit";
    else
        drain_begin(&master.drain, "exit", master.generation->config->shutdown_timeout_ms);
    if (!children_accepting())
        listeners_turn_away(&master.generation->listeners);
}

static void on_stop_signal(uint32_t number)
{
    if (number == master.stop_signal && elapsed_ms() - master.stop_signal_at < ECHO_MS)
        return;
    bool first = master.stop_signal == 0;
    master.stop_signal = number;
    master.stop_signal_at = elapsed_ms();
    if (!first) {
        if (master.drain.running)
            drain_force(&master.drain, "a second signal came");
        return;
    }
    log_info("stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    if (master.state != STOPPING)
        stop();
}

static void reopen_log(void)
{
    struct buf error = { 0 };
    if (logging_open(master.generation->config, master.options->daemon, &error))
        children_share_log();
    logging_error_lines("", buf_peek(&error));
    buf_free(&error);
}

static struct generation *load_next_generation(struct buf *errors)
{
    struct config *config = config_load(&master.options->source, errors);
    if (config == NULL || !generation_may_follow(master.generation->config, config, errors)) {
        config_free(&config);
        return NULL;
    }
    return generation_new(config, errors);
}

/* Nothing that runs is changed unless this succeeds. */
static struct generation *prepare_next_generation(struct buf *errors)
{
    struct generation *next = load_next_generation(errors);
    if (next != NULL &&
        !(listeners_open(&next->listeners, next->config, &master.generation->listeners, errors) &&
          logging_open(next->config, master.options->daemon, errors)))
        generation_free(&next);
    return next;
}

/* Reading thousands of keys takes long, and the loop's clock stands still meanwhile. A deadline
 * that is counted from that clock would be over before a child had heard the order. */
static void catch_up_clock(void)
{
    ev_now_update(process_loop);
}

static void reload(void)
{
    master.reload_wanted = false;
    supervisor_reloading();
    log_info("reloading");
    reload_waiters_gather();
    struct buf errors = { 0 };
    struct generation *next = prepare_next_generation(&errors);
    catch_up_clock();
    if (next != NULL) {
        reload_waiters_accepted();
        generation_warn_of_stopped_zones(master.generation->config, next->config);
        signpost_point_to(next);
        children_reload(next);
        children_share_log();
        generation_free(&master.generation);
        master.generation = next;
        master.state = RELOADING;
    } else {
        logging_error_lines("reload: ", buf_peek(&errors));
        log_error("reload refused: the running settings stay");
        supervisor_reload_failed(buf_peek(&errors));
        if (master.state == SERVING)
            supervisor_ready();
        reload_waiters_refused(buf_peek(&errors));
    }
    buf_free(&errors);
}

static bool is_up(void)
{
    return master.state == SERVING || master.state == RELOADING;
}

static bool may_reload(void)
{
    return is_up() && children_retired_generations() < RETIRED_GENERATIONS_ALLOWED;
}

static void on_reload_signal(void)
{
    reopen_log();
    master.reload_wanted = true;
    if (may_reload())
        reload();
    else if (is_up())
        log_warn("reload postponed: the children of %d earlier reloads are still finishing",
                 RETIRED_GENERATIONS_ALLOWED);
}

/* What the new binary's own check cannot know: which settings and ports this one holds. */
static bool rehearse_upgrade(bool warn_of_zones)
{
    struct buf errors = { 0 };
    struct generation *next = load_next_generation(&errors);
    bool good = next != NULL && generation_could_start(next, &master.generation->listeners,
                                                       master.options->daemon, &errors);
    logging_error_lines("upgrade: ", buf_peek(&errors));
    if (!good)
        log_error("upgrade refused: the running binary and configuration stay");
    else if (warn_of_zones)
        generation_warn_of_stopped_zones(master.generation->config, next->config);
    generation_free(&next);
    buf_free(&errors);
    catch_up_clock();
    return good;
}

static void on_upgrade_checked(bool accepted)
{
    if (!accepted || !rehearse_upgrade(false))
        return;
    log_info("upgrade: waiting for the deliveries in flight");
    master.state = RETIRING_SENDERS;
    children_retire_senders();
}

static void on_senders_retired(void)
{
    /* That may have taken minutes, in which the files may have changed. */
    if (!rehearse_upgrade(true)) {
        master.state = SERVING;
        children_resume();
        supervisor_ready();
        return;
    }
    master.state = UPGRADING;
    supervisor_reloading();
    drain_begin(&master.drain, "upgrade", master.generation->config->shutdown_timeout_ms);
}

static void on_upgrade_signal(void)
{
    if (is_up() && !upgrade_checking())
        upgrade_check(master.options->argv, on_upgrade_checked);
    else
        log_warn("SIGUSR2 ignored: godwit is starting, stopping or already upgrading");
}

/* As PID 1, the master also inherits strays. */
static void reap(void)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        upgrade_reaped(pid, status);
        children_reaped(pid, status);
    }
}

static void on_signal(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct signalfd_siginfo info;
    while (read(watcher->fd, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGCHLD)
            reap();
        else if (info.ssi_signo == SIGHUP)
            on_reload_signal();
        else if (info.ssi_signo == SIGUSR1)
            reopen_log();
        else if (info.ssi_signo == SIGUSR2)
            on_upgrade_signal();
        else
            on_stop_signal(info.ssi_signo);
    }
}

static void on_drained(enum drain_result result)
{
    if (master.state == UPGRADING && result != DRAIN_STUCK) {
        struct handover handover = {
            .pidfile = master.pidfile,
            .queue_lock = master.queue_lock,
            .listeners = master.generation->listeners,
            .log = logging_to_stderr() ? -1 : log_output_fd(),
            .log_format = logging_format(),
        };
        upgrade_exec(master.options->argv, &handover);
        master.state = STARTING;
        children_resume();
        return;
    }
    if (result != DRAIN_COMPLETE && master.exit_status == EXIT_SUCCESS)
        master.exit_status = EXIT_FAILURE;
    master.state = STOPPING;
    children_free();
    loop_stop();
}

static void on_children_changed(void)
{
    /* Receivers close their copies first, so that no client is left in the backlog unanswered. */
    if (master.state == STOPPING && !children_accepting())
        listeners_turn_away(&master.generation->listeners);
    if ((master.state == STARTING || master.state == RELOADING) && children_serving()) {
        log_info("%s", master.state == STARTING ? "ready" : "reloaded");
        master.state = SERVING;
        supervisor_ready();
        reload_waiters_done();
    }
    if (master.state == RETIRING_SENDERS && !children_sending())
        on_senders_retired();
    if (master.reload_wanted && may_reload())
        reload();
}

static bool on_child_cannot_run(struct post post, const char *name, const char *reason)
{
    bool starting = master.state == STARTING;
    char *line = xasprintf("%s cannot run: %s", name, reason);
    if (starting) {
        supervisor_start_failed(span_of(line));
        master.exit_status = post_phase(post) == DRAIN_WORKERS ? EXIT_FAILURE : EXIT_QUEUE_START;
        stop();
    } else if (master.state == RELOADING) {
        supervisor_reload_failed(span_of(line));
        reload_waiters_failed(span_of(line));
    }
    free(line);
    return starting;
}

static void set_signals_blocked(bool blocked)
{
    sigset_t signals = spawn_master_signals();
    sigprocmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &signals, NULL);
}

static void prepare_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* The first line of the log names the store, so the configuration's warnings wait for it. */
static struct config *load_and_open_log(bool detach, const struct handover *handover,
                                        struct buf *errors)
{
    if (detach)
        closefrom(STDERR_FILENO + 1); /* The caller may be waiting for one of these to close. */
    logging_hold();
    struct config *config = config_load(&master.options->source, errors);
    bool good = config != NULL && logging_open(config, master.options->daemon, errors);
    if (good && detach) {
        set_signals_blocked(false); /* The command that waits for the daemon can be interrupted. */
        good = supervisor_detach(errors);
        set_signals_blocked(true);
    }
    if (good)
        logging_first_line(config);
    else
        config_free(&config);
    logging_release(handover->log, handover->log_format);
    return config;
}

static bool claim_resources(const struct handover *handover, struct buf *errors)
{
    struct generation *generation = master.generation;
    const struct config *config = generation->config;
    if (!account_within_reach(&generation->account, errors))
        return false;
    if (!fence_share()) {
        buf_printf(errors, "cannot share memory with the children: %s\n", strerror(errno));
        return false;
    }
    if (master.options->pidfile != NULL) {
        master.pidfile = pidfile_take(master.options->pidfile, handover->pidfile, errors);
        if (master.pidfile < 0)
            return false;
    }
    master.queue_lock =
        queue_lock_take(&config->queue, &generation->account, handover->queue_lock, errors);
    return master.queue_lock >= 0 &&
           listeners_open(&generation->listeners, config, &handover->listeners, errors);
}

static bool open_loop(struct buf *errors)
{
    sigset_t signals = spawn_master_signals();
    int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0) {
        buf_printf(errors, "cannot watch for signals: %s\n", strerror(errno));
        return false;
    }
    loop_open();
    log_use_loop();
    logging_follow_syslog();
    ev_io_init(&master.signals, on_signal, fd, EV_READ);
    ev_io_start(process_loop, &master.signals);
    return true;
}

static bool start(struct buf *errors)
{
    struct handover handover;
    bool upgraded = upgrade_take_handover(&handover);
    struct config *config =
        load_and_open_log(master.options->daemon && !upgraded, &handover, errors);
    if (config != NULL)
        master.generation = generation_new(config, errors);
    bool good = master.generation != NULL && claim_resources(&handover, errors);
    listeners_close(&handover.listeners);
    return good && open_loop(errors) && reload_waiters_listen(errors) &&
           signpost_listen(&master.options->source, errors);
}

static void serve(void)
{
    static const struct children_events events = { on_children_changed, on_child_cannot_run };
    if (master.generation->nobody.groups != NULL)
        log_warn("the store workers run as root, and the other children as nobody: set user to an "
                 "account of godwit's own");
    signpost_point_to(master.generation);
    drain_init(&master.drain, on_drained);
    children_start(master.generation, master.queue_lock, &master.drain, &events);
    loop_run();
    listeners_turn_away(&master.generation->listeners);
    log_info("stopped");
}

int master_main(const struct master_options *options)
{
    master.options = options;
    set_signals_blocked(true);
    prepare_process();
    struct buf errors = { 0 };
    if (start(&errors)) {
        serve();
    } else {
        supervisor_start_failed(buf_peek(&errors));
        master.exit_status = EXIT_FAILURE;
    }
    buf_free(&errors);
    log_flush();
    generation_free(&master.generation);
    /* The pidfile goes last: a script that sees it gone may start godwit again at once. */
    if (master.queue_lock >= 0)
        close(master.queue_lock);
    if (master.pidfile >= 0)
        pidfile_remove(options->pidfile, master.pidfile);
    return master.exit_status;
}
