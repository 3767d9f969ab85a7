/* out = dropout(softmax(masked(scale q k^T))) v for each head, and its gradients.
 *
 * The weights exist for one block of queries at a time, and only for the stretch of keys that the
 * masks leave to that block. The backward pass computes them again.
 *
 * A key that is hidden from a query adds nothing, whatever it holds. So the products run on copies
 * with zeros for the numbers that are not finite, and `add_left_out` makes up for those. */
#include "functions.h"
#include "masks.h"
#include "random.h"
#include "tiles.h"
#include "transpose.h"

enum {
    BLOCK = 4 * TILE_ROWS, /* queries */
    CHUNK = 128,           /* terms or columns of a product, which stay in L1 for a block */
    STRIP_PITCH = (TILE_ROWS + LANES - 1) / LANES * LANES,
};

/* A matrix for each head, with dense rows. */
typedef struct {
    i64 row;
    layout head;
} stack;

typedef struct {
    i64 kind;
    stack at;
} mask_args;

typedef struct {
    i64 heads, queries, keys, size, value_size;
    i64 parts; /* among which a head's blocks are dealt; each has its own dk and dv */
    i64 room;  /* of scratch, for each task */
    i64 may_be_empty, site;
    double scale, rate, boost; /* dropout multiplies by `boost` what it does not drop */
    i64 mask_count;
    i64 first_hiding; /* the masks from this one on fill with minus infinity */
    i64 bias;         /* the mask whose gradient `bias_gradient` gives */
    stack q, k, v, out, dq, dk, dv;
    mask_args masks[];
} attention_args;

/* The arrays that a kernel reads, which follow those that it writes. */
enum { Q, K, V, DOUT, STREAM, FILLS, MASKS };

typedef struct {
    real *at;
    i64 row;
} rows;

INLINE real *row_of(rows x, i64 i) { return x.at + i * x.row; }
INLINE rows from_row(rows x, i64 i) { return (rows){row_of(x, i), x.row}; }
INLINE rows from_column(rows x, i64 i) { return (rows){x.at + i, x.row}; }
INLINE i64 length(range r) { return r.stop - r.start; }
#define FOR_VECTORS(i, r) for (i64 i = (r).start; i < (r).stop; i += LANES)

/* ---- Scratch ---- */

typedef struct {
    rows keys_across, values, weights;                     /* the first two are k^T and v */
    rows values_across, keys, slopes, kept, queries, dout; /* for the backward pass */
    rows dk_across, dv_across;
} scratch;

/* Returns the size. Long rows are an odd number of vectors apart, to use all of the cache. */
static i64 lay_out(scratch *s, real *memory, i64 keys, i64 size, i64 value_size, int is_backward) {
    const i64 across = (ceil_div(keys, LANES) | 1) * LANES;
    const i64 wide = ceil_div(size, LANES) * LANES, value_wide = ceil_div(value_size, LANES) * LANES;
    i64 used = 0;
#define TAKE(name, count, pitch) s->name = (rows){memory + used, pitch}, used += (count) * (pitch)
    TAKE(keys_across, size, across), TAKE(weights, BLOCK, across);
    if (!is_backward) return TAKE(values, keys, value_wide);
    TAKE(values_across, value_size, across), TAKE(keys, keys, wide);
    TAKE(slopes, BLOCK, across), TAKE(kept, 1, across);
    TAKE(dk_across, size, across), TAKE(dv_across, value_size, across);
    return TAKE(queries, BLOCK, wide), TAKE(dout, BLOCK, value_wide);
}

/* A helper for tapes. Inputs: keys, size, value_size, and 1 for the backward pass. Result: room. */
int room(i64 *words) {
    scratch s;
    words[4] = lay_out(&s, (real *)words, words[0], words[1], words[2], words[3]);
    return 0;
}

/* Twice a number that is not finite is not finite, nor is twice one that rounding makes infinite. */
#define AS_PACKED(x) ((x) * (real)TERMS)

/* Copies rows. If it `cleans`, zeros stand for what is not finite; returns whether there was any. */
static int pack(rows to, rows from, range which, i64 width, int cleans) {
    ivec spoilt = {0};
    for (i64 i = which.start; i < which.stop; i++)
        for (i64 j = 0; j < width; j += LANES) {
            const vec x = load_some(row_of(from, i) + j, width - j);
            const ivec is_left_out = (AS_PACKED(x) * 0 != 0) & -cleans;
            store(row_of(to, i) + j, choose(is_left_out, splat(0), x));
            spoilt |= is_left_out;
        }
    return sum_lanes(choose(spoilt, splat(1), splat(0))) > 0;
}

