/* server/intake/body_writer.h - rids a message's body of long lines, hashes it and uploads it.
 *
 * A large unencoded part is uploaded as it comes, and copied to an unlinked temporary file. If a
 * long line turns up in it, the upload goes back to the part's start, and the part is encoded from
 * that file at the store's pace. Until that is done, the writer is behind. */
#ifndef GODWIT_SERVER_INTAKE_BODY_WRITER_H
#define GODWIT_SERVER_INTAKE_BODY_WRITER_H

#include "proto/body_hash.h"
#include "proto/body_wrap.h"
#include "server/intake/part_copy.h"
#include "server/intake/upload.h"

struct written_body {
    struct body_hash hash;
    int64_t size;
    bool has_8bit;
};

/* Starts zeroed, and must stay where it is. The owner sets `upload` and starts written.hash. */
struct body_writer {
    struct upload *upload; /* Borrowed. Call only body_writer_free() once it is released. */
    struct written_body written;
    struct body_wrap *wrap;

    /* Of the latest large unencoded part. */
    struct written_body before_part;
    struct upload_mark part_start;
    struct part_copy copy;
};

/* A message that comes in one go is in memory already. Its writer is never behind. */
void body_writer_begin(struct body_writer *writer, struct span header, bool in_one_go);
/* Takes the bytes, which may be none, and catches up as far as the upload allows. False, with
 * *refusal set, if a part must be encoded and its copy could not be kept. */
bool body_writer_write(struct body_writer *writer, struct span bytes, struct failure *refusal);
/* While true, stop reading the client, and write no bytes whenever the upload is writable. */
bool body_writer_is_behind(const struct body_writer *writer);
struct wrap_result body_writer_end(struct body_writer *writer); /* Not while it is behind. */
void body_writer_free(struct body_writer *writer);              /* May be called again. */

#endif
