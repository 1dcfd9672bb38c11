/* server/unsubscribe/page.h - the pages that a recipient sees. They load nothing and run nothing.
 */
#ifndef GODWIT_SERVER_UNSUBSCRIBE_PAGE_H
#define GODWIT_SERVER_UNSUBSCRIBE_PAGE_H

#include "base/buf.h"

/* Appends the HTML for that HTTP status. With 200, it asks about the list, or says it is done. */
void page_write(int status, bool done, const char *list, struct buf *out);

#endif
