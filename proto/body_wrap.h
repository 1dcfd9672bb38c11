/* proto/body_wrap.h - rids a streaming body of lines over LINE_LIMIT, which the next relay would
 * break, and the signature with them. A body that has none comes out byte for byte.
 *
 * An unencoded part with such a line becomes quoted-printable; an encoded one is wrapped anew; a
 * part's header is folded. None of this changes what a reader decodes. A body under a DKIM
 * signature, and a multipart/signed, are left alone.
 *
 * A part's header must name its encoding, so an unencoded part is held back until it is known to
 * need none, or is larger than hold_limit. From there on it is written as it comes, and if a long
 * line follows after all, the caller takes the part back and gives it again to be encoded. */
#ifndef GODWIT_PROTO_BODY_WRAP_H
#define GODWIT_PROTO_BODY_WRAP_H

#include "base/span.h"

struct body_wrap;

struct wrap_result {
    bool encoded_whole;  /* The message's own header must now say quoted-printable. */
    bool broke_text;     /* A line that could not be encoded was broken. */
    bool kept_long_line; /* One that could not be encoded was kept, though nobody had signed it. */
};

/* These run from within the calls below. */
struct wrap_events {
    void (*write)(void *arg, struct span bytes); /* The new body. */
    void (*mark)(void *arg);                     /* What is written next may be taken back. */
    void (*copy)(void *arg, struct span bytes);  /* The content of the part after the mark. */
    void (*take_back)(void *arg);                /* Undo every write since the latest mark. */
};

/* header is the message's, and is not kept. */
struct body_wrap *body_wrap_new(struct span header, size_t hold_limit,
                                const struct wrap_events *events, void *arg);
void body_wrap_write(struct body_wrap *wrap, struct span bytes); /* With CRLFs; cut anywhere. */

/* From `take_back` on it waits, and only gathers what is written to it. Give it all that was copied
 * since the mark, cut anywhere, and then resume, after which it may be waiting again. */
bool body_wrap_is_waiting(const struct body_wrap *wrap);
void body_wrap_write_again(struct body_wrap *wrap, struct span copied);
void body_wrap_resume(struct body_wrap *wrap);

/* Not while it is waiting. */
struct wrap_result body_wrap_end(struct body_wrap *wrap);
void body_wrap_free(struct body_wrap **handle); /* Clears *handle, which may already be NULL. */

#endif
