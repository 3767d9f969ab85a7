/* Works on some rows of a dense [length][width] table, named by `count` int64 indices. An index
 * outside the table, such as -1, names no row. */
#include "common.h"

enum {
    AHEAD = 16,       /* rows between asking for one and using it: few of them are in a cache */
    LINE = 64,        /* bytes that one request brings */
    MOST_ASKED = 512, /* bytes of a row, after which the processor goes on by itself */
};

typedef struct {
    i64 count, buckets; /* there are more buckets than indices */
} first_places_args;

/* arrays: int64 places, int64 scratch for the buckets of a hash table, indices. One task. */
KERNEL(first_places, first_places_args) {
    (void)task, (void)tasks;
    i64 *places = arrays[0], *buckets = arrays[1];
    const i64 *indices = arrays[2], count = args->count, size = args->buckets;
    memset(buckets, -1, size * sizeof *buckets);
    for (i64 i = 0; i < count; i++) {
        uint64_t hash = (uint64_t)indices[i] * 0x9E3779B97F4A7C15u;
        hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15u;
        i64 at = (unsigned __int128)hash * size >> 64;
        while (buckets[at] >= 0 && indices[buckets[at]] != indices[i]) at = at + 1 < size ? at + 1 : 0;
        if (buckets[at] < 0) buckets[at] = i;
        places[i] = buckets[at];
    }
    return 0;
}

typedef struct {
    i64 length, count, width;
} table_args;

INLINE int is_in(i64 index, range rows) { return rows.start <= index && index < rows.stop; }

INLINE void ask_for(const real *row, i64 width) {
    for (i64 byte = 0; byte < min(width * REAL_BYTES, MOST_ASKED); byte += LINE)
        __builtin_prefetch((const char *)row + byte);
}

/* `to` becomes the sum of `from` and `other`, either of which may be NULL. */
INLINE void write_row(real *to, const real *from, const real *other, i64 width) {
    for (i64 i = 0; i < width; i += LANES) {
        vec v = from ? load_some(from + i, width - i) : splat(0);
        store_some(to + i, other ? v + load_some(other + i, width - i) : v, width - i);
    }
}

/* arrays: values, places. Moves each row to the earlier one that its place names, and adds it.
 * Tasks divide the rows that are added to, so each of those gets its terms in order. */
KERNEL(merge_rows, table_args) {
    real *values = arrays[0];
    const i64 *places = arrays[1], width = args->width;
    const range mine = share(args->count, 1, task, tasks);
    for (i64 i = mine.start; i < args->count; i++)
        if (is_in(places[i], mine) && places[i] < i) {
            real *first = values + places[i] * width;
            write_row(first, first, values + i * width, width);
            write_row(values + i * width, NULL, NULL, width);
        }
    return 0;
}

/* arrays: values, table, indices */
KERNEL(take_rows, table_args) {
    const real *table = arrays[1];
    const i64 *indices = arrays[2], width = args->width;
    const range mine = share(args->count, 1, task, tasks), all = {0, args->length};
    for (i64 i = mine.start; i < mine.stop; i++) {
        real *to = (real *)arrays[0] + i * width;
        if (i + AHEAD < mine.stop && is_in(indices[i + AHEAD], all))
            ask_for(table + indices[i + AHEAD] * width, width);
        if (is_in(indices[i], all)) write_row(to, table + indices[i] * width, NULL, width);
        else write_row(to, NULL, NULL, width);
    }
    return 0;
}

/* arrays: table, indices, values. No row is named twice, so tasks may divide the indices. */
KERNEL(put_rows, table_args) {
    real *table = arrays[0];
    const i64 *indices = arrays[1], width = args->width;
    const range mine = share(args->count, 1, task, tasks), all = {0, args->length};
    for (i64 i = mine.start; i < mine.stop; i++) {
        if (i + AHEAD < mine.stop && is_in(indices[i + AHEAD], all))
            ask_for(table + indices[i + AHEAD] * width, width);
        if (is_in(indices[i], all))
            write_row(table + indices[i] * width, (real *)arrays[2] + i * width, NULL, width);
    }
    return 0;
}

/* arrays: table, indices, values. Tasks divide the table, so each row gets its terms in order. */
KERNEL(add_rows, table_args) {
    real *table = arrays[0];
    const i64 *indices = arrays[1], width = args->width;
    const range mine = share(args->length, 1, task, tasks);
    for (i64 i = 0; i < args->count; i++) {
        if (i + AHEAD < args->count && is_in(indices[i + AHEAD], mine))
            ask_for(table + indices[i + AHEAD] * width, width);
        if (is_in(indices[i], mine)) {
            real *row = table + indices[i] * width;
            write_row(row, row, (real *)arrays[2] + i * width, width);
        }
    }
    return 0;
}

typedef struct {
    i64 bags, count, width;
} largest_args;

/* arrays: int64 [bags][width] places, [count][width] values, the int64 bag of each row. Gives the
 * first row with a bag's largest value, which NaN is, or -1. Tasks divide the bags. */
KERNEL(largest_in_bags, largest_args) {
    const real *values = arrays[1];
    const i64 *bags = arrays[2], width = args->width;
    const range mine = share(args->bags, 1, task, tasks);
    memset((i64 *)arrays[0] + mine.start * width, -1, (mine.stop - mine.start) * width * sizeof(i64));
    for (i64 i = 0; i < args->count; i++)
        for (i64 j = 0; is_in(bags[i], mine) && j < width; j++) {
            i64 *place = (i64 *)arrays[0] + bags[i] * width + j;
            const real new = values[i * width + j], old = values[max(*place, 0) * width + j];
            *place = (*place < 0) | ((old == old) & !(new <= old)) ? i : *place;
        }
    return 0;
}
