/* Two-dimensional convolution at stride 1 by Winograd's minimal filtering: a square of OUT x OUT
 * outputs takes SIDE x SIDE products for each pair of channels, not OUT x OUT times the taps.
 *
 * A chunk of squares at a time is transformed into a workspace that stays in cache, where each of
 * the SIDE x SIDE points is one matrix product over the channels. winograd.py defines OUT, SIDE and
 * the matrices as constants, so the products with their zeros and ones compile away.
 *
 * With many squares, each task takes its own through all phases. With few, the filters outweigh
 * them: then the tasks share one chunk and divide its points, and each phase is a call. */
#include "epilogue.h"
#include "tiles.h"

enum { POINTS = SIDE * SIDE };
enum { GATHER = 1, MULTIPLY = 2, SCATTER = 4, ALL_PHASES = 7 };

static const real input_matrix[SIDE][SIDE] = INPUT_MATRIX;
static const real output_matrix[OUT][SIDE] = OUTPUT_MATRIX;

/* A dense [images][height][width][channels] array. Its first square starts in the padding. */
typedef struct {
    i64 height, width, channels, top, left;
    i64 point_stride; /* in the workspace, where a chunk of it is [POINTS][squares][channels] */
} pictures;

typedef struct {
    i64 squares, down, across; /* in all, and in one image */
    i64 chunk, workspace;      /* squares at a time, and elements of workspace for each task */
    i64 filter_stride, has_bias, phases;
    pictures in, out;
    i64 has_epilogue;
} winograd_args;

/* The sum of every `step`-th term, from the `first`, with factors that lie `stride` apart. */
INLINE vec combine(const vec *terms, const real *factors, const int stride, const int first,
                   const int step, const int count) {
    vec sum = splat(-0.0); /* which adds nothing to any number, so it compiles away too */
    UNROLLED for (int unit = 1; unit >= 0; unit--) /* a term with a factor of 1 starts the sum */
        UNROLLED for (int j = first; j < count; j += step)
            if (factors[j * stride] != 0 && (factors[j * stride] == 1) == unit)
                sum += factors[j * stride] * terms[j];
    return sum;
}

/* to = m from, where m is SIDE x `columns` with these strides. Its inner rows come in pairs, for a
 * node and its negative, and those differ only in the signs of the odd columns. */
INLINE void to_points(vec *to, const vec *from, const real *m, const int columns,
                      const int row_stride, const int column_stride) {
    to[0] = combine(from, m, column_stride, 0, 1, columns);
    UNROLLED for (int i = 1; i < SIDE - 1; i += 2) {
        const vec even = combine(from, m + i * row_stride, column_stride, 0, 2, columns);
        const vec odd = combine(from, m + i * row_stride, column_stride, 1, 2, columns);
        to[i] = even + odd, to[i + 1] = even - odd;
    }
    to[SIDE - 1] = combine(from, m + (SIDE - 1) * row_stride, column_stride, 0, 1, columns);
}

/* to = output_matrix from, whose columns come in such pairs. */
INLINE void from_points(vec *to, const vec *from) {
    UNROLLED for (int i = 0; i < OUT; i++) {
        vec terms[SIDE / 2 + 1] = {from[0], [SIDE / 2] = from[SIDE - 1]};
        real factors[SIDE / 2 + 1] = {output_matrix[i][0], [SIDE / 2] = output_matrix[i][SIDE - 1]};
        UNROLLED for (int j = 1; j < SIDE / 2; j++) {
            terms[j] = i % 2 ? from[2 * j - 1] - from[2 * j] : from[2 * j - 1] + from[2 * j];
            factors[j] = output_matrix[i][2 * j - 1];
        }
        to[i] = combine(terms, factors, 1, 0, 1, SIDE / 2 + 1);
    }
}

/* Where a square lies: its first pixel's offset, and its rows and columns that are in the image. */
typedef struct {
    i64 offset;
    range rows, columns;
} place;

