/* Standardises each row of a dense [rows][width] array: layer, group, instance and RMS norms. */
#include "common.h"

typedef struct {
    i64 rows, width;
    i64 centre; /* whether the mean is taken out; if not, rows are divided by their RMS */
    double eps;
} standardize_args;

#define ROW(array) ((real *)arrays[array] + row * width)

/* arrays: y, scale (one for each row), x */
KERNEL(standardize, standardize_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, width = args->width; row < mine.stop; row++) {
        real *y = ROW(0), *x = ROW(2), mean = args->centre ? sum_row(x, width) / width : 0;
        INDEPENDENT for (i64 i = 0; i < width; i++) y[i] = x[i] - mean;
        real scale = 1 / __builtin_sqrt(dot(y, y, width) / width + args->eps);
        for (i64 i = 0; i < width; i++) y[i] *= scale;
        ((real *)arrays[1])[row] = scale;
    }
    return 0;
}

/* arrays: dx, dy, y, scale */
KERNEL(standardize_gradient, standardize_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, width = args->width; row < mine.stop; row++) {
        real *dx = ROW(0), *dy = ROW(1), *y = ROW(2), scale = ((real *)arrays[3])[row];
        real offset = args->centre ? sum_row(dy, width) / width : 0;
        real slope = dot(dy, y, width) / width;
        INDEPENDENT for (i64 i = 0; i < width; i++) dx[i] = scale * (dy[i] - offset - slope * y[i]);
    }
    return 0;
}
