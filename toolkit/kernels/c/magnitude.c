/* The Euclidean norm of several arrays. The squares of float32 numbers are summed in double, where
 * they can neither overflow nor vanish. */
#include "common.h"

enum { WIDTH = VECTOR_BYTES / 8, SUMS = 4 };
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
    i64 size, parts; /* the latter is at least `tasks` */
} squares_args;

/* arrays: a sum for each of the parts (double), x */
KERNEL(squares, squares_args) {
    const range mine = share(args->size, SUMS * WIDTH, task, tasks);
    const real *x = arrays[1];
    doubles sums[SUMS] = {0};
    double total = 0, *out = arrays[0];
    i64 i = mine.start;
    for (; i + SUMS * WIDTH <= mine.stop; i += SUMS * WIDTH)
        UNROLLED for (int j = 0; j < SUMS; j++) {
            doubles v;
            UNROLLED for (int lane = 0; lane < WIDTH; lane++) v[lane] = x[i + j * WIDTH + lane];
            sums[j] += v * v;
        }
    for (; i < mine.stop; i++) total += (double)x[i] * x[i];
    const doubles all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (int lane = 0; lane < WIDTH; lane++) total += all[lane];
    out[task] = total;
    for (i64 part = tasks; task == 0 && part < args->parts; part++) out[part] = 0;
    return 0;
}

typedef struct {
    i64 count;
    double largest; /* that a finite norm is cut to */
} root_args;

/* arrays: the norm, the sums (double) */
KERNEL(root, root_args) {
    (void)task, (void)tasks;
    double total = 0;
    for (i64 i = 0; i < args->count; i++) total += ((double *)arrays[1])[i];
    const double norm = __builtin_sqrt(total);
    *(real *)arrays[0] = norm > args->largest && norm < __builtin_inf() ? args->largest : norm;
    return 0;
}
