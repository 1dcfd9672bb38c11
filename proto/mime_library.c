#include "proto/mime_library.h"

#include <gmime/gmime.h>
#include <stdbool.h>

enum { LOOKUPS_REMEMBERED = 1000 };

static bool started, has_charsets;

static void forget_charsets(void)
{
    if (has_charsets)
        g_mime_charset_map_shutdown();
    has_charsets = false;
}

void mime_library_init(void)
{
    if (started)
        return;
    forget_charsets();
    g_mime_init();
    started = has_charsets = true;
}

const char *mime_charset_name(const char *name)
{
    /* GMime remembers every name that it is asked for, and senders choose the names. */
    static unsigned lookups;
    if (++lookups % LOOKUPS_REMEMBERED == 0)
        forget_charsets();
    if (!has_charsets)
        g_mime_charset_map_init();
    has_charsets = true;
    return g_mime_charset_iconv_name(name);
}
