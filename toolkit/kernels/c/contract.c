/* c[batch, m, n] = bias[batch, n] + sum over k of a[batch, m, k] b[batch, k, n].
 *
 * Each of batch, m, k and n stands for several axes with any strides, so this one kernel is the
 * matrix product and, given a sliding-window view as `a`, every convolution and its gradients.
 * `a` is read through tables of offsets, and `b` is packed a block at a time. `c` and `bias` are
 * dense along n. For bfloat16, `a` is always packed too. */
#include "epilogue.h"
#include "left_packing.h"
#include "tiles.h"
#include "transpose.h"

enum {
    ROW_BLOCK = 8 * TILE_ROWS, /* rows of `a` that are tabled, and perhaps packed, at a time */
    MAX_WORDS = 512,           /* a tile's rows of `a` then stay in L1 */
    MAX_DEPTH = MAX_WORDS * TERMS,
    MAX_WIDTH = 512,           /* columns in a packed block */
    PACKED_SIZE = (256 << 10) / sizeof(real), /* a packed block stays in L2 */
    FEW_ROWS = 3,
};

typedef struct {
    i64 batch, m, k, n;
    i64 batch_parts, m_parts, k_parts, n_parts; /* their product is `tasks` */
    i64 has_bias, is_packed; /* the second, whether `b` is what `pack_matrices` makes of it */
    layout a_batch, a_m, a_k, b_batch, b_k, b_n, c_batch, c_m, bias_batch;
    i64 has_epilogue;
} contract_args;

static _Thread_local struct {
    _Alignas(64) real b[PACKED_SIZE], a[ROW_BLOCK * MAX_WORDS + LANES];
} buffers;

INLINE int is_dense(const layout *axes) { return axes->rank == 1 && axes->stride[0] == 1; }

/* ---- Packing ---- */

/* A block of b: element (k, n) is at b[k_offsets[k] + n_offsets[n]]. */
typedef struct {
    const real *b;
    i64 depth, width, k_offsets[MAX_DEPTH], n_offsets[MAX_WIDTH];
} block;

static void pack_rows(real *packed, const block *from) {
    const i64 depth = from->depth, width = from->width, whole = width / PANEL * PANEL;
    const i64 words = words_for(depth), last_row = panel_vectors(width - whole) * LANES;
    for (i64 k = 0; k < words; k++) {
        const real *b = from->b + from->n_offsets[0], *first = b + from->k_offsets[k * TERMS];
        const real *second = second_term(b, from->k_offsets, k * TERMS, depth);
#define WORDS_AT(n, count) words_across(first + (n), second ? second + (n) : NULL, count)
        for (i64 n = 0; n < whole; n += PANEL)
            UNROLLED for (int i = 0; i < PANEL; i += LANES)
                store(packed + n * words + k * PANEL + i, WORDS_AT(n + i, LANES));
        for (i64 i = 0; i < last_row; i += LANES)
            store(packed + whole * words + k * last_row + i, WORDS_AT(whole + i, width - whole - i));
    }
}

/* These fill one vector's worth of columns, from `n` on, in a panel with rows `row` apart. */

static void pack_scattered(real *to, i64 row, const block *from, i64 n) {
    const i64 columns = min(LANES, from->width - n);
    for (i64 k = 0; k < from->depth; k += TERMS, to += row) {
        vec terms[2] = {0};
        for (i64 t = 0; t < min(TERMS, from->depth - k); t++)
            for (i64 i = 0; i < columns; i++)
                terms[t][i] = from->b[from->k_offsets[k + t] + from->n_offsets[n + i]];
        store(to, paired(terms[0], terms[1]));
    }
}

INLINE void pack_square(real *to, i64 row, const block *from, i64 n, i64 k, i64 terms) {
    const real *b = from->b + from->k_offsets[0] + k;
    vec square[LANES];
    UNROLLED FOR_LANES(i) square[i] = words_along(b + from->n_offsets[min(n + i, from->width - 1)], terms);
    transpose(square);
    UNROLLED FOR_LANES(i) if (i * TERMS < terms) store(to + (k / TERMS + i) * row, square[i]);
}

