/* Combines the middle axis of a dense [outer][count][inner] array of `item`. */
#include "combine.h"

typedef struct {
    i64 outer, count, inner;
    i64 split_count; /* if set, tasks divide `count` and the result is [tasks][outer][inner] */
    i64 to_float32;  /* if not set, results are of the type `total` */
} reduce_args;

INLINE void emit(void *out, i64 at, const total *totals, i64 count, const reduce_args *args) {
    if (sizeof(total) == 8 && args->to_float32)
        for (i64 i = 0; i < count; i++) ((float *)out)[at + i] = totals[i];
    else
        for (i64 i = 0; i < count; i++) ((total *)out)[at + i] = totals[i];
}

/* WIDTH items that lie `stride` apart, as totals. */
INLINE lanes widen(const item *x, i64 stride) {
    lanes v;
    UNROLLED for (int i = 0; i < WIDTH; i++) v[i] = x[i * stride];
    return v;
}

INLINE lanes of_four(const item *x, i64 stride) {
    return combine_lanes(combine_lanes(widen(x, 1), widen(x + stride, 1)),
                         combine_lanes(widen(x + 2 * stride, 1), widen(x + 3 * stride, 1)));
}

/* A vector of totals for a row of at least WIDTH terms, less the count % WIDTH that end it. */
INLINE lanes along(const item *x, i64 count) {
    lanes v = widen(x, 1);
    i64 i = WIDTH;
    for (; i + 4 * WIDTH <= count; i += 4 * WIDTH) v = combine_lanes(v, of_four(x + i, WIDTH));
    for (; i + WIDTH <= count; i += WIDTH) v = combine_lanes(v, widen(x + i, 1));
    return v;
}

/* The totals of up to WIDTH rows, one in each lane. Working across rows takes no branch on values. */
INLINE lanes of_rows(lanes result, const item *x, i64 rows, i64 stride, i64 count) {
    i64 done = 0;
    if (count >= 2 * WIDTH) {
        lanes parts[WIDTH], column;
        for (i64 row = 0; row < WIDTH; row++)
            parts[row] = row < rows ? along(x + row * stride, count) : result;
        for (int lane = 0; lane < WIDTH; lane++) {
            UNROLLED for (int row = 0; row < WIDTH; row++) column[row] = parts[row][lane];
            result = combine_lanes(result, column);
        }
        done = count - count % WIDTH;
    }
    if (rows == WIDTH)
        for (; done < count; done++) result = combine_lanes(result, widen(x + done, stride));
    for (; done < count; done++)
        for (i64 row = 0; row < rows; row++)
            result[row] = combine(result[row], x[row * stride + done]);
    return result;
}

static void add_rows(total *restrict totals, const item *x, i64 rows, i64 stride, i64 columns) {
    const i64 whole = columns - columns % WIDTH;
    i64 done = 0;
    for (; done + 4 <= rows; done += 4)
        for (i64 c = 0; c < whole; c += WIDTH) {
            lanes *own = (lanes *)(totals + c);
            *own = combine_lanes(*own, of_four(x + done * stride + c, stride));
        }
    for (i64 row = whole == columns ? done : 0; row < rows; row++)
        for (i64 c = row < done ? whole : 0; c < columns; c++)
            totals[c] = combine(totals[c], x[row * stride + c]);
}

INLINE void of_columns(total *totals, total identity, const item *x, i64 rows, i64 stride,
                       i64 columns) {
    /* Short rows that follow each other are taken sixteen at a time, as one long one. */
    i64 group = stride == columns && 16 * columns <= STRIP && rows >= 64 ? 16 : 1;
    for (i64 c = 0; c < group * columns; c++) totals[c] = identity;
    add_rows(totals, x, rows / group, group * stride, group * columns);
    if (group == 1) return;
    add_rows(totals, x + (rows - rows % group) * stride, rows % group, stride, columns);
    for (i64 half = group / 2 * columns; half >= columns; half /= 2)
        for (i64 c = 0; c < half; c++) totals[c] = combine(totals[c], totals[half + c]);
}

/* arrays: out, x, the identity */
KERNEL(reduce, reduce_args) {
    portion mine = portion_of(args->outer, args->inner, task, args->split_count ? 1 : tasks);
    range own = args->split_count ? share(args->count, 1, task, tasks) : (range){0, args->count};
    const i64 inner = args->inner, terms = own.stop - own.start;
    const i64 first = args->split_count ? task * args->outer * inner : 0;
    const total identity = *(total *)arrays[2];
    _Alignas(64) total totals[STRIP];
    const item *x = (item *)arrays[1] + own.start * inner;
    if (inner == 1) {
        for (i64 i = mine.outer.start; i < mine.outer.stop; i += WIDTH) {
            i64 rows = min(WIDTH, mine.outer.stop - i);
            lanes start = identity - (lanes){0};
            *(lanes *)totals = of_rows(start, x + i * args->count, rows, args->count, terms);
            emit(arrays[0], first + i, totals, rows, args);
        }
        return 0;
    }
    for (i64 i = mine.outer.start; i < mine.outer.stop; i++)
        for (i64 c = mine.inner.start; c < mine.inner.stop; c += STRIP) {
            i64 columns = min(STRIP, mine.inner.stop - c);
            of_columns(totals, identity, x + i * args->count * inner + c, terms, inner, columns);
            emit(arrays[0], first + i * inner + c, totals, columns, args);
        }
    return 0;
}
