/* proto/mime_library.h - starts GMime, which only composing and some plugins need whole. */
#ifndef GODWIT_PROTO_MIME_LIBRARY_H
#define GODWIT_PROTO_MIME_LIBRARY_H

void mime_library_init(void); /* Before any other use of GMime. Harmless when repeated. */

/* What iconv calls a charset that mail calls by that name. It starts no more of GMime than it
 * needs, so any role may ask. The result is valid until the next call. */
const char *mime_charset_name(const char *name);

#endif
