/* Softmax, log-softmax and cross-entropy over the rows of a dense [rows][classes] array.
 * A label outside [0, classes) marks a row to ignore: its loss and gradient are zero. */
#include "functions.h"

typedef struct {
    i64 rows, classes;
    i64 may_be_empty; /* whether a row of minus infinities has a softmax of zeros, not of NaN */
} softmax_args;

#define ROW(array) ((real *)arrays[array] + row * classes)

/* Lanes past the end of the row hold minus infinity, which neither a maximum nor exp notices. */
INLINE vec load_logits(const real *x, i64 left) {
    ivec is_inside = lane_numbers() < (whole)min(left, LANES);
    return choose(is_inside, load_some(x, left), splat(-__builtin_inf()));
}

INLINE real row_maximum(const real *x, i64 classes) {
    vec tops = splat(-__builtin_inf());
    for (i64 c = 0; c < classes; c += LANES) tops = larger(load_logits(x + c, classes - c), tops);
    return largest_lane(tops);
}

static void log_softmax_row(real *out, const real *x, i64 classes) {
    real top = row_maximum(x, classes);
    vec total = {0};
    for (i64 c = 0; c < classes; c += LANES)
        total += exp_vec(load_logits(x + c, classes - c) - top);
    real log_total = log_real(sum_lanes(total));
    for (i64 c = 0; c < classes; c += LANES)
        store_some(out + c, load_some(x + c, classes - c) - top - log_total, classes - c);
}

/* arrays: log_p, x */
KERNEL(log_softmax, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, classes = args->classes; row < mine.stop; row++)
        log_softmax_row(ROW(0), ROW(1), classes);
    return 0;
}

/* arrays: total (one for each row), x */
KERNEL(log_sum_exp, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, classes = args->classes; row < mine.stop; row++) {
        real *x = ROW(1), top = row_maximum(x, classes), shift = __builtin_isinf(top) ? 0 : top;
        vec total = {0};
        for (i64 c = 0; c < classes; c += LANES) {
            vec below = load_logits(x + c, classes - c) - shift; /* unless the top is infinite */
            total += exp_vec(choose(below > 0, splat(0), below));
        }
        ((real *)arrays[0])[row] = log_real(sum_lanes(total)) + top;
    }
    return 0;
}

/* arrays: p, x */
KERNEL(softmax, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, classes = args->classes; row < mine.stop; row++) {
        real *p = ROW(0), *x = ROW(1), top = row_maximum(x, classes);
        int is_empty = args->may_be_empty && top == -__builtin_inf();
        vec total = {0};
        for (i64 c = 0; c < classes; c += LANES) {
            vec e = exp_vec(load_logits(x + c, classes - c) - (is_empty ? 0 : top));
            store_some(p + c, e, classes - c);
            total += e;
        }
        real scale = 1 / (sum_lanes(total) + is_empty);
        for (i64 c = 0; c < classes; c += LANES)
            store_some(p + c, load_some(p + c, classes - c) * scale, classes - c);
    }
    return 0;
}

/* arrays: dx, dp, p */
KERNEL(softmax_gradient, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, classes = args->classes; row < mine.stop; row++) {
        real *dx = ROW(0), *dp = ROW(1), *p = ROW(2), expected = dot(dp, p, classes);
        INDEPENDENT for (i64 c = 0; c < classes; c++) dx[c] = p[c] * (dp[c] - expected);
    }
    return 0;
}

INLINE int is_class(i64 label, i64 classes) { return 0 <= label && label < classes; }

/* arrays: loss, log_p, x, labels (int64) */
KERNEL(cross_entropy, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, classes = args->classes; row < mine.stop; row++) {
        real *log_p = ROW(1);
        i64 label = ((i64 *)arrays[3])[row];
        log_softmax_row(log_p, ROW(2), classes);
        ((real *)arrays[0])[row] = is_class(label, classes) ? -log_p[label] : 0;
    }
    return 0;
}

/* arrays: dx, dloss, log_p, labels */
KERNEL(cross_entropy_gradient, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, classes = args->classes; row < mine.stop; row++) {
        real *dx = ROW(0), dloss = ((real *)arrays[1])[row];
        const real *log_p = ROW(2);
        i64 label = ((i64 *)arrays[3])[row];
        if (!is_class(label, classes)) {
            memset(dx, 0, classes * sizeof *dx);
            continue;
        }
        for (i64 c = 0; c < classes; c += LANES) {
            vec p = exp_vec(load_some(log_p + c, classes - c));
            vec error = choose(lane_numbers() == (whole)(label - c), p - 1, p);
            store_some(dx + c, dloss * error, classes - c);
        }
    }
    return 0;
}
