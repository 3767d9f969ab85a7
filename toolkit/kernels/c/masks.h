/* The masks of attention.c, applied to one query's scores. A row of scores has whole vectors. */
#pragma once
#include "common.h"

#define HIDDEN ((real)-__builtin_inf())

enum {
    BIAS,    /* reals, which are added; minus infinity covers its key */
    TRUE,    /* booleans, which cover a key where they are true */
    FALSE,   /* or where they are false */
    LIMIT,   /* one int64 for each query, which covers the keys from that one on */
};

/* One query's part of a mask. The score of a key that it covers is replaced by `fill`. */
typedef struct {
    i64 kind;
    const void *values;
    real fill;
} mask;

INLINE i64 mask_item_bytes(i64 kind) { return kind == BIAS ? REAL_BYTES : kind == LIMIT ? 8 : 1; }

INLINE int covers(mask m, i64 key) {
    if (m.kind == LIMIT) return key >= *(const i64 *)m.values;
    if (m.kind == BIAS) return ((const real *)m.values)[key] == HIDDEN;
    return !((const uint8_t *)m.values)[key] == (m.kind == FALSE);
}

/* The same for the vector of keys from `key` on, of which `left` exist. Not for a LIMIT. */
INLINE ivec covered_lanes(mask m, i64 key, i64 left) {
    if (m.kind == BIAS) return load_some((const real *)m.values + key, left) == HIDDEN;
    const uint8_t *flags = (const uint8_t *)m.values + key;
    ivec wide = {0};
    if (left >= LANES) FOR_LANES(lane) wide[lane] = flags[lane];
    else for (int lane = 0; lane < left; lane++) wide[lane] = flags[lane];
    return m.kind == FALSE ? wide == 0 : wide != 0;
}

INLINE int covers_vector(mask m, i64 key) {
    const ivec open = ~covered_lanes(m, key, LANES);
    uint64_t words[VECTOR_BYTES / 8], any = 0;
    memcpy(words, &open, sizeof open);
    UNROLLED for (int i = 0; i < VECTOR_BYTES / 8; i++) any |= words[i];
    return !any;
}

/* `keys`, less some at either end that are covered. Its start stays at a whole vector. */
static range trimmed(range keys, mask m) {
    if (m.kind == LIMIT) return (range){keys.start, min(keys.stop, *(const i64 *)m.values)};
    while (keys.stop - keys.start >= LANES && covers_vector(m, keys.stop - LANES)) keys.stop -= LANES;
    while (keys.start < keys.stop && covers(m, keys.stop - 1)) keys.stop--;
    while (keys.stop - keys.start >= LANES && covers_vector(m, keys.start)) keys.start += LANES;
    return keys;
}

/* Writes `value` from `start` to the end of the vector that holds the last key. */
INLINE void fill_from(real *row, i64 start, i64 stop, real value) {
    for (i64 key = start / LANES * LANES; key < stop; key += LANES) {
        const ivec is_kept = lane_numbers() < (whole)max(start - key, 0);
        store(row + key, choose(is_kept, load(row + key), splat(value)));
    }
}

/* Writes `value` for the keys that are covered. */
static void overwrite(real *row, range keys, mask m, real value) {
    if (m.kind == LIMIT) {
        const i64 limit = max(keys.start, *(const i64 *)m.values);
        if (limit < keys.stop) fill_from(row, limit, keys.stop, value);
        return;
    }
    for (i64 key = keys.start; key < keys.stop; key += LANES)
        store(row + key, choose(covered_lanes(m, key, keys.stop - key), splat(value), load(row + key)));
}

static void apply(real *row, range keys, mask m) {
    if (m.kind == BIAS)
        for (i64 key = keys.start; key < keys.stop; key += LANES)
            store(row + key, load(row + key) + load_some((const real *)m.values + key, keys.stop - key));
    overwrite(row, keys, m, m.fill);
}
