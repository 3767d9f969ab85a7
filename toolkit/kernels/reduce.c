/* Sums the middle axis of a dense [outer][count][inner] array. */
#include "common.h"

/* Runs of this many terms are summed in `real`, and the runs in double, so that the error does not
 * grow with the count. */
enum { RUN = 64, STRIP = 1024 /* columns whose totals are kept at a time */ };

typedef struct {
    i64 outer, count, inner;
    i64 split_count; /* if set, tasks divide `count` and the result is [tasks][outer][inner] */
} sum_args;

static real sum_row(const real *x, i64 count) {
    double total = 0;
    for (i64 start = 0; start < count; start += RUN * LANES) {
        vec run = {0};
        for (i64 i = start; i < min(count, start + RUN * LANES); i += LANES)
            run += load_some(x + i, count - i);
        total += sum_lanes(run);
    }
    return total;
}

static void sum_columns(real *out, const real *x, i64 rows, i64 row_stride, i64 columns) {
    double totals[STRIP];
    memset(totals, 0, ceil_div(columns, LANES) * LANES * sizeof *totals);
    for (i64 start = 0; start < rows; start += RUN)
        for (i64 c = 0; c < columns; c += LANES) {
            vec run = {0};
            for (i64 row = start; row < min(rows, start + RUN); row++)
                run += load_some(x + row * row_stride + c, columns - c);
            FOR_LANES(lane) totals[c + lane] += run[lane];
        }
    for (i64 c = 0; c < columns; c++) out[c] = totals[c];
}

/* arrays: out, x */
KERNEL(sum, sum_args) {
    range outer = {0, args->outer}, terms = {0, args->count}, inner = {0, args->inner};
    real *out = arrays[0];
    if (args->split_count) {
        terms = share(args->count, 1, task, tasks);
        out += task * args->outer * args->inner;
    } else if (args->outer >= tasks) {
        outer = share(args->outer, 1, task, tasks);
    } else {
        inner = share(args->inner, LANES, task, tasks);
    }
    for (i64 i = outer.start; i < outer.stop; i++) {
        const real *x = (real *)arrays[1] + (i * args->count + terms.start) * args->inner;
        for (i64 c = inner.start; c < inner.stop; c += STRIP) {
            if (args->inner == 1) out[i] = sum_row(x, terms.stop - terms.start);
            else
                sum_columns(out + i * args->inner + c, x + c, terms.stop - terms.start, args->inner,
                            min(STRIP, inner.stop - c));
        }
    }
    return 0;
}
