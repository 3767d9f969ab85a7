/* Products of integer matrices, which wrap as NumPy's do. The arrays are dense. */
#include "common.h"

typedef struct {
    i64 batch, m, k, n;
} multiply_args;

/* arrays: c, a, b */
KERNEL(multiply, multiply_args) {
    const i64 depth = args->k, width = args->n;
    range mine = share(args->batch * args->m, 1, task, tasks);
    for (i64 row = mine.start; row < mine.stop; row++) {
        item *restrict c = (item *)arrays[0] + row * width;
        const item *a = (item *)arrays[1] + row * depth;
        const item *b = (item *)arrays[2] + row / args->m * depth * width;
        memset(c, 0, width * sizeof *c);
        for (i64 k = 0; k < depth; k++)
            for (i64 j = 0; j < width; j++) c[j] += a[k] * b[k * width + j];
    }
    return 0;
}