/* Copies rows to columns, times `scale`. */
static void copy_across(rows to, rows from, range which, i64 width, real scale) {
    FOR_VECTORS(i, which)
        for (i64 j = 0; j < width; j += LANES) {
            vec square[LANES];
            UNROLLED FOR_LANES(lane)
                square[lane] = load_some(row_of(from, min(i + lane, which.stop - 1)) + j, width - j);
            transpose(square);
            UNROLLED FOR_LANES(lane)
                if (j + lane < width)
                    store_some(row_of(to, j + lane) + i, square[lane] * scale, which.stop - i);
        }
}

/* ---- Products ---- */

/* Rounds so many rows of b, which has whole vectors, into words. */
static void round_rows(rows to, rows b, i64 depth, i64 width) {
    for (i64 k = 0; k < depth; k += TERMS)
        for (i64 j = 0; j < width; j += LANES)
            store(row_of(to, k / TERMS) + j,
                  words_across(row_of(b, k) + j, k + 1 < depth ? row_of(b, k + 1) + j : NULL, LANES));
}

/* Rounds a strip of `a` into words: to [TILE_ROWS][CHUNK] if `step` is 1, else to
 * [words][STRIP_PITCH]. */
static void round_strip(real *to, rows a, i64 step, i64 height, i64 depth) {
    if (step == 1)
        for (i64 i = 0; i < height; i++)
            for (i64 k = 0; k < depth; k += LANES * TERMS)
                store(to + i * CHUNK + k / TERMS, words_along(row_of(a, i) + k, depth - k));
    else
        for (i64 k = 0; k < depth; k += TERMS)
            for (i64 i = 0; i < height; i += LANES) {
                const real *first = a.at + k * step + i, *second = k + 1 < depth ? first + step : NULL;
                store(to + k / TERMS * STRIP_PITCH + i, words_across(first, second, height - i));
            }
}

/* c = a b, or c += a b, for a packed b. Element (i, k) of `a` is row_of(a, i)[k * step], and either
 * `step` or a's pitch is 1. */
static void multiply(rows c, rows a, i64 step, rows b, i64 height, i64 depth, i64 width, int adds) {
    enum { ROUNDS = TERMS > 1, PITCH = CHUNK + LANES };
    _Alignas(64) real a_words[ROUNDS ? CHUNK * STRIP_PITCH : 1], b_words[ROUNDS ? CHUNK / 2 * PITCH : 1];
    const i64 a_row = ROUNDS && step == 1 ? CHUNK : a.row;
    const i64 a_step = ROUNDS && step != 1 ? STRIP_PITCH : step;
    i64 a_rows[TILE_ROWS], c_rows[TILE_ROWS], a_depths[CHUNK];
    for (int i = 0; i < TILE_ROWS; i++) a_rows[i] = i * a_row, c_rows[i] = i * c.row;
    for (i64 k = 0; k < words_for(min(depth, CHUNK)); k++) a_depths[k] = k * a_step;
    strip s = {.a_rows = a_rows, .c_rows = c_rows, .a_depths = a_depths, .pitch = ROUNDS ? PITCH : b.row};
    for (i64 n = 0; n < width; n += CHUNK)
        for (i64 k = 0; k < max(depth, 1); k += CHUNK) {
            const i64 terms = min(CHUNK, depth - k);
            const rows part = from_column(from_row(b, k), n);
            s.panels = ROUNDS ? b_words : part.at, s.accumulate = adds || k;
            s.columns = min(CHUNK, width - n), s.depth = words_for(terms);
            if (ROUNDS) round_rows((rows){b_words, PITCH}, part, terms, s.columns);
            for (i64 i = 0; i < height; i += TILE_ROWS) {
                const rows left = from_column(from_row(a, i), k * step);
                s.a = ROUNDS ? a_words : left.at, s.c = row_of(c, i) + n;
                s.rows = min(TILE_ROWS, height - i);
                if (ROUNDS) round_strip(a_words, left, step, s.rows, terms);
                multiply_strip(&s);
            }
        }
}