INLINE place locate(const pictures *p, const winograd_args *args, i64 square) {
    i64 image = square / (args->down * args->across);
    i64 y = square / args->across % args->down * OUT - p->top;
    i64 x = square % args->across * OUT - p->left;
    return (place){((image * p->height + y) * p->width + x) * p->channels,
                   {-y, p->height - y}, {-x, p->width - x}};
}

INLINE int holds(range r, i64 i) { return r.start <= i && i < r.stop; }
INLINE i64 padded(i64 channels) { return ceil_div(channels, LANES) * LANES; }

/* A chunk's squares, and those of them and of the points that one task sees to. */
typedef struct {
    range all, squares, points;
} chunk;

/* Transforms `side` x `side` pixels of each square by m, from both sides. The channels are cut into
 * panels of `panel`, as in tiles.h. */
INLINE void gather(real *points, const real *from, const pictures p, const winograd_args *args,
                   const chunk *now, i64 panel, const real *m, const int side, const int row_stride,
                   const int column_stride) {
    const i64 count = now->all.stop - now->all.start, wide = padded(p.channels);
    for (i64 number = now->squares.start; number < now->squares.stop; number++) {
        const i64 square = number - now->all.start;
        const place at = locate(&p, args, number);
        for (i64 c = 0; c < p.channels; c += LANES) {
            vec half[SIDE][SIDE], line[SIDE], result[SIDE];
            for (int i = 0; i < side; i++) {
                const i64 row = at.offset + i * p.width * p.channels + c;
                const int is_inside = holds(at.rows, i) && holds(at.columns, 0) && holds(at.columns, side - 1);
                if (is_inside && c + LANES <= p.channels) {
                    UNROLLED for (int j = 0; j < side; j++) line[j] = load(from + (row + j * p.channels));
                } else {
                    UNROLLED for (int j = 0; j < side; j++)
                        line[j] = holds(at.rows, i) && holds(at.columns, j)
                                      ? load_some(from + (row + j * p.channels), p.channels - c)
                                      : splat(0);
                }
                to_points(half[i], line, m, side, row_stride, column_stride);
            }
            i64 first = c / panel * panel;
            real *to = points + first * count + square * min(panel, wide - first) + (c - first);
            for (int j = 0; j < SIDE; j++) {
                UNROLLED for (int i = 0; i < side; i++) line[i] = half[i][j];
                to_points(result, line, m, side, row_stride, column_stride);
                UNROLLED for (int i = 0; i < SIDE; i++)
                    store(to + (i * SIDE + j) * p.point_stride, result[i]);
            }
        }
    }
}

static void gather_inputs(real *points, const real *x, const winograd_args *args,
                          const chunk *now) {
    i64 one_panel = padded(args->in.channels);
    gather(points, x, args->in, args, now, one_panel, *input_matrix, SIDE, SIDE, 1);
}

static void gather_gradients(real *points, const real *dy, const winograd_args *args,
                             const chunk *now) {
    gather(points, dy, args->out, args, now, PANEL, *output_matrix, OUT, 1, SIDE);
}

static void scatter(real *y, const real *points, const real *bias, const winograd_args *args,
                    const chunk *now) {
    const pictures p = args->out;
    points += (now->squares.start - now->all.start) * padded(p.channels);
    for (i64 square = now->squares.start; square < now->squares.stop; square++) {
        const place at = locate(&p, args, square);
        for (i64 c = 0; c < p.channels; c += LANES, points += LANES) {
            vec half[SIDE][OUT], line[SIDE], result[OUT];
            vec shift = bias ? load_some(bias + c, p.channels - c) : splat(0);
            for (int j = 0; j < SIDE; j++) {
                UNROLLED for (int i = 0; i < SIDE; i++)
                    line[i] = load(points + (i * SIDE + j) * p.point_stride);
                from_points(half[j], line);
            }
            for (int i = 0; i < min(OUT, at.rows.stop); i++) {
                real *row = y + at.offset + i * p.width * p.channels + c;
                UNROLLED for (int j = 0; j < SIDE; j++) line[j] = half[j][i];
                from_points(result, line);
                UNROLLED for (int j = 0; j < OUT; j++)
                    if (j < at.columns.stop)
                        store_some(row + j * p.channels, result[j] + shift, p.channels - c);
            }
        }
    }
}

