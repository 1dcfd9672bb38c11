#include "shutdown/child.h"

#include "shutdown/control.h"

static struct {
    bool closing, finishing;
} child;

void child_obey_closing(void (*closing)(void *arg), void *arg)
{
    child.closing = true;
    if (closing != NULL)
        closing(arg);
}

void child_obey_finish(struct channel *control, void (*finish)(void *arg), void *arg)
{
    if (child.finishing)
        return;
    child.closing = child.finishing = true;
    finish(arg);
    channel_send(control, CONTROL_FINISHING);
    channel_finish(control, 0); /* The loop may end before this turn's writes. */
}

bool child_closing(void)
{
    return child.closing;
}
