/* Picks entries from the middle axis of a dense [outer][length][inner] array, by `count` int64
 * indices, and adds gradients back. An index out of range picks zeros. */
#include "common.h"

typedef struct {
    i64 outer, length, count, inner;
} take_args;

/* arrays: y, x, indices */
KERNEL(take, take_args) {
    const i64 inner = args->inner, *indices = arrays[2];
    range mine = share(args->outer * args->count, 1, task, tasks);
    i64 outer = mine.start / args->count, j = mine.start % args->count;
    for (i64 row = mine.start; row < mine.stop; row++) {
        int is_inside = 0 <= indices[j] && indices[j] < args->length;
        real *y = (real *)arrays[0] + row * inner;
        const real *x = (real *)arrays[1] + (outer * args->length + is_inside * indices[j]) * inner;
        for (i64 i = 0; i < inner; i += LANES)
            store_some(y + i, is_inside ? load_some(x + i, inner - i) : splat(0), inner - i);
        if (++j == args->count) j = 0, outer++;
    }
    return 0;
}

/* arrays: dx, dy, indices. Tasks divide the rows of dx, so each sum has one owner and one order. */
KERNEL(take_gradient, take_args) {
    const i64 inner = args->inner, length = args->length, *indices = arrays[2];
    range mine = share(args->outer * length, 1, task, tasks);
    real *own = (real *)arrays[0] + mine.start * inner;
    memset(own, 0, (mine.stop - mine.start) * inner * sizeof *own);
    for (i64 outer = mine.start / length; outer * length < mine.stop; outer++) {
        i64 first = max(0, mine.start - outer * length);
        i64 stop = min(length, mine.stop - outer * length);
        for (i64 j = 0; j < args->count; j++) {
            if (indices[j] < first || indices[j] >= stop) continue;
            real *dx = (real *)arrays[0] + (outer * length + indices[j]) * inner;
            const real *dy = (real *)arrays[1] + (outer * args->count + j) * inner;
            INDEPENDENT for (i64 i = 0; i < inner; i++) dx[i] += dy[i];
        }
    }
    return 0;
}
