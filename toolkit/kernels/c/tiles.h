/* The innermost matrix product: a few rows of `a`, read where they lie one broadcast element at a
 * time, times `b`, which is packed in panels of [depth][PANEL]. Both hold the words of words.h,
 * and depths here count those. */
#pragma once
#include "words.h"

/* A tile of c lives in registers: 6 x 4 vectors where there are 32 registers, 6 x 2 where 16. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

enum {
    TILE_ROWS = 6,
    PANEL = TILE_VECTORS * LANES,
    L1_SHARE = (16 << 10) / sizeof(real), /* elements that stay in L1 while others stream past */
};

/* The last panel is only as many vectors wide as it needs. */
INLINE i64 panel_vectors(i64 columns) { return min(TILE_VECTORS, ceil_div(columns, LANES)); }

/* Up to TILE_ROWS rows of c = a b + bias, or of c += a b. */
typedef struct {
    const real *a, *panels, *bias; /* bias may be NULL */
    real *c;
    const i64 *a_rows, *c_rows, *a_depths; /* offsets */
    i64 rows, columns, depth, accumulate;
    i64 level, levels; /* the first row of the panels that counts, and how many they have */
    i64 pitch; /* if not 0, b is not in panels but in rows so far apart, each of whole vectors */
    i64 ahead; /* how far past each row of a panel to prefetch, for a later strip */
} strip;

#define FOR_TILE(i, j) \
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)

/* One tile, from column `n` on. Its last vector has `last` columns. */
INLINE void multiply_tile(const strip *s, const real *const *a, real *const *c, i64 n,
                          const int rows, const int vectors, i64 last) {
    const i64 pitch = s->pitch ? s->pitch : vectors * LANES, ahead = s->ahead;
    const real *b = s->panels + (s->pitch ? n : n * s->levels) + s->level * pitch;
    vec sums[TILE_ROWS][TILE_VECTORS];
    FOR_TILE(i, j) sums[i][j] = splat(0);
#pragma GCC unroll 2
    for (const i64 *k = s->a_depths, *end = k + s->depth; k < end; k++, b += pitch) {
        __builtin_prefetch(b + ahead, 0, 2);
        FOR_TILE(i, j) sums[i][j] = add_products(sums[i][j], a[i] + *k, load(b + j * LANES));
    }
#define COUNT(j) (j < vectors - 1 ? LANES : last)
    if (s->accumulate) {
        FOR_TILE(i, j) sums[i][j] += load_some(c[i] + n + j * LANES, COUNT(j));
    } else if (s->bias) {
        FOR_TILE(i, j) sums[i][j] += load_some(s->bias + n + j * LANES, COUNT(j));
    }
    FOR_TILE(i, j) store_some(c[i] + n + j * LANES, sums[i][j], COUNT(j));
}

INLINE void multiply_tiles(const strip *s, const int rows) {
    const real *a[TILE_ROWS];
    real *c[TILE_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) { /* spare rows repeat the last */
        a[i] = s->a + s->a_rows[min(i, s->rows - 1)];
        c[i] = s->c + s->c_rows[min(i, s->rows - 1)];
    }
    i64 n = 0;
    for (; n + PANEL <= s->columns; n += PANEL)
        multiply_tile(s, a, c, n, rows, TILE_VECTORS, LANES);
    i64 vectors = panel_vectors(s->columns - n), last = s->columns - n - (vectors - 1) * LANES;
    UNROLLED for (int count = 1; count <= TILE_VECTORS; count++)
        if (count == vectors) multiply_tile(s, a, c, n, rows, count, last);
}

/* A short strip still has four rows: with fewer sums, each would wait for its last addition. */
static __attribute__((noinline)) void multiply_strip(const strip *s) {
    if (s->rows > 4) multiply_tiles(s, TILE_ROWS);
    else multiply_tiles(s, 4);
}

/* A strip's `ahead`, if the panels that come next lie `distance` further on. The strips that share
 * the present ones each fetch another vector of every row, so that loading overlaps multiplying. */
INLINE i64 turn_to_fetch(i64 distance, i64 row) {
    return distance + row / TILE_ROWS % TILE_VECTORS * LANES;
}

/* A matrix in panels, and the offsets of the terms in a row of what it is multiplied with. */
typedef struct {
    const real *panels;
    const i64 *depths;
    i64 depth, width;
} matrix;

/* One row of c += a b, for a dense `a`. With no other rows to keep the processor busy, it has
 * several sums for each vector, which take the terms in turn. */
INLINE void add_row_tile(real *c, const real *a, const real *b, i64 depth, const int vectors,
                         i64 last) {
    enum { rows = 8 / TILE_VECTORS };
    vec sums[rows][TILE_VECTORS] = {0};
    i64 k = 0;
    for (; k + rows <= depth; k += rows)
        FOR_TILE(i, j) sums[i][j] += a[k + i] * load(b + ((k + i) * vectors + j) * LANES);
    FOR_TILE(i, j) if (k + i < depth) sums[i][j] += a[k + i] * load(b + ((k + i) * vectors + j) * LANES);
    FOR_TILE(i, j) if (i) sums[0][j] += sums[i][j];
    UNROLLED for (int j = 0; j < vectors; j++)
        store_some(c + j * LANES, load_some(c + j * LANES, COUNT(j)) + sums[0][j], COUNT(j));
}

static inline void add_row(real *c, const real *a, const matrix *b) {
    for (i64 n = 0; n < b->width; n += PANEL) {
        const i64 vectors = panel_vectors(b->width - n), last = b->width - n - (vectors - 1) * LANES;
        UNROLLED for (int count = 1; count <= TILE_VECTORS; count++)
            if (count == vectors) add_row_tile(c + n, a, b->panels + n * b->depth, b->depth, count, last);
    }
}

/* For `rows` rows with these strides, c = a b + bias, or c += a b. Each panel is read once. */
static inline void multiply_rows(real *c, i64 c_stride, const real *a, i64 a_stride, i64 rows,
                                 const matrix *b, const real *bias, int accumulate) {
    i64 a_rows[TILE_ROWS], c_rows[TILE_ROWS];
    for (int i = 0; i < TILE_ROWS; i++) a_rows[i] = i * a_stride, c_rows[i] = i * c_stride;
    strip s = {.a_rows = a_rows, .c_rows = c_rows, .a_depths = b->depths, .depth = b->depth,
               .levels = b->depth, .accumulate = accumulate};
    const i64 width = max(1, L1_SHARE / (b->depth * PANEL)) * PANEL;
    for (i64 n = 0; n < b->width; n += width) {
        s.panels = b->panels + n * b->depth, s.bias = bias ? bias + n : NULL;
        s.columns = min(width, b->width - n);
        for (i64 row = 0; row < rows; row += TILE_ROWS) {
            s.a = a + row * a_stride, s.c = c + row * c_stride + n;
            s.rows = min(TILE_ROWS, rows - row), s.ahead = turn_to_fetch(width * b->depth, row);
            multiply_strip(&s);
        }
    }
}
