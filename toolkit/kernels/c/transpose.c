/* A copy in which one axis is dense in the source and others in the target. It moves `real`s, which
 * stand for any items of their size. */
#include "transpose.h"

enum { BAND = 4 * LANES }; /* rows and columns at a time, so that every cache line is used whole */

typedef struct {
    i64 matrices, rows, columns, row_stride; /* of the target, whose columns are dense */
    layout to_matrix, from_matrix, from_column; /* the rows of the source are dense */
} transpose_args;

INLINE void move_square(real *to, i64 row_stride, const real *from, const i64 *offsets, i64 rows,
                        i64 columns) {
    vec square[LANES];
    UNROLLED FOR_LANES(i) square[i] = load_some(from + offsets[min(i, columns - 1)], rows);
    transpose(square);
    UNROLLED FOR_LANES(i) if (i < rows) store_some(to + i * row_stride, square[i], columns);
}

/* arrays: to, from */
KERNEL(copy_transposed, transpose_args) {
    const i64 down = ceil_div(args->rows, BAND), across = ceil_div(args->columns, BAND);
    const range mine = share(args->matrices * down * across, 1, task, tasks);
    i64 offsets[BAND];
    for (i64 tile = mine.start; tile < mine.stop; tile++) {
        const i64 matrix = tile / across / down, top = tile / across % down * BAND;
        const i64 left = tile % across * BAND;
        const i64 rows = min(BAND, args->rows - top), columns = min(BAND, args->columns - left);
        const real *from = (real *)arrays[1] + offset_at(&args->from_matrix, matrix) + top;
        real *to = (real *)arrays[0] + offset_at(&args->to_matrix, matrix) + left;
        tabulate(offsets, &args->from_column, left, columns);
        for (i64 i = 0; i < rows; i += LANES)
            for (i64 j = 0; j < columns; j += LANES) {
                real *corner = to + (top + i) * args->row_stride + j;
                if (i + LANES <= rows && j + LANES <= columns)
                    move_square(corner, args->row_stride, from + i, offsets + j, LANES, LANES);
                else
                    move_square(corner, args->row_stride, from + i, offsets + j, rows - i, columns - j);
            }
    }
    return 0;
}
