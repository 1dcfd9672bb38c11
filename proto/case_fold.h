/* proto/case_fold.h - compares texts as people search them: without regard to case in any script,
 * or to how a letter and its accent are encoded. */
#ifndef GODWIT_PROTO_CASE_FOLD_H
#define GODWIT_PROTO_CASE_FOLD_H

#include "base/buf.h"

/* Appends the form that all spellings of the text share. For ASCII, that is its lower case. */
void case_fold(struct span text, struct buf *out);
bool case_fold_contains(const char *text, const char *part);

#endif
