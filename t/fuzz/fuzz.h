/* t/fuzz/fuzz.h - shared by the libFuzzer targets. Each defines fuzz(), which aborts if a parser
 * breaks its contract; the sanitizers watch for the rest. */
#ifndef GODWIT_T_FUZZ_FUZZ_H
#define GODWIT_T_FUZZ_FUZZ_H

#include <assert.h>

#include "base/buf.h"

void fuzz(struct span input);

/* Takes the next piece off *rest, of a size that the input itself decides. */
struct span fuzz_piece(struct span *rest);
bool has_only_crlf(struct span text);     /* No bare CR or LF. */
bool is_whole_header(struct span header); /* Only CRLFs, no empty line, and an ended last line. */

#endif
