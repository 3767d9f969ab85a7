/* c[m, lane] = bias[lane] + sum over k of a[m, k, lane] b[k, lane], with dense lanes and a dense b.
 * With channels as lanes, this is a depthwise convolution or one of its gradients. */
#include "epilogue.h"

enum {
    ROWS = 8,    /* results kept in registers, so that each vector of b is used that often */
    DEPTH = 128, /* terms whose offsets are tabled at a time; their data then stays in L1 */
};

typedef struct {
    i64 lanes, m, k;
    i64 k_parts; /* 1, or else tasks divide k and c is dense [tasks][m][lanes] */
    i64 has_bias;
    layout a_m, a_k, c_m;
    i64 has_epilogue;
} lanes_args;

/* Up to ROWS rows of c = a b + bias, or of c += a b. There are offsets for ROWS of them. */
typedef struct {
    const real *a, *b, *bias; /* bias may be NULL */
    real *c;
    const i64 *a_rows, *c_rows, *a_depths;
    i64 rows, depth, lanes, accumulate;
} block;

INLINE void multiply_lanes(const block *s, i64 lane, i64 count) {
    vec sums[ROWS] = {{0}};
    for (i64 j = 0; j < s->depth; j++) {
        const real *a = s->a + s->a_depths[j] + lane;
        vec factor = load_some(s->b + j * s->lanes + lane, count);
        UNROLLED for (int i = 0; i < ROWS; i++) sums[i] += factor * load_some(a + s->a_rows[i], count);
    }
    const vec bias = s->bias ? load_some(s->bias + lane, count) : splat(0);
    UNROLLED for (int i = 0; i < ROWS; i++)
        if (i < s->rows) {
            real *c = s->c + s->c_rows[i] + lane;
            store_some(c, (s->accumulate ? load_some(c, count) : bias) + sums[i], count);
        }
}

/* arrays: c, a, b, bias if any */
KERNEL(contract_lanes, lanes_args) {
    const i64 lanes = args->lanes, part = args->k_parts > 1 ? task : 0;
    range m = share(args->m, ROWS, task - part, tasks / args->k_parts);
    range k = share(args->k, 1, part, args->k_parts);
    real *c = (real *)arrays[0] + part * args->m * lanes;
    const real *a = arrays[1], *bias = args->has_bias && part == 0 ? arrays[3] : NULL;
    i64 a_depths[DEPTH], a_rows[ROWS], c_rows[ROWS];
    finisher f = FINISHER(arrays, args);
    for (i64 level = k.start; level < k.stop; level += DEPTH) {
        const i64 depth = min(DEPTH, k.stop - level);
        const real *b = (real *)arrays[2] + level * lanes;
        tabulate(a_depths, &args->a_k, level, depth);
        for (i64 row = m.start; row < m.stop; row += ROWS) {
            const i64 rows = min(ROWS, m.stop - row);
            tabulate(a_rows, &args->a_m, row, rows);
            tabulate(c_rows, &args->c_m, row, rows);
            for (i64 i = rows; i < ROWS; i++) a_rows[i] = a_rows[0];
            block s = {a, b, level > k.start ? NULL : bias, c, a_rows, c_rows, a_depths, rows, depth,
                       lanes, level > k.start};
            i64 lane = 0;
            for (; lane + LANES <= lanes; lane += LANES) multiply_lanes(&s, lane, LANES);
            if (lane < lanes) multiply_lanes(&s, lane, lanes - lane);
            for (i64 i = 0; level + DEPTH >= k.stop && i < rows; i++) finish(&f, c + c_rows[i], lanes);
        }
    }
    finish_waiting(&f);
    return 0;
}
