/* RNN, GRU and LSTM over whole sequences. The inputs' projections are computed beforehand, in one
 * product. Tasks divide the batch, so threads never wait for each other between time steps.
 *
 * Arrays over time are dense [batch][steps][...]; states are dense [batch][hidden]. Past a row's
 * length its state stands still, and its outputs and gradients are zero. */
#include "functions.h"
#include "tiles.h"

enum { TANH, RELU, GRU, LSTM };

typedef struct {
    i64 kind, batch, steps, hidden;
    i64 gates, saved; /* widths, in multiples of `hidden`, of the projections and of what is kept */
    i64 reverse;
} recurrent_args;

#define FOR_UNITS INDEPENDENT for (i64 j = 0; j < n; j++)

/* One row's step. `s` comes holding the state's projection, and leaves what the gradient needs:
 * the output (RNN); r, z, the projection for n, and n (GRU); or i, f, g, o and the old c (LSTM). */
static void cell(i64 kind, i64 n, const real *x, real *s, real *h, real *c) {
    if (kind == TANH) FOR_UNITS s[j] = h[j] = tanh_real(x[j] + s[j]);
    if (kind == RELU) FOR_UNITS s[j] = h[j] = x[j] + s[j] <= 0 ? 0 : x[j] + s[j];
    if (kind == GRU) FOR_UNITS {
        real r = sigmoid_real(x[j] + s[j]), z = sigmoid_real(x[n + j] + s[n + j]);
        real candidate = tanh_real(x[2 * n + j] + r * s[2 * n + j]);
        s[j] = r, s[n + j] = z, s[3 * n + j] = candidate;
        h[j] = candidate + z * (h[j] - candidate);
    }
    if (kind == LSTM) FOR_UNITS {
        real i = sigmoid_real(x[j] + s[j]), f = sigmoid_real(x[n + j] + s[n + j]);
        real g = tanh_real(x[2 * n + j] + s[2 * n + j]), o = sigmoid_real(x[3 * n + j] + s[3 * n + j]);
        s[j] = i, s[n + j] = f, s[2 * n + j] = g, s[3 * n + j] = o, s[4 * n + j] = c[j];
        c[j] = f * c[j] + i * g;
        h[j] = o * tanh_real(c[j]);
    }
}

/* Writes the gradients of the input's and the state's projections, which differ only for the GRU.
 * `dh` and `dc` come holding the new state's gradient, and leave the old state's, less the part
 * that passes through the projection. */
static void cell_gradient(i64 kind, i64 n, real *dx, real *ds, real *dh, real *dc, const real *dy,
                          const real *s, const real *old_h) {
    if (kind == TANH) FOR_UNITS dx[j] = (dh[j] + dy[j]) * (1 - s[j] * s[j]), dh[j] = 0;
    if (kind == RELU) FOR_UNITS dx[j] = s[j] <= 0 ? 0 : dh[j] + dy[j], dh[j] = 0;
    if (kind == GRU) FOR_UNITS {
        real r = s[j], z = s[n + j], candidate = s[3 * n + j], d = dh[j] + dy[j];
        real inner = d * (1 - z) * (1 - candidate * candidate);
        dx[j] = ds[j] = inner * s[2 * n + j] * r * (1 - r);
        dx[n + j] = ds[n + j] = d * (old_h[j] - candidate) * z * (1 - z);
        dx[2 * n + j] = inner, ds[2 * n + j] = inner * r;
        dh[j] = d * z;
    }
    if (kind == LSTM) FOR_UNITS {
        real i = s[j], f = s[n + j], g = s[2 * n + j], o = s[3 * n + j], old_c = s[4 * n + j];
        real d = dh[j] + dy[j], squashed = tanh_real(f * old_c + i * g);
        real inner = dc[j] + d * o * (1 - squashed * squashed);
        dx[j] = inner * g * i * (1 - i), dx[n + j] = inner * old_c * f * (1 - f);
        dx[2 * n + j] = inner * i * (1 - g * g), dx[3 * n + j] = d * squashed * o * (1 - o);
        dc[j] = inner * f, dh[j] = 0;
    }
}

/* arrays: y, h, c, saved, old_h, projections, panels, depths, bias, lengths (int64).
 * h and c come holding the first state. Only the LSTM touches c. */
KERNEL(recur, recurrent_args) {
    const i64 n = args->hidden, steps = args->steps, wide = args->gates * n, kept = args->saved * n;
    real *y = arrays[0], *h = arrays[1], *c = arrays[2], *saved = arrays[3], *old_h = arrays[4];
    const real *x = arrays[5];
    const i64 *lengths = arrays[9];
    matrix weights = {arrays[6], arrays[7], n, wide};
    range mine = share(args->batch, 1, task, tasks);
    for (i64 turn = 0; turn < steps; turn++) {
        i64 t = args->reverse ? steps - 1 - turn : turn;
        real *projected = saved + (mine.start * steps + t) * kept;
        if (mine.stop - mine.start == 1)
            add_row(memcpy(projected, arrays[8], wide * sizeof *h), h + mine.start * n, &weights);
        else
            multiply_rows(projected, steps * kept, h + mine.start * n, n, mine.stop - mine.start,
                          &weights, arrays[8], 0);
        for (i64 row = mine.start, at = row * steps + t; row < mine.stop; row++, at += steps) {
            memcpy(old_h + at * n, h + row * n, n * sizeof *h);
            if (t < lengths[row]) {
                cell(args->kind, n, x + at * wide, saved + at * kept, h + row * n, c + row * n);
                memcpy(y + at * n, h + row * n, n * sizeof *h);
            } else {
                memset(y + at * n, 0, n * sizeof *y);
            }
        }
    }
    return 0;
}

/* arrays: dx, ds, dh, dc, dy, saved, old_h, panels, depths, lengths.
 * ds is dx, except for the GRU. dh and dc come holding the last state's gradient. */
KERNEL(recur_gradient, recurrent_args) {
    const i64 n = args->hidden, steps = args->steps, wide = args->gates * n, kept = args->saved * n;
    real *dx = arrays[0], *ds = arrays[1], *dh = arrays[2], *dc = arrays[3];
    const real *dy = arrays[4], *saved = arrays[5], *old_h = arrays[6];
    const i64 *lengths = arrays[9];
    matrix weights = {arrays[7], arrays[8], wide, n};
    range mine = share(args->batch, 1, task, tasks);
    for (i64 turn = 0; turn < steps; turn++) {
        i64 t = args->reverse ? turn : steps - 1 - turn;
        for (i64 row = mine.start, at = row * steps + t; row < mine.stop; row++, at += steps) {
            if (t < lengths[row]) {
                cell_gradient(args->kind, n, dx + at * wide, ds + at * wide, dh + row * n,
                              dc + row * n, dy + at * n, saved + at * kept, old_h + at * n);
            } else {
                memset(dx + at * wide, 0, wide * sizeof *dx);
                memset(ds + at * wide, 0, wide * sizeof *ds);
            }
        }
        multiply_rows(dh + mine.start * n, n, ds + (mine.start * steps + t) * wide, steps * wide,
                      mine.stop - mine.start, &weights, NULL, 1);
    }
    return 0;
}
