#include "proto/mime_library.h"

#include <gmime/gmime.h>
#include <stdbool.h>

void mime_library_init(void)
{
    static bool started;
    if (!started)
        g_mime_init();
    started = true;
}
