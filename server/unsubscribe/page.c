#include "server/unsubscribe/page.h"

#include <glib.h>

static void begin(const char *title, struct buf *out)
{
    buf_printf(out,
               "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
               "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
               "<title>%s</title>\n"
               "<style>:root{color-scheme:light dark}"
               "body{font:1.1rem/1.5 system-ui,sans-serif;max-width:32rem;margin:3rem auto;"
               "padding:0 1rem;overflow-wrap:anywhere}button{font:inherit;padding:.6rem 1.4rem}"
               "</style>\n<main>\n<h1>%s</h1>\n",
               title, title);
}

void page_write(int status, bool done, const char *list, struct buf *out)
{
    char *name = g_markup_escape_text(list, -1);
    if (status == 200 && done) {
        begin("You are unsubscribed", out);
        buf_printf(out, "<p>You will get no more mail from the list <b>%s</b>.</p>\n", name);
    } else if (status == 200) {
        begin("Unsubscribe", out);
        buf_printf(out,
                   "<p>Do you want to stop mail from the list <b>%s</b>?</p>\n"
                   "<form method=\"post\">\n"
                   "<input type=\"hidden\" name=\"List-Unsubscribe\" value=\"One-Click\">\n"
                   "<button>Unsubscribe</button>\n</form>\n",
                   name);
    } else if (status >= 500) {
        begin("Please try again", out);
        buf_append_text(out, "<p>That did not work just now. Try again in a minute.</p>\n");
    } else {
        begin("This link is not valid", out);
        buf_append_text(out, "<p>Check that you have the whole link from the message.</p>\n");
    }
    buf_append_text(out, "</main>\n</html>\n");
    g_free(name);
}
