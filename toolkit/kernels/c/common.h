/* What every kernel shares: the number types, short vectors and the calling convention. */
#pragma once
#include <stdint.h>
#include <string.h>

#ifndef REAL_BYTES
#define REAL_BYTES 4
#endif

typedef int64_t i64;
#if REAL_BYTES == 4
typedef float real;
typedef int32_t whole; /* the integer as wide as `real` */
#else
typedef double real;
typedef int64_t whole;
#endif

#ifdef ITEM
typedef ITEM item; /* in kernels that are built for any dtype */
#endif

#define INLINE static inline __attribute__((always_inline))

/* Before a loop of a short, constant length, so that the arrays it indexes become registers. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* Before a loop of a short, constant length: once unrolled, it would not be vectorised. */
#define VECTORISED _Pragma("GCC unroll 1")

/* Before a loop: its iterations are independent, though an output may replace an input. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* A kernel is a serial function. The runtime calls it once for each `task` below `tasks`, on as
 * many threads. `args` is a struct of 8-byte fields, filled by name on the Python side, which has
 * checked every shape. The result is 0, unless the kernel's job is to test values. */
#define KERNEL(name, args_type)                      \
    const char *const name##_arguments = #args_type; \
    const i64 name##_words = sizeof(args_type) / 8;  \
    int name(void **arrays, const args_type *args, i64 task, i64 tasks)

INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 max(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

typedef struct {
    i64 start, stop;
} range;

/* The part of [0, count) that falls to `task`, cut at multiples of `grain`. */
INLINE range share(i64 count, i64 grain, i64 task, i64 tasks) {
    if (tasks == 1) return (range){0, count};
    i64 grains = ceil_div(count, grain);
    return (range){min(count, grains * task / tasks * grain),
                   min(count, grains * (task + 1) / tasks * grain)};
}

/* ---- Vectors ---- */

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / REAL_BYTES)

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef whole ivec __attribute__((vector_size(VECTOR_BYTES)));
#define FOR_LANES(lane) for (int lane = 0; lane < LANES; lane++)

INLINE vec splat(real value) { return value - (vec){0}; }
INLINE vec choose(ivec mask, vec yes, vec no) {
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

INLINE vec load(const real *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}
INLINE void store(real *to, vec v) { memcpy(to, &v, sizeof v); }

/* load_some and store_some touch min(count, LANES) elements; missing lanes load as zero. The
 * builtins are named directly: <immintrin.h> takes longer to parse than a kernel to build. */
#if defined(__AVX512F__) && REAL_BYTES == 4
#define MASKED_LOAD __builtin_ia32_loadups512_mask
#define MASKED_STORE __builtin_ia32_storeups512_mask
#elif defined(__AVX512F__)
#define MASKED_LOAD __builtin_ia32_loadupd512_mask
#define MASKED_STORE __builtin_ia32_storeupd512_mask
#endif

INLINE ivec lane_numbers(void) {
    ivec numbers;
    FOR_LANES(lane) numbers[lane] = lane;
    return numbers;
}

INLINE vec load_some(const real *from, i64 count) {
    if (count >= LANES) return load(from);
#if defined(__AVX512F__)
    return MASKED_LOAD(from, splat(0), (1u << count) - 1);
#elif defined(__AVX2__) && REAL_BYTES == 4
    return __builtin_ia32_maskloadps256((const vec *)from, lane_numbers() < (whole)count);
#else
    vec v = {0};
    FOR_LANES(lane) if (lane < count) v[lane] = from[lane];
    return v;
#endif
}

INLINE void store_some(real *to, vec v, i64 count) {
    if (count >= LANES) {
        store(to, v);
        return;
    }
#if defined(__AVX512F__)
    MASKED_STORE(to, v, (1u << count) - 1);
#else /* a half, a quarter...: AVX2's masked stores are slower on AMD's processors */
    real lanes[LANES], *from = lanes;
    store(lanes, v);
    UNROLLED for (int piece = LANES / 2; piece; piece /= 2)
        if (count & piece) memcpy(to, from, piece * sizeof *to), to += piece, from += piece;
#endif
}

/* `y` where either is NaN. */
INLINE vec larger(vec x, vec y) { return choose(x > y, x, y); }

/* Each lane changes places with the one whose number differs in that bit. */
INLINE vec swapped(vec v, const int bit) {
#ifdef __clang__
    vec result;
    UNROLLED FOR_LANES(lane) result[lane] = v[lane ^ bit];
    return result;
#else
    return __builtin_shuffle(v, lane_numbers() ^ bit);
#endif
}

INLINE real sum_lanes(vec v) {
    UNROLLED for (int bit = LANES / 2; bit; bit /= 2) v += swapped(v, bit);
    return v[0];
}

INLINE real largest_lane(vec v) {
    UNROLLED for (int bit = LANES / 2; bit; bit /= 2) v = larger(swapped(v, bit), v);
    return v[0];
}

/* Runs of this many terms are summed in `real`, and the runs in double, so that the error does not
 * grow with the count. */
enum { RUN = 64 };

/* The sum of x, or of x times y if there is a y. */
INLINE real dot(const real *x, const real *y, i64 count) {
    double total = 0;
    for (i64 start = 0; start < count; start += RUN * LANES) {
        vec run = {0};
        for (i64 i = start; i < min(count, start + RUN * LANES); i += LANES)
            run += load_some(x + i, count - i) * (y ? load_some(y + i, count - i) : splat(1));
        total += sum_lanes(run);
    }
    return total;
}
INLINE real sum_row(const real *x, i64 count) { return dot(x, NULL, count); }

/* ---- Strided layouts ---- */

enum { MAX_RANK = 8 };

/* Several axes walked as one, the last fastest. Strides count elements; rank is at least 1. */
typedef struct {
    i64 rank, shape[MAX_RANK], stride[MAX_RANK];
} layout;

typedef struct {
    i64 offset, index[MAX_RANK];
} cursor;

INLINE void seek(cursor *at, const layout *axes, i64 position) {
    at->offset = 0;
    for (i64 axis = axes->rank - 1; axis > 0; axis--) {
        at->index[axis] = position % axes->shape[axis];
        at->offset += at->index[axis] * axes->stride[axis];
        position /= axes->shape[axis];
    }
    at->index[0] = position;
    at->offset += position * axes->stride[0];
}

static inline i64 offset_at(const layout *axes, i64 position) {
    cursor at;
    seek(&at, axes, position);
    return at.offset;
}

/* How many elements are left before the last axis wraps. */
INLINE i64 run_length(const cursor *at, const layout *axes) {
    return axes->shape[axes->rank - 1] - at->index[axes->rank - 1];
}

/* Moves on by `count` elements, at most run_length. */
INLINE void advance(cursor *at, const layout *axes, i64 count) {
    i64 axis = axes->rank - 1;
    at->index[axis] += count;
    at->offset += count * axes->stride[axis];
    for (; axis > 0 && at->index[axis] == axes->shape[axis]; axis--) {
        at->offset += axes->stride[axis - 1] - axes->shape[axis] * axes->stride[axis];
        at->index[axis] = 0;
        at->index[axis - 1]++;
    }
}

/* Writes the offsets of `left` elements from position `start` on. */
static inline void tabulate(i64 *offsets, const layout *axes, i64 start, i64 left) {
    cursor at;
    seek(&at, axes, start);
    i64 stride = axes->stride[axes->rank - 1];
    for (i64 count; left > 0; left -= count, offsets += count) {
        count = min(left, run_length(&at, axes));
        for (i64 i = 0; i < count; i++) offsets[i] = at.offset + i * stride;
        advance(&at, axes, count);
    }
}
