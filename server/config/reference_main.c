/* server/config/reference_main.c - filters docs/reference/settings.md for `make update-docs`. */
#include "server/config/reference.h"

int main(void)
{
    struct buf page = { 0 };
    bool marked = reference_renew(stdin, &page);
    if (!marked)
        fputs("the page lacks the line that marks where its tables begin\n", stderr);
    bool written = marked && fputs(buf_text(&page), stdout) >= 0 && fflush(stdout) == 0;
    buf_free(&page);
    return written ? EXIT_SUCCESS : EXIT_FAILURE;
}
