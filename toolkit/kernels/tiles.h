/* The innermost matrix product: a few rows of `a`, read where they lie one broadcast element at a
 * time, times one panel of `b`, which is packed as [depth][PANEL]. */
#pragma once
#include "common.h"

/* A tile of c lives in registers: 6 x 4 vectors where there are 32 registers, 6 x 2 where 16. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

enum { TILE_ROWS = 6, PANEL = TILE_VECTORS * LANES };

const i64 tile_shape[3] = {TILE_ROWS, PANEL, LANES}; /* for the Python side */

/* The last panel is only as many vectors wide as it needs. */
INLINE i64 panel_vectors(i64 columns) { return min(TILE_VECTORS, ceil_div(columns, LANES)); }

typedef struct {
    const real *a, *panel, *bias; /* bias may be NULL */
    real *c;
    const i64 *a_rows, *c_rows, *a_depths; /* offsets */
    i64 rows, columns, depth, accumulate;
} tile;

INLINE void multiply(const tile *t, const int vectors) {
    const real *a[TILE_ROWS], *b = t->panel;
    vec sums[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
        a[i] = t->a + t->a_rows[min(i, t->rows - 1)]; /* spare rows repeat the last */
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) sums[i][j] = splat(0);
    }
    for (const i64 *k = t->a_depths, *end = k + t->depth; k < end; k++, b += vectors * LANES) {
#pragma GCC unroll 6
        for (int i = 0; i < TILE_ROWS; i++) {
            vec element = splat(a[i][*k]);
#pragma GCC unroll 4
            for (int j = 0; j < vectors; j++) sums[i][j] += element * load(b + j * LANES);
        }
    }
    const i64 rows = t->rows, columns = t->columns;
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
        if (i == rows) break;
        real *c = t->c + t->c_rows[i];
        const real *addend = t->accumulate ? c : t->bias;
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) {
            i64 left = j < vectors - 1 ? LANES : columns - j * LANES;
            if (addend) sums[i][j] += load_some(addend + j * LANES, left);
            store_some(c + j * LANES, sums[i][j], left);
        }
    }
}

static __attribute__((noinline)) void multiply_tile(const tile *t) {
    switch (panel_vectors(t->columns)) {
    case 1: multiply(t, 1); break;
#if TILE_VECTORS == 4
    case 2: multiply(t, 2); break;
    case 3: multiply(t, 3); break;
#endif
    default: multiply(t, TILE_VECTORS);
    }
}
