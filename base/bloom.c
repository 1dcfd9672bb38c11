#include "base/bloom.h"

enum { PROBES = 3 };

/* FNV-1a. */
uint64_t bloom_hash(struct span member)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < member.len; i++)
        hash = (hash ^ (unsigned char)member.ptr[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static size_t next_bit(uint64_t *hash)
{
    *hash = (*hash ^ (*hash >> 29)) * UINT64_C(0x9e3779b97f4a7c15);
    return (*hash >> 32) % BLOOM_BITS;
}

bool bloom_may_have(const struct bloom *bloom, uint64_t hash)
{
    for (int i = 0; i < PROBES; i++) {
        size_t bit = next_bit(&hash);
        if (((bloom->bits[bit / 8] >> (bit % 8)) & 1) == 0)
            return false;
    }
    return true;
}

bool bloom_add(struct bloom *bloom, uint64_t hash)
{
    bool is_new = !bloom_may_have(bloom, hash);
    for (int i = 0; i < PROBES; i++) {
        size_t bit = next_bit(&hash);
        bloom->bits[bit / 8] |= (unsigned char)(1U << (bit % 8));
    }
    return is_new;
}