/* One task's place in its work: a head, and a block of its queries. */
typedef struct {
    const attention_args *args;
    void **reads;
    scratch s;
    i64 head, part;
    rows q, k, v;
    mask *masks;  /* of the head's first query */
    range block, keys;
    i64 packed;   /* so many of the head's keys are in the scratch */
    int is_spoilt; /* whether packing them left something out */
} place;

INLINE rows matrix_of(void *array, const stack *at, i64 head) {
    return (rows){(real *)array + offset_at(&at->head, head), at->row};
}

INLINE int hides(const place *p) { return p->args->first_hiding < p->args->mask_count; }

/* A mask for the block's i-th query. */
INLINE mask mask_of(const place *p, i64 number, i64 i) {
    mask m = p->masks[number];
    const i64 offset = (p->block.start + i) * p->args->masks[number].at.row;
    m.values = (const char *)m.values + offset * mask_item_bytes(m.kind);
    return m;
}

static int is_hidden(const place *p, i64 i, i64 key) {
    for (i64 m = p->args->first_hiding; m < p->args->mask_count; m++)
        if (covers(mask_of(p, m, i), key)) return 1;
    return 0;
}

/* Adds the terms that `pack` took out of b, for the pairs that are not hidden. */
static void add_left_out(const place *p, rows c, rows pairs, rows b, i64 width, int is_by_key) {
    const range queries = {0, length(p->block)};
    const range sources = is_by_key ? queries : p->keys, targets = is_by_key ? p->keys : queries;
    for (i64 from = sources.start; from < sources.stop; from++) {
        const real *x = row_of(b, from);
        int is_finite = 1;
        for (i64 j = 0; j < width; j++) is_finite &= __builtin_isfinite(AS_PACKED(x[j]));
        for (i64 to = targets.start; to < targets.stop && !is_finite; to++) {
            const i64 i = is_by_key ? from : to, key = is_by_key ? to : from;
            if (is_hidden(p, i, key)) continue;
            for (i64 j = 0; j < width; j++)
                if (!__builtin_isfinite(AS_PACKED(x[j])))
                    *(is_by_key ? row_of(c, j) + key : row_of(c, i) + j) += row_of(pairs, i)[key] * x[j];
        }
    }
}

/* For each pair of a query and a key, the product of their rows in `a` and, across, in `b`. */
static void to_pairs(const place *p, rows pairs, rows a, rows b, i64 width) {
    const i64 first = p->keys.start, count = ceil_div(length(p->keys), LANES) * LANES;
    multiply(from_column(pairs, first), from_row(a, p->block.start), 1, from_column(b, first),
             length(p->block), width, count, 0);
}

/* For each query, the sum over keys of `pairs` times the rows of b, which are also `packed`. */
static void sum_by_query(const place *p, rows c, rows pairs, rows b, rows packed, i64 width) {
    c = from_row(c, p->block.start);
    multiply(c, from_column(pairs, p->keys.start), 1, from_row(packed, p->keys.start),
             length(p->block), length(p->keys), width, 0);
    if (p->is_spoilt) add_left_out(p, c, pairs, b, width, 0);
}

/* To the column of each key, adds the sum over the block of `pairs` times the rows of b. */
static void add_by_key(const place *p, rows c, rows pairs, rows b, rows packed, i64 width) {
    b = from_row(b, p->block.start);
    const int is_spoilt = pack(packed, b, (range){0, length(p->block)}, width, hides(p));
    multiply(from_column(c, p->keys.start), (rows){packed.at, 1}, packed.row,
             from_column(pairs, p->keys.start), width, length(p->block), length(p->keys), 1);
    if (is_spoilt) add_left_out(p, c, pairs, b, width, 1);
}

/* ---- One block ---- */

/* The stretch of keys outside which all are hidden from the whole block. */
static range visible_keys(const place *p) {
    range all = {p->args->keys, 0};
    for (i64 i = 0; i < length(p->block); i++) {
        range own = {0, p->args->keys};
        for (i64 m = p->args->first_hiding; m < p->args->mask_count; m++)
            own = trimmed(own, mask_of(p, m, i));
        if (own.start < own.stop) all = (range){min(all.start, own.start), max(all.stop, own.stop)};
    }
    return all.stop ? all : (range){0, 0};
}

/* The keys that the block needs and that are not yet packed, as they now count. */
static range newly_needed(place *p) {
    const i64 start = p->packed;
    p->packed = max(start, min(p->args->keys, ceil_div(p->keys.stop, LANES) * LANES));
    return (range){start, p->packed};
}

