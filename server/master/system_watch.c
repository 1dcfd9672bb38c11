#include "server/master/system_watch.h"

#include "base/clock.h"
#include "base/loop.h"

static struct {
    struct timer next_look;
    void (*changed)(enum system_file file);
} watch;

static void look(void *arg)
{
    for (enum system_file file = 0; file < SYSTEM_FILES; file++)
        if (system_file_refresh(file))
            watch.changed(file);
    timer_start(&watch.next_look, SECOND_MS);
}

void system_watch_start(void (*changed)(enum system_file file))
{
    watch.changed = changed;
    timer_init(&watch.next_look, look, NULL);
    look(NULL);
}