static void pack_columns(real *to, i64 row, const block *from, i64 n) {
    i64 k = 0;
    for (; k + LANES * TERMS <= from->depth; k += LANES * TERMS)
        pack_square(to, row, from, n, k, LANES * TERMS);
    if (k < from->depth) pack_square(to, row, from, n, k, from->depth - k);
}

static void pack(real *packed, const block *from, const layout *b_k, const layout *b_n) {
    if (is_dense(b_n)) {
        pack_rows(packed, from);
        return;
    }
    for (i64 n = 0; n < from->width; n += LANES) {
        i64 panel = n / PANEL * PANEL, row = panel_vectors(from->width - panel) * LANES;
        real *to = packed + panel * words_for(from->depth) + (n - panel);
        if (is_dense(b_k)) pack_columns(to, row, from, n);
        else pack_scattered(to, row, from, n);
    }
}

typedef struct {
    i64 batch, k, n;
    layout b_batch, b_k, b_n;
} pack_args;

/* arrays: the matrices in panels, one after another; b */
KERNEL(pack_matrices, pack_args) {
    const i64 panels = ceil_div(args->n, PANEL), words = words_for(args->k);
    const i64 size = words * ceil_div(args->n, LANES) * LANES;
    const range mine = share(args->batch * panels, 1, task, tasks);
    block from;
    for (i64 i = mine.start; i < mine.stop; i++) {
        const i64 column = i % panels * PANEL;
        real *panel = (real *)arrays[0] + i / panels * size + column * words;
        from.b = (real *)arrays[1] + offset_at(&args->b_batch, i / panels);
        from.width = min(PANEL, args->n - column);
        tabulate(from.n_offsets, &args->b_n, column, from.width);
        for (i64 level = 0; level < args->k; level += MAX_DEPTH) {
            from.depth = min(MAX_DEPTH, args->k - level);
            tabulate(from.k_offsets, &args->b_k, level, from.depth);
            real *to = panel + level / TERMS * panel_vectors(from.width) * LANES;
            pack(to, &from, &args->b_k, &args->b_n);
        }
    }
    return 0;
}

/* ---- Multiplying ---- */

/* Multiplies the rows `m` by a packed block of so many terms. `s` lacks only what concerns the rows.
 * `last` is NULL unless these are the last terms. */
static void multiply_block(strip s, range m, i64 depth, const contract_args *args, finisher *last) {
    i64 a_rows[ROW_BLOCK], c_rows[ROW_BLOCK], packed_rows[ROW_BLOCK], packed_depths[MAX_WORDS];
    run runs[MAX_DEPTH];
    const real *a = s.a;
    const i64 *a_depths = s.a_depths, step = args->a_k.stride[args->a_k.rank - 1];
    /* A transposed `a` is worth copying if it is spread out and several panels will reread it. */
    const int is_worth = is_dense(&args->a_m) && step * depth > 4 * L1_SHARE && s.columns > PANEL;
    const int along = TERMS > 1 && step == 1, across = TERMS > 1 ? !along : is_worth;
    const i64 pitch = (ceil_div(s.depth, LANES) | 1) * LANES;
    i64 run_count = along ? find_runs(runs, a_depths, depth, LANES * TERMS) : 0;
    if (along || across) {
        for (i64 k = 0; k < s.depth; k++) packed_depths[k] = along ? k : k * ROW_BLOCK;
        for (i64 i = 0; i < ROW_BLOCK; i++) packed_rows[i] = along ? i % TILE_ROWS * pitch : i;
        s.a = buffers.a, s.a_depths = packed_depths;
    }
    for (i64 start = m.start; start < m.stop; start += ROW_BLOCK) {
        i64 rows = min(ROW_BLOCK, m.stop - start);
        tabulate(a_rows, &args->a_m, start, rows);
        tabulate(c_rows, &args->c_m, start, rows);
        if (across) {
            run_count = find_runs(runs, a_rows, rows, LANES);
            pack_across(buffers.a, ROW_BLOCK, a, a_depths, depth, runs, run_count);
        }
        for (i64 row = 0; row < rows; row += TILE_ROWS) {
            s.a_rows = (along || across ? packed_rows : a_rows) + row;
            s.c_rows = c_rows + row, s.rows = min(TILE_ROWS, rows - row);
            if (along) pack_along(buffers.a, pitch, a, a_rows + row, s.rows, runs, run_count);
            if (args->is_packed) s.ahead = turn_to_fetch(s.depth * PANEL, row);
            multiply_strip(&s);
            for (i64 i = 0; last && i < s.rows; i++) finish(last, s.c + s.c_rows[i], s.columns);
        }
    }
}