/* Turns the i-th query's scores into its weights, but for the factor that it returns. */
static real exponentiate(const place *p, i64 i) {
    real *row = row_of(p->s.weights, i);
    const range keys = p->keys;
    for (i64 m = 0; m < p->args->mask_count; m++) apply(row, keys, mask_of(p, m, i));
    fill_from(row, keys.stop, keys.stop, HIDDEN);
    vec tops = splat(HIDDEN), total = {0};
    FOR_VECTORS(key, keys) tops = larger(load(row + key), tops);
    const real top = largest_lane(tops);
    const int is_empty = top == HIDDEN && (p->args->may_be_empty || !p->args->keys);
    FOR_VECTORS(key, keys) {
        const vec power = exp_vec(load(row + key) - (is_empty ? 0 : top));
        store(row + key, power), total += power;
    }
    return 1 / (sum_lanes(total) + is_empty);
}

/* What dropout multiplies the i-th query's weights by, times `row` if that `is_given`. */
INLINE void drop(const place *p, real *row, i64 i, int is_given) {
    const attention_args *args = p->args;
    const uint64_t key = key_for(p->reads[STREAM], args->site);
    const i64 first = (p->head * args->queries + p->block.start + i) * args->keys;
    const real rate = args->rate, boost = args->boost;
    for (i64 j = p->keys.start, stop = ceil_div(p->keys.stop, LANES) * LANES; j < stop; j++)
        row[j] = (is_given ? row[j] : 1) * (uniform_at(key, first + j) >= rate ? boost : 0);
}

static void forward_block(place *p, void **writes) {
    const attention_args *args = p->args;
    const rows out = matrix_of(writes[0], &args->out, p->head);
    const range new = newly_needed(p);
    real factors[BLOCK];
    copy_across(p->s.keys_across, p->k, new, args->size, args->scale);
    p->is_spoilt |= pack(p->s.values, p->v, new, args->value_size, hides(p));
    to_pairs(p, p->s.weights, p->q, p->s.keys_across, args->size);
    for (i64 i = 0; i < length(p->block); i++) {
        factors[i] = exponentiate(p, i);
        if (args->rate) drop(p, row_of(p->s.weights, i), i, 1);
    }
    sum_by_query(p, out, p->s.weights, p->v, p->s.values, args->value_size);
    for (i64 i = 0; i < length(p->block); i++) {
        real *row = row_of(out, p->block.start + i);
        for (i64 j = 0, left = args->value_size; left > 0; j += LANES, left -= LANES)
            store_some(row + j, load_some(row + j, left) * factors[i], left);
    }
}

/* Writes zeros for the keys that the masks from the `first` on cover. */
static void clear(const place *p, real *row, i64 i, i64 first) {
    for (i64 m = first; m < p->args->mask_count; m++) overwrite(row, p->keys, mask_of(p, m, i), 0);
}

/* Leaves the weights after dropout in the scratch, and in `slopes` the gradient of the scores as
 * they were before the `first` mask, times `scale`. */
static void differentiate(place *p, range new, i64 first, real scale) {
    const attention_args *args = p->args;
    const range keys = p->keys;
    const rows dout = matrix_of(p->reads[DOUT], &args->out, p->head);
    copy_across(p->s.keys_across, p->k, new, args->size, args->scale);
    copy_across(p->s.values_across, p->v, new, args->value_size, 1);
    to_pairs(p, p->s.weights, p->q, p->s.keys_across, args->size);
    to_pairs(p, p->s.slopes, dout, p->s.values_across, args->value_size);
    for (i64 i = 0; i < length(p->block); i++) {
        real *weights = row_of(p->s.weights, i), *slopes = row_of(p->s.slopes, i);
        const real factor = exponentiate(p, i), *kept = args->rate ? p->s.kept.at : NULL;
        if (kept) drop(p, p->s.kept.at, i, 0);
        clear(p, slopes, i, args->first_hiding);
        fill_from(slopes, keys.stop, keys.stop, 0);
        vec terms = {0};
        FOR_VECTORS(key, keys) {
            if (kept) store(slopes + key, load(slopes + key) * load(kept + key));
            terms += load(weights + key) * factor * load(slopes + key);
        }
        const real expected = sum_lanes(terms);
        FOR_VECTORS(key, keys) {
            const vec weight = load(weights + key) * factor;
            store(slopes + key, weight * (load(slopes + key) - expected) * scale);
            store(weights + key, kept ? weight * load(kept + key) : weight);
        }
        if (!__builtin_isfinite(factor)) clear(p, weights, i, args->first_hiding);
        if (!__builtin_isfinite(expected) || args->first_hiding) clear(p, slopes, i, first);
    }
}

