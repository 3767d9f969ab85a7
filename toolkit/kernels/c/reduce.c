/* Sums, or takes the maximum of, the middle axis of a dense [outer][count][inner] array. */
#include "common.h"

enum { STRIP = 1024 }; /* columns whose totals are kept at a time */

typedef struct {
    i64 outer, count, inner;
    i64 split_count; /* if set, tasks divide `count` and the result is [tasks][outer][inner] */
} reduce_args;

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

typedef real row_reducer(const real *x, i64 count);
typedef void column_reducer(real *out, const real *x, i64 rows, i64 row_stride, i64 columns);

INLINE int reduce(row_reducer *of_row, column_reducer *of_columns, void **arrays,
                  const reduce_args *args, i64 task, i64 tasks) {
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
            if (args->inner == 1) out[i] = of_row(x, terms.stop - terms.start);
            else
                of_columns(out + i * args->inner + c, x + c, terms.stop - terms.start, args->inner,
                           min(STRIP, inner.stop - c));
        }
    }
    return 0;
}

INLINE vec larger(vec a, vec b) { return choose((a > b) | (a != a), a, b); } /* NaN wins */

static real row_maximum(const real *x, i64 count) {
    vec tops = splat(x[0]);
    i64 i = 0;
    for (; i + LANES <= count; i += LANES) tops = larger(tops, load(x + i));
    for (; i < count; i++) tops = larger(tops, splat(x[i]));
    vec top = tops;
    FOR_LANES(lane) top = larger(top, splat(tops[lane]));
    return top[0];
}

static void column_maxima(real *out, const real *x, i64 rows, i64 row_stride, i64 columns) {
    memcpy(out, x, columns * sizeof *x);
    for (i64 row = 1; row < rows; row++)
        for (i64 c = 0, left = columns; left > 0; c += LANES, left -= LANES) {
            vec next = load_some(x + row * row_stride + c, left);
            store_some(out + c, larger(load_some(out + c, left), next), left);
        }
}

/* arrays: out, x. For the maximum, every task has at least one term. */
KERNEL(sum, reduce_args) { return reduce(sum_row, sum_columns, arrays, args, task, tasks); }
KERNEL(maximum, reduce_args) {
    return reduce(row_maximum, column_maxima, arrays, args, task, tasks);
}