/* ---- A few rows, as in predicting one sample: packing would cost more than the product ---- */

/* One vector of c's row, for a `b` that is dense along k. */
INLINE vec row_by_columns(const real *a, const real *b, i64 b_stride, i64 columns, i64 depth) {
    vec sums[LANES] = {0}, total = {0};
    for (i64 k = 0; k < depth; k += LANES) {
        vec terms = load_some(a + k, depth - k);
        UNROLLED FOR_LANES(i)
            sums[i] += terms * load_some(b + min(i, columns - 1) * b_stride + k, depth - k);
    }
    transpose(sums);
    UNROLLED FOR_LANES(i) total += sums[i];
    return total;
}

/* The same, for a `b` that is dense along n. Several sums, so that none waits for another. */
INLINE vec row_by_rows(const real *a, const real *b, i64 b_stride, i64 columns, i64 depth) {
    vec sums[4] = {0};
    for (i64 k = 0; k < depth; k += 4)
        UNROLLED for (int i = 0; i < 4; i++)
            if (k + i < depth) sums[i] += a[k + i] * load_some(b + (k + i) * b_stride, columns);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static int has_few_rows(const contract_args *args) {
    return TERMS == 1 && !args->is_packed && args->m <= FEW_ROWS && is_dense(&args->a_k) &&
           args->b_k.rank + args->b_n.rank == 2 && (is_dense(&args->b_k) || is_dense(&args->b_n));
}

static void unpacked_product(real *c, const real *a, const real *b, const real *bias, range m,
                             range k, range n, const contract_args *args, finisher *f) {
    const i64 k_stride = args->b_k.stride[0], n_stride = args->b_n.stride[0];
    for (i64 column = n.start; column < n.stop; column += LANES)
        for (i64 row = m.start, left = n.stop - column; row < m.stop; row++) {
            const real *terms = a + offset_at(&args->a_m, row) + k.start;
            const real *from = b + column * n_stride + k.start * k_stride;
            vec sum = k_stride == 1 ? row_by_columns(terms, from, n_stride, left, k.stop - k.start)
                                    : row_by_rows(terms, from, k_stride, left, k.stop - k.start);
            if (bias) sum += load_some(bias + column, left);
            store_some(c + offset_at(&args->c_m, row) + column, sum, left);
        }
    for (i64 row = m.start; row < m.stop; row++)
        finish(f, c + offset_at(&args->c_m, row) + n.start, n.stop - n.start);
}

/* ---- Dividing ---- */

/* The size of the fewest equal pieces, each at most `limit`, that cover `count`. */
INLINE i64 even_piece(i64 count, i64 limit, i64 grain) {
    if (count <= limit) return count;
    limit -= limit % grain;
    return ceil_div(ceil_div(count, ceil_div(count, limit)), grain) * grain;
}

static void product(real *c, const real *a, const real *b, const real *bias, range m, range k,
                    range n, const contract_args *args, finisher *f) {
    i64 width = even_piece(n.stop - n.start, MAX_WIDTH, PANEL);
    i64 room = PACKED_SIZE / (ceil_div(width, LANES) * LANES);
    i64 depth = even_piece(k.stop - k.start, min(MAX_WORDS, room) * TERMS, LANES * TERMS);
    i64 a_depths[MAX_DEPTH];
    block from;
    from.b = b;
    for (i64 column = n.start; column < n.stop; column += width) {
        from.width = min(width, n.stop - column);
        if (!args->is_packed) tabulate(from.n_offsets, &args->b_n, column, from.width);
        for (i64 level = k.start; level < k.stop; level += depth) {
            from.depth = min(depth, k.stop - level);
            tabulate(a_depths, &args->a_k, level, from.depth);
            strip s = {.a = a, .bias = bias ? bias + column : NULL, .c = c + column,
                       .a_depths = a_depths, .columns = from.width, .depth = words_for(from.depth),
                       .accumulate = level > k.start};
            if (args->is_packed) {
                s.level = level / TERMS, s.levels = words_for(args->k);
                s.panels = b + column * s.levels;
            } else {
                tabulate(from.k_offsets, &args->b_k, level, from.depth);
                pack(buffers.b, &from, &args->b_k, &args->b_n);
                s.panels = buffers.b, s.levels = s.depth;
            }
            multiply_block(s, m, from.depth, args, f->loop && level + depth >= k.stop ? f : NULL);
        }
    }
}

/* arrays: c, partial sums, a, b, bias if any. No size is zero, and k_parts is at most k's words.
 * The first part of k is summed into c, and the others into a dense [k_parts - 1][batch][m][n]. */
KERNEL(contract, contract_args) {
    (void)tasks;
    range n = share(args->n, args->is_packed ? PANEL : LANES, task % args->n_parts, args->n_parts);
    task /= args->n_parts;
    range m = share(args->m, TILE_ROWS, task % args->m_parts, args->m_parts);
    task /= args->m_parts;
    i64 k_part = task % args->k_parts;
    range k = share(args->k, TERMS, k_part, args->k_parts);
    range batch = share(args->batch, 1, task / args->k_parts, args->batch_parts);
    if (n.start == n.stop || m.start == m.stop) return 0;
    real *c = arrays[0];
    finisher f = FINISHER(arrays, args);
    if (args->k_parts > 1) f.loop = NULL; /* then add_parts runs it */
    contract_args own;
    if (k_part) {
        own = *args, args = &own;
        own.c_batch = (layout){1, {own.batch}, {own.m * own.n}};
        own.c_m = (layout){1, {own.m}, {own.n}};
        own.has_bias = 0;
        c = (real *)arrays[1] + (k_part - 1) * own.batch * own.m * own.n;
    }
    for (i64 i = batch.start; i < batch.stop; i++)
        (has_few_rows(args) ? unpacked_product : product)(
            c + offset_at(&args->c_batch, i), (real *)arrays[2] + offset_at(&args->a_batch, i),
            (real *)arrays[3] + offset_at(&args->b_batch, i),
            args->has_bias ? (real *)arrays[4] + offset_at(&args->bias_batch, i) : NULL, m, k, n,
            args, &f);
    finish_waiting(&f);
    return 0;
}

/* arrays: c, partial sums */
KERNEL(add_parts, contract_args) {
    const i64 rows = args->batch * args->m, n = args->n;
    range mine = share(rows, 1, task, tasks);
    finisher f = FINISHER(arrays, args);
    for (i64 row = mine.start; row < mine.stop; row++) {
        real *c = (real *)arrays[0] + offset_at(&args->c_batch, row / args->m) +
                  offset_at(&args->c_m, row % args->m);
        for (i64 part = 0; part < args->k_parts - 1; part++) {
            const real *terms = (real *)arrays[1] + (part * rows + row) * n;
            for (i64 i = 0; i < n; i += LANES)
                store_some(c + i, load_some(c + i, n - i) + load_some(terms + i, n - i), n - i);
        }
        finish(&f, c, n);
    }
    finish_waiting(&f);
    return 0;
}
