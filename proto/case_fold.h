/* proto/case_fold.h - compares texts as people search them: without regard to case in any script,
 * or to how a letter and its accent are encoded. */
#ifndef GODWIT_PROTO_CASE_FOLD_H
#define GODWIT_PROTO_CASE_FOLD_H

#include "base/buf.h"

bool case_fold_contains(const char *text, const char *part);
/* Appends an address or a login in lower case, and changes nothing else. A filter may delete mail,
 * so it must not take straße.example for strasse.example, or a wide star for a wildcard. */
void case_fold_name(struct span name, struct buf *out);

#endif
