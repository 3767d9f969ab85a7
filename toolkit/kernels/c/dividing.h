/* What planning a product needs to know. It is in the runtime, so that a plan can be made before
 * contract.c is built. */
#pragma once
#include "tiles.h"

const i64 tile_shape[3] = {TILE_ROWS, TILE_VECTORS, VECTOR_BYTES};

#if defined(__AVX512BF16__) && defined(__AVX512BW__)
const i64 has_bfloat16 = 1;
#else
const i64 has_bfloat16 = 0;
#endif

/* What it costs to multiply, to pack, to read and to add up partial sums, for each element. */
enum { MULTIPLY_COST = 1, PACK_COST = 24, READ_COST = 24, PARTIAL_SUM_COST = 48 };

INLINE double largest_part(i64 size, i64 parts, i64 grain) {
    return min(size, ceil_div(size, parts * grain) * grain);
}

/* A helper for tapes. Inputs: tasks, a panel's columns, batch, m, k and n. Results: the parts of
 * the last four that leave the busiest of at most so many tasks the least work. */
int divide(i64 *words) {
    const i64 tasks = words[0], panel = words[1];
    const i64 batch = words[2], m = words[3], k = words[4], n = words[5];
    double best = __builtin_inf();
    for (i64 batch_parts = 1; batch_parts <= min(batch, tasks); batch_parts++)
        for (i64 k_parts = 1; k_parts <= min(k, tasks / batch_parts); k_parts++) {
            const i64 left = tasks / (batch_parts * k_parts);
            for (i64 n_parts = 1; n_parts <= min(ceil_div(n, panel), left); n_parts++) {
                const double height = largest_part(m, left / n_parts, TILE_ROWS);
                const double width = largest_part(n, n_parts, panel);
                double cost = width * (height * MULTIPLY_COST + PACK_COST) + height * READ_COST;
                cost *= largest_part(batch, batch_parts, 1) * largest_part(k, k_parts, 1);
                if (k_parts > 1) cost += (double)batch * m * n * PARTIAL_SUM_COST;
                if (cost >= best) continue;
                const i64 parts[] = {batch_parts, left / n_parts, k_parts, n_parts};
                best = cost, memcpy(words + 6, parts, sizeof parts);
            }
        }
    return 0;
}
