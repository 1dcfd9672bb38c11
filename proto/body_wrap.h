/* proto/body_wrap.h - rids a streaming body of lines over LINE_LIMIT, which the next relay would
 * break, and the signature with them. A body that has none comes out byte for byte.
 *
 * An unencoded part with such a line becomes quoted-printable; an encoded one is wrapped anew; a
 * part's header is folded. None of this changes what a reader decodes. A body under a DKIM
 * signature, and a multipart/signed, are left alone.
 *
 * A part's header must name its encoding, so an unencoded part is held back until it is known to
 * need none, or is larger than hold_limit. From there on it cannot be encoded: a long line in prose
 * is broken, and one in any other type is kept. */
#ifndef GODWIT_PROTO_BODY_WRAP_H
#define GODWIT_PROTO_BODY_WRAP_H

#include "base/span.h"

struct body_wrap;

struct wrap_result {
    bool encoded_whole;  /* The message's own header must now say quoted-printable. */
    bool broke_text;     /* A line that could not be encoded was broken. */
    bool kept_long_line; /* One that could not be encoded was kept, though nobody had signed it. */
};

/* header is the message's, and is not kept. `write` gets the new body, from within the calls below.
 */
struct body_wrap *body_wrap_new(struct span header, size_t hold_limit,
                                void (*write)(void *arg, struct span bytes), void *arg);
void body_wrap_write(struct body_wrap *wrap, struct span bytes); /* With CRLFs; cut anywhere. */
struct wrap_result body_wrap_end(struct body_wrap *wrap);
void body_wrap_free(struct body_wrap **handle); /* Clears *handle, which may already be NULL. */

#endif
