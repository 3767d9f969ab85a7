/* Log-softmax and cross-entropy over the rows of a dense [rows][classes] array.
 * A label outside [0, classes) marks a row to ignore: its loss and gradient are zero. */
#include "functions.h"

typedef struct {
    i64 rows, classes;
} softmax_args;

INLINE ivec lane_numbers(void) {
    ivec numbers;
    FOR_LANES(lane) numbers[lane] = lane;
    return numbers;
}

/* Lanes past the end of the row hold minus infinity, which neither a maximum nor exp notices. */
INLINE vec load_logits(const real *x, i64 left) {
    ivec is_inside = lane_numbers() < (whole)min(left, LANES);
    return choose(is_inside, load_some(x, left), splat(-__builtin_inf()));
}

static void log_softmax_row(real *out, const real *x, i64 classes) {
    vec tops = splat(-__builtin_inf()), total = {0};
    for (i64 c = 0; c < classes; c += LANES) {
        vec v = load_logits(x + c, classes - c);
        tops = choose(v > tops, v, tops);
    }
    real top = tops[0];
    FOR_LANES(lane) top = tops[lane] > top ? tops[lane] : top;
    for (i64 c = 0; c < classes; c += LANES)
        total += exp_vec(load_logits(x + c, classes - c) - top);
    real log_total = log_real(sum_lanes(total));
    for (i64 c = 0; c < classes; c += LANES)
        store_some(out + c, load_some(x + c, classes - c) - top - log_total, classes - c);
}

/* arrays: log_p, x */
KERNEL(log_softmax, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 at = mine.start * args->classes; at < mine.stop * args->classes; at += args->classes)
        log_softmax_row((real *)arrays[0] + at, (real *)arrays[1] + at, args->classes);
    return 0;
}

INLINE int is_class(i64 label, i64 classes) { return 0 <= label && label < classes; }

/* arrays: loss, log_p, x, labels (int64) */
KERNEL(cross_entropy, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, classes = args->classes; row < mine.stop; row++) {
        real *log_p = (real *)arrays[1] + row * classes;
        i64 label = ((i64 *)arrays[3])[row];
        log_softmax_row(log_p, (real *)arrays[2] + row * classes, classes);
        ((real *)arrays[0])[row] = is_class(label, classes) ? -log_p[label] : 0;
    }
    return 0;
}

/* arrays: dx, dloss, log_p, labels */
KERNEL(cross_entropy_gradient, softmax_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start, classes = args->classes; row < mine.stop; row++) {
        real *dx = (real *)arrays[0] + row * classes, dloss = ((real *)arrays[1])[row];
        const real *log_p = (real *)arrays[2] + row * classes;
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