static void fill_rows(rows x, range which) {
    memset(row_of(x, which.start), 0, length(which) * x.row * sizeof(real));
}

static void backward_block(place *p, void **writes) {
    const attention_args *args = p->args;
    const rows dq = matrix_of(writes[0], &args->dq, p->head), dk = p->s.dk_across;
    const rows dout = matrix_of(p->reads[DOUT], &args->out, p->head), dv = p->s.dv_across;
    const range sizes = {0, args->size}, value_sizes = {0, args->value_size};
    if (p->block.start == p->part * BLOCK) fill_rows(dk, sizes), fill_rows(dv, value_sizes);
    const range new = newly_needed(p);
    p->is_spoilt |= pack(p->s.keys, p->k, new, args->size, hides(p));
    differentiate(p, new, 0, args->scale);
    sum_by_query(p, dq, p->s.slopes, p->k, p->s.keys, args->size);
    add_by_key(p, dk, p->s.slopes, p->q, p->s.queries, args->size);
    add_by_key(p, dv, p->s.weights, dout, p->s.dout, args->value_size);
    if (p->block.start + args->parts * BLOCK < args->queries) return;
    const i64 own = p->part * args->heads + p->head;
    copy_across(matrix_of(writes[1], &args->dk, own), dk, sizes, args->keys, 1);
    copy_across(matrix_of(writes[2], &args->dv, own), dv, value_sizes, args->keys, 1);
}

static void bias_block(place *p, void **writes) {
    const attention_args *args = p->args;
    const rows all = {(real *)writes[0] + p->head * args->queries * args->keys, args->keys};
    differentiate(p, newly_needed(p), args->bias, 1);
    fill_rows(all, p->block);
    for (i64 i = 0; i < length(p->block); i++)
        memcpy(row_of(all, p->block.start + i) + p->keys.start,
               row_of(p->s.slopes, i) + p->keys.start, length(p->keys) * sizeof(real));
}

/* ---- The kernels ---- */

/* `arrays` are so many results, then the scratch, then what is read. */
static int for_blocks(void (*work)(place *, void **), void **arrays, int results,
                      const attention_args *args, i64 task, i64 tasks) {
    mask masks[args->mask_count + 1];
    place p = {.args = args, .reads = arrays + results + 1, .masks = masks};
    lay_out(&p.s, (real *)arrays[results] + task * args->room, args->keys, args->size,
            args->value_size, work != forward_block);
    const range mine = share(args->heads * args->parts, 1, task, tasks);
    for (i64 unit = mine.start; unit < mine.stop; unit++) {
        p.head = unit % args->heads, p.part = unit / args->heads, p.packed = p.is_spoilt = 0;
        p.q = matrix_of(p.reads[Q], &args->q, p.head);
        p.k = matrix_of(p.reads[K], &args->k, p.head);
        p.v = matrix_of(p.reads[V], &args->v, p.head);
        for (i64 m = 0; m < args->mask_count; m++) {
            const mask_args *own = args->masks + m;
            const i64 offset = offset_at(&own->at.head, p.head) * mask_item_bytes(own->kind);
            masks[m] = (mask){own->kind, (char *)p.reads[MASKS + m] + offset, ((real *)p.reads[FILLS])[m]};
        }
        for (i64 start = p.part * BLOCK; start < args->queries; start += args->parts * BLOCK) {
            p.block = (range){start, min(start + BLOCK, args->queries)};
            p.keys = visible_keys(&p);
            work(&p, arrays);
        }
    }
    return 0;
}

const i64 block_of_queries = BLOCK; /* for the Python side: every part must have a block */

/* results: out */
KERNEL(attention, attention_args) { return for_blocks(forward_block, arrays, 1, args, task, tasks); }

/* results: dq, and each part's dk and dv. `out` is the layout of dout. */
KERNEL(attention_gradient, attention_args) {
    return for_blocks(backward_block, arrays, 3, args, task, tasks);
}

/* results: the gradient of a bias, dense and for every head, query and key */
KERNEL(bias_gradient, attention_args) { return for_blocks(bias_block, arrays, 1, args, task, tasks); }