/* Announces the pixels of these squares, a row of the image at a time. */
static void finish_squares(finisher *f, const winograd_args *args, range squares) {
    const pictures *p = &args->out;
    for (i64 square = squares.start, count; square < squares.stop; square += count) {
        const place at = locate(p, args, square);
        const real *corner = (real *)f->arrays[0] + at.offset;
        count = min(squares.stop - square, args->across - square % args->across);
        for (i64 i = 0; i < min(OUT, at.rows.stop); i++)
            finish(f, corner + i * p->width * p->channels,
                   min(count * OUT, at.columns.stop) * p->channels);
    }
}

/* A task's next chunk, which is empty at the end. */
INLINE chunk chunk_at(const winograd_args *args, i64 turn, i64 task, i64 tasks) {
    const range mine = share(args->squares, 1, task, tasks);
    if (args->phases != ALL_PHASES)
        return (chunk){{0, turn ? 0 : args->squares}, mine, share(POINTS, 1, task, tasks)};
    const i64 start = min(mine.stop, mine.start + turn * args->chunk);
    const range squares = {start, min(mine.stop, start + args->chunk)};
    return (chunk){squares, squares, {0, POINTS}};
}

#define FOR_CHUNKS(now, count, turn)                                                           \
    chunk now;                                                                                 \
    for (i64 turn = 0, count;                                                                  \
         now = chunk_at(args, turn, task, tasks), (count = now.all.stop - now.all.start); turn++)

/* arrays: y, workspace, x, filters ([POINTS] packed matrices), depths, bias if any */
KERNEL(convolve, winograd_args) {
    const pictures *in = &args->in, *out = &args->out;
    real *inputs = (real *)arrays[1] + (args->phases == ALL_PHASES ? task : 0) * args->workspace;
    real *outputs = inputs + POINTS * in->point_stride;
    finisher f = FINISHER(arrays, args);
    FOR_CHUNKS(now, count, turn) {
        if (args->phases & GATHER) gather_inputs(inputs, arrays[2], args, &now);
        for (i64 i = now.points.start; args->phases & MULTIPLY && i < now.points.stop; i++) {
            const real *panels = (real *)arrays[3] + i * args->filter_stride;
            matrix filters = {panels, arrays[4], in->channels, padded(out->channels)};
            multiply_rows(outputs + i * out->point_stride, filters.width,
                          inputs + i * in->point_stride, padded(in->channels), count, &filters,
                          NULL, 0);
        }
        if (!(args->phases & SCATTER)) continue;
        scatter(arrays[0], outputs, args->has_bias ? arrays[5] : NULL, args, &now);
        if (f.loop) finish_squares(&f, args, now.squares);
    }
    finish_waiting(&f);
    return 0;
}

/* arrays: the transformed filters' gradient ([workspaces][POINTS][in][out, padded]), workspace, x,
 * dy, depths. Every task has at least one square. */
KERNEL(filter_gradient, winograd_args) {
    const pictures *in = &args->in, *out = &args->out;
    const i64 own = args->phases == ALL_PHASES ? task : 0;
    real *sums = (real *)arrays[0] + own * POINTS * args->filter_stride;
    real *inputs = (real *)arrays[1] + own * args->workspace;
    real *gradients = inputs + POINTS * in->point_stride;
    FOR_CHUNKS(now, count, turn) {
        if (args->phases & GATHER) {
            gather_inputs(inputs, arrays[2], args, &now);
            gather_gradients(gradients, arrays[3], args, &now);
        }
        for (i64 i = now.points.start; args->phases & MULTIPLY && i < now.points.stop; i++) {
            const real *panels = gradients + i * out->point_stride;
            matrix dy = {panels, arrays[4], count, padded(out->channels)};
            multiply_rows(sums + i * args->filter_stride, dy.width, inputs + i * in->point_stride,
                          1, in->channels, &dy, NULL, turn > 0);
        }
    }
    return 0;
}
