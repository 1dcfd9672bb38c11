/* base/bloom.h - a set of fixed size that never misses a member, and may claim a stranger: one in
 * 1,600 with a million members, and one in 20 with five million. Zeroed, it is empty. */
#ifndef GODWIT_BASE_BLOOM_H
#define GODWIT_BASE_BLOOM_H

#include "base/span.h"

enum { BLOOM_BITS = 1 << 25 };

struct bloom {
    unsigned char bits[BLOOM_BITS / 8];
};

uint64_t bloom_hash(struct span member);            /* The same on every machine. */
bool bloom_add(struct bloom *bloom, uint64_t hash); /* False if it seemed to be there already. */
bool bloom_may_have(const struct bloom *bloom, uint64_t hash);

#endif
