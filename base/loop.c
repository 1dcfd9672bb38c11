#include "base/loop.h"

#include "base/alloc.h"

struct ev_loop *process_loop;

void loop_open(void)
{
    /* Still referenced, so that a leak checker in the child does not report the parent's loop. */
    static struct ev_loop *volatile inherited;
    if (inherited == NULL)
        inherited = process_loop;
    process_loop = must_allocate(ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV));
}

void loop_run(void)
{
    ev_run(process_loop, 0);
}

void loop_stop(void)
{
    ev_break(process_loop, EVBREAK_ALL);
}

static void on_task(struct ev_loop *loop, ev_idle *watcher, int events)
{
    CONTAINER_OF(watcher, struct task, watcher)->run(watcher->data);
}

void task_init(struct task *task, loop_fn *run, void *arg)
{
    ev_idle_init(&task->watcher, on_task);
    ev_set_priority(&task->watcher, EV_MINPRI);
    task->watcher.data = arg;
    task->run = run;
}

void task_schedule(struct task *task)
{
    ev_feed_event(process_loop, &task->watcher, EV_CUSTOM);
}

void task_cancel(struct task *task)
{
    ev_clear_pending(process_loop, &task->watcher);
}

static void on_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    CONTAINER_OF(watcher, struct timer, watcher)->run(watcher->data);
}

void timer_init(struct timer *timer, loop_fn *run, void *arg)
{
    ev_timer_init(&timer->watcher, on_timer, 0, 0);
    timer->watcher.data = arg;
    timer->run = run;
}

void timer_start(struct timer *timer, int64_t after_ms)
{
    ev_timer_stop(process_loop, &timer->watcher);
    ev_timer_set(&timer->watcher, (double)after_ms / 1000, 0);
    ev_timer_start(process_loop, &timer->watcher);
}

void timer_stop(struct timer *timer)
{
    ev_timer_stop(process_loop, &timer->watcher);
}

bool timer_running(const struct timer *timer)
{
    return ev_is_active(&timer->watcher);
}
