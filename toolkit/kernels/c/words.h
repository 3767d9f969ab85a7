/* The words that a tile multiplies, and how operands are packed into them.
 *
 * A word is as wide as `real`. It holds one term of a sum or, if BFLOAT16 is defined, two successive
 * terms, each rounded to bfloat16. Words travel in vectors of `real`, but only `add_products` may
 * compute with them. BFLOAT16 is 1 for the processor's instructions, and 0 for a slow stand-in. */
#pragma once
#include "common.h"

#ifndef BFLOAT16

enum { TERMS = 1 }; /* in a word */

/* Each lane's word, of its first and its second term. */
INLINE vec paired(vec first, vec second) { return (void)second, first; }
/* The words of the terms that come one after another in two vectors. */
INLINE vec joined(vec early, vec late) { return (void)late, early; }
/* `sums`, plus the products of the terms in the word at `a` and those in each word of `b`. */
INLINE vec add_products(vec sums, const real *a, vec b) { return sums + *a * b; }

#elif BFLOAT16

#include <immintrin.h> /* slow to parse, but the compilers' own builtins all differ */
enum { TERMS = 2 };

INLINE vec joined(vec early, vec late) { return (vec)_mm512_cvtne2ps_pbh(late, early); }
INLINE vec paired(vec first, vec second) {
    const ivec places = lane_numbers() * 0x10001 + (LANES << 16);
    return (vec)_mm512_permutexvar_epi16((__m512i)places, (__m512i)joined(first, second));
}
INLINE vec add_products(vec sums, const real *a, vec b) {
    return _mm512_dpbf16_ps(sums, (__m512bh)(*(const whole *)a + (ivec){0}), (__m512bh)b);
}

#else

enum { TERMS = 2 };
typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));

/* To the nearest, ties to even, in the upper half. As in the instruction, subnormals become zero. */
INLINE bits rounded(vec x) {
    const bits all = (bits)x, nearest = all + 0x7fff + (all >> 16 & 1);
    const vec number = choose((all & 0x7f800000) == 0, (vec)(all & 0x80000000), (vec)nearest);
    return (bits)choose(x != x, (vec)(all | 0x400000), number) & 0xffff0000;
}
INLINE vec paired(vec first, vec second) { return (vec)(rounded(first) >> 16 | rounded(second)); }
INLINE vec joined(vec early, vec late) {
    vec first = {0}, second = {0};
    FOR_LANES(i) {
        const vec from = 2 * i < LANES ? early : late;
        first[i] = from[2 * i % LANES], second[i] = from[2 * i % LANES + 1];
    }
    return paired(first, second);
}
INLINE vec add_products(vec sums, const real *a, vec b) {
    const bits x = *(const uint32_t *)a + (bits){0}, y = (bits)b;
    return sums + (vec)(x & 0xffff0000) * (vec)(y & 0xffff0000) + (vec)(x << 16) * (vec)(y << 16);
}

#endif

INLINE i64 words_for(i64 terms) { return (terms + TERMS - 1) / TERMS; }

/* A vector of words from terms that lie side by side. Those past `count` are zero. */
INLINE vec words_along(const real *from, i64 count) {
    const int has_more = TERMS > 1 && count > LANES;
    return joined(load_some(from, count), has_more ? load_some(from + LANES, count - LANES) : splat(0));
}

/* One word of each of `count` sums that lie side by side. A `second` that is NULL gives zeros. */
INLINE vec words_across(const real *first, const real *second, i64 count) {
    return paired(load_some(first, count), TERMS > 1 && second ? load_some(second, count) : splat(0));
}

/* The second term of the word that starts with term `k`, for `words_across`. */
INLINE const real *second_term(const real *x, const i64 *offsets, i64 k, i64 depth) {
    return TERMS > 1 && k + 1 < depth ? x + offsets[k + 1] : NULL;
}
