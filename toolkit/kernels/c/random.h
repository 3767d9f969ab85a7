/* Counter-based uniform numbers: element i is a hash of the key and i, so the result depends on
 * neither the thread count nor the backend. The hash is SplitMix64's (Steele, Lea and Flood). */
#pragma once
#include "common.h"

#define GOLDEN 0x9e3779b97f4a7c15u
enum { PRECISION = REAL_BYTES == 4 ? 24 : 53 };

INLINE uint64_t mix(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

/* `stream` is the seed and the number of calls so far. */
INLINE uint64_t key_for(const uint64_t *stream, i64 site) {
    return mix(mix(stream[0] ^ (GOLDEN * stream[1])) ^ site);
}

INLINE real uniform_at(uint64_t key, i64 i) {
    whole bits = mix(key ^ (GOLDEN * i)) >> (64 - PRECISION);
    return bits / (real)((i64)1 << PRECISION);
}
