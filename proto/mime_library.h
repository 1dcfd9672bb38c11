/* proto/mime_library.h - starts GMime, which only composing and some plugins need. */
#ifndef GODWIT_PROTO_MIME_LIBRARY_H
#define GODWIT_PROTO_MIME_LIBRARY_H

void mime_library_init(void); /* Before any other use of GMime. Harmless when repeated. */

#endif
