#include "server/queue/dispatch/waiting.h"

#include <stddef.h>

#include "base/clock.h"

/* A flow that was woken may not use its chance, so the next gets one soon after. */
enum { NEXT_CHANCE_MS = 2 };

void waiter_init(struct waiter *waiter, void (*woken)(struct waiter *waiter))
{
    *waiter = (struct waiter){ .woken = woken };
    waiter_note_served(waiter);
}

void waiter_note_served(struct waiter *waiter)
{
    static uint64_t last_ticket;
    waiter->ticket = ++last_ticket;
}

static void wake_next(void *arg)
{
    struct wait_list *list = arg;
    struct waiter *next = TAILQ_FIRST(&list->waiters);
    while (next != NULL && next->round == list->round)
        next = TAILQ_NEXT(next, link);
    if (next == NULL)
        return;
    next->round = list->round;
    wait_list_leave(next);
    if (--list->chances_left > 0 && !wait_list_is_empty(list))
        timer_start(&list->next_chance, NEXT_CHANCE_MS);
    next->woken(next);
}

static void begin_round(void *arg)
{
    static uint64_t last_round;
    struct wait_list *list = arg;
    list->round = ++last_round;
    list->chances_left = list->count;
    timer_stop(&list->next_chance);
    wake_next(list);
}

void wait_list_init(struct wait_list *list)
{
    *list = (struct wait_list){ .count = 0 };
    TAILQ_INIT(&list->waiters);
    timer_init(&list->next_chance, wake_next, list);
    timer_init(&list->retry, begin_round, list);
}

bool wait_list_is_empty(const struct wait_list *list)
{
    return list->count == 0;
}

/* Were it sent to the end, the same flows could get every vain chance, and never a real one. */
static bool keeps_place(const struct waiter *waiter, struct wait wait)
{
    const struct waiter *head = TAILQ_FIRST(&wait.list->waiters);
    return !wait.only_me && head != NULL && !head->first && waiter->ticket < head->ticket;
}

void wait_list_join(struct waiter *waiter, struct wait wait)
{
    struct wait_list *list = wait.list;
    wait_list_leave(waiter);
    waiter->list = list;
    list->count++;
    waiter->first = wait.first;
    if (wait.first || keeps_place(waiter, wait))
        TAILQ_INSERT_HEAD(&list->waiters, waiter, link);
    else
        TAILQ_INSERT_TAIL(&list->waiters, waiter, link);
    if (!wait.only_me)
        timer_stop(&list->next_chance);
    if (wait.retry_ms > 0)
        wait_list_wake(list, wait.retry_ms);
}

void wait_list_leave(struct waiter *waiter)
{
    struct wait_list *list = waiter->list;
    if (list == NULL)
        return;
    TAILQ_REMOVE(&list->waiters, waiter, link);
    waiter->list = NULL;
    if (--list->count == 0) {
        timer_stop(&list->next_chance);
        timer_stop(&list->retry);
    }
}

void wait_list_wake(struct wait_list *list, int64_t after_ms)
{
    if (wait_list_is_empty(list))
        return;
    if (after_ms == 0) {
        begin_round(list);
    } else if (!timer_running(&list->retry) || elapsed_ms() + after_ms < list->retry_at_ms) {
        list->retry_at_ms = elapsed_ms() + after_ms;
        timer_start(&list->retry, after_ms);
    }
}
