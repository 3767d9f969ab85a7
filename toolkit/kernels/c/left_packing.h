/* Packs the left operand of a product, whose element (i, k) is a[rows[i] + depths[k]], into words. */
#pragma once
#include "words.h"

enum { AHEAD = 16 }; /* rows to prefetch where they lie too far apart for the processor to guess */

/* Elements that lie side by side. */
typedef struct {
    i64 first, count, offset;
} run;

/* Cuts a table of offsets into runs of at most `limit`, and returns how many there are. */
static inline i64 find_runs(run *runs, const i64 *offsets, i64 count, i64 limit) {
    run *next = runs;
    for (i64 i = 0, n; i < count; i += n) {
        for (n = 1; n < min(limit, count - i) && offsets[i + n] == offsets[i] + n;) n++;
        *next++ = (run){i, n, offsets[i]};
    }
    return next - runs;
}

/* To [rows][pitch], for an `a` whose terms lie in these runs. It writes up to a vector too far. */
static inline void pack_along(real *to, i64 pitch, const real *a, const i64 *rows, i64 height,
                              const run *runs, i64 count) {
    for (i64 i = 0; i < height; i++, to += pitch) {
        const real *row = a + rows[i];
        for (const run *r = runs; r < runs + count; r++)
            store((real *)((char *)to + r->first * sizeof(real) / TERMS),
                  words_along(row + r->offset, r->count));
        const i64 depth = runs[count - 1].first + runs[count - 1].count;
        if (depth % TERMS) ((uint16_t *)to)[depth] = 0;
    }
}

/* To [words][pitch], for an `a` whose rows lie in these runs. It writes up to a vector too far. */
static inline void pack_across(real *to, i64 pitch, const real *a, const i64 *depths, i64 depth,
                               const run *runs, i64 count) {
    for (i64 k = 0; k < depth; k += TERMS, to += pitch) {
        const real *first = a + depths[k], *second = second_term(a, depths, k, depth);
        for (const run *r = runs; r < runs + count; r++) {
            UNROLLED for (int i = 0; i < TERMS; i++)
                __builtin_prefetch(a + depths[min(k + i + AHEAD, depth - 1)] + r->offset + r->count - 1);
            store(to + r->first,
                  words_across(first + r->offset, second ? second + r->offset : NULL, r->count));
        }
        UNROLLED for (int i = 0; i < TERMS; i++)
            __builtin_prefetch(a + depths[min(k + i + AHEAD, depth - 1)] + runs->offset);
    }
}
