/* base/loop.h - the process's one libev loop, with timers and put-off work on top of it.
 * Stop a timer and cancel a task before freeing what holds it; both are harmless when idle. */
#ifndef GODWIT_BASE_LOOP_H
#define GODWIT_BASE_LOOP_H

#include <ev.h>
#include <stdbool.h>
#include <stdint.h>

extern struct ev_loop *process_loop;

/* Makes a fresh process_loop. After fork(), this abandons the parent's without touching it. */
void loop_open(void);
void loop_run(void);  /* Until loop_stop(), or until nothing is watched. */
void loop_stop(void); /* Callbacks and tasks that are already due still run. */

typedef void loop_fn(void *arg);

/* Runs once, after the events of this turn and before the loop sleeps. This is how work that
 * arrives together is done together without waiting for a timer. */
struct task {
    ev_idle watcher;
    loop_fn *run;
};

void task_init(struct task *task, loop_fn *run, void *arg);
void task_schedule(struct task *task); /* Scheduling it twice runs it once. */
void task_cancel(struct task *task);

/* Fires once. */
struct timer {
    ev_timer watcher;
    loop_fn *run;
};

void timer_init(struct timer *timer, loop_fn *run, void *arg);
void timer_start(struct timer *timer, int64_t after_ms); /* Replaces any earlier start. */
void timer_stop(struct timer *timer);
bool timer_running(const struct timer *timer);

#endif
