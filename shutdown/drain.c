#include "shutdown/drain.h"

#include <signal.h>

#include "base/log.h"
#include "shutdown/control.h"

enum {
    LAST_CHANCE_MS = 500,  /* For the phases after the one that was cut off. */
    STORE_GRACE_MS = 2000, /* For a store with nothing to save to return from its last call. */
    DYING_MS = 5000,       /* SIGKILL waits for a call that is stuck in the disk. */
};

static const char *const phase_names[] = {
    [DRAIN_WORKERS] = "workers",
    [DRAIN_QUEUE] = "queue",
    [DRAIN_STORES] = "stores",
};

static void tell(struct drain_member *member, enum control_frame order)
{
    if (member->control == NULL)
        return;
    channel_send(member->control, order);
    channel_finish(member->control, 0); /* Now, so that orders leave in the order given. */
}

void drain_member_finish(struct drain_member *member)
{
    if (!member->told_to_finish)
        tell(member, CONTROL_FINISH);
    member->told_to_finish = true;
}

void drain_member_kill(struct drain_member *member, const char *why)
{
    if (member->pid == 0 || member->killed)
        return;
    log_warn("cut off %s pid=%d: %s", member->name, member->pid, why);
    kill(member->pid, SIGKILL);
    member->killed = true;
}

/* False if the phase has nobody left. */
static bool finish_phase(struct drain *drain)
{
    bool waiting = false;
    struct drain_member *member;
    TAILQ_FOREACH (member, &drain->members, link) {
        if (member->phase == drain->phase) {
            drain_member_finish(member);
            waiting = true;
        }
    }
    return waiting;
}

static void end(struct drain *drain)
{
    drain->running = false;
    timer_stop(&drain->deadline);
    timer_stop(&drain->store_grace);
    task_cancel(&drain->advance);
    drain->done(drain->result);
}

static void advance(void *arg)
{
    struct drain *drain = arg;
    while (!finish_phase(drain)) {
        log_info("drain: %s closed", phase_names[drain->phase]);
        drain->phase++;
        if (drain->phase == DRAIN_OVER) {
            end(drain);
            return;
        }
        log_info("drain: closing %s", phase_names[drain->phase]);
        if (drain->phase == DRAIN_STORES && drain->all_saved)
            timer_start(&drain->store_grace, STORE_GRACE_MS);
    }
}

#define NOTHING_TO_SAVE "the queue has closed, so it has nothing left to save"

static void on_store_grace_over(void *arg)
{
    struct drain *drain = arg;
    struct drain_member *member;
    TAILQ_FOREACH (member, &drain->members, link) {
        if (!member->finishing)
            drain_member_kill(member, NOTHING_TO_SAVE);
    }
}

void drain_force(struct drain *drain, const char *why)
{
    if (drain->times_forced == 2)
        return;
    bool harmless = drain->phase == DRAIN_STORES && drain->all_saved;
    bool everybody = ++drain->times_forced == 2;
    if (!harmless && !everybody)
        log_warn("forcing the %s: %s", drain->goal, why);
    if (!harmless)
        drain->result = DRAIN_FORCED;
    struct drain_member *member;
    TAILQ_FOREACH (member, &drain->members, link) {
        if (everybody || member->phase == drain->phase)
            drain_member_kill(member, harmless ? NOTHING_TO_SAVE : "it had not finished");
    }
    timer_start(&drain->deadline, everybody ? DYING_MS : LAST_CHANCE_MS);
}

static void on_deadline(void *arg)
{
    struct drain *drain = arg;
    if (drain->times_forced < 2) {
        drain_force(drain, "shutdownTimeout has passed");
        return;
    }
    struct drain_member *member;
    TAILQ_FOREACH (member, &drain->members, link)
        log_error("%s pid=%d was killed but is stuck in the kernel", member->name, member->pid);
    drain->result = DRAIN_STUCK;
    end(drain);
}

void drain_init(struct drain *drain, void (*done)(enum drain_result result))
{
    *drain = (struct drain){ .done = done };
    TAILQ_INIT(&drain->members);
    timer_init(&drain->deadline, on_deadline, drain);
    timer_init(&drain->store_grace, on_store_grace_over, drain);
    task_init(&drain->advance, advance, drain);
}

void drain_add(struct drain *drain, struct drain_member *member)
{
    member->told_to_finish = member->killed = false;
    TAILQ_INSERT_TAIL(&drain->members, member, link);
}

void drain_remove(struct drain *drain, struct drain_member *member, int wait_status)
{
    TAILQ_REMOVE(&drain->members, member, link);
    if (!drain->running)
        return;
    if (member->phase == DRAIN_QUEUE && wait_status == 0)
        drain->all_saved = true;
    else if (member->phase == DRAIN_QUEUE && drain->result == DRAIN_COMPLETE)
        drain->result = DRAIN_FAILED;
    task_schedule(&drain->advance);
}

void drain_begin(struct drain *drain, const char *goal, int64_t timeout_ms)
{
    drain->running = true;
    drain->all_saved = false;
    drain->goal = goal;
    drain->phase = DRAIN_WORKERS;
    drain->result = DRAIN_COMPLETE;
    drain->times_forced = 0;
    struct drain_member *member;
    TAILQ_FOREACH (member, &drain->members, link)
        tell(member, CONTROL_CLOSING);
    log_info("drain: closing %s", phase_names[drain->phase]);
    timer_start(&drain->deadline, timeout_ms);
    task_schedule(&drain->advance);
}
