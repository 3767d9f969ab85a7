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
            for (i64 lane = 0, left = lanes; left > 0; lane += LANES, left -= LANES) {
                vec sums[ROWS] = {{0}};
                for (i64 j = 0; j < depth; j++) {
                    vec factor = load_some(b + j * lanes + lane, left);
#pragma GCC unroll 8
                    for (int i = 0; i < ROWS; i++)
                        sums[i] += factor * load_some(a + a_rows[i] + a_depths[j] + lane, left);
                }
                for (i64 i = 0; i < rows; i++) {
                    const real *addend = level > k.start ? c + c_rows[i] : bias;
                    vec before = addend ? load_some(addend + lane, left) : splat(0);
                    store_some(c + c_rows[i] + lane, before + sums[i], left);
                }
            }
            for (i64 i = 0; level + DEPTH >= k.stop && i < rows; i++) finish(&f, c + c_rows[i], lanes);
        }
    }
    finish_waiting(&f);
    return 0;
}
