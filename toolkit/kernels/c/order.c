/* Orders the rows of a dense [rows][count] array of `item`, as NumPy does: NaN is the largest
 * value, the two zeros are equal, and of equal values the first comes first. */
#include "common.h"

typedef KEY key; /* the unsigned integer as wide as an item */

enum {
    LONGEST_RANKED = 96, /* rows up to this length are sorted by comparing every pair */
    DIGITS = 256,
    BLOCK = 256, /* elements of which argmax finds the largest before it asks where that is */
};

/* An integer that is ordered as the item is. */
INLINE key key_of(item x) {
    const key top = (key)1 << (8 * sizeof(key) - 1);
    const int is_float = (item)0.5 != 0, is_signed = (item)-1 < 0;
    key bits;
    memcpy(&bits, &x, sizeof bits);
    if (!is_float) return is_signed ? bits ^ top : bits;
    return x != x ? (key)-1 : bits & top ? (key)-bits : bits | top;
}

typedef struct {
    i64 rows, count;
} order_args;

/* arrays: int64 positions, x. Rows are not empty. */
KERNEL(argmax, order_args) {
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start; row < mine.stop; row++) {
        const item *x = (item *)arrays[1] + row * args->count;
        key best = 0;
        i64 at = 0;
        for (i64 start = 0; start < args->count; start += BLOCK) {
            key top = 0;
            for (i64 i = start; i < min(args->count, start + BLOCK); i++)
                top = key_of(x[i]) > top ? key_of(x[i]) : top;
            if (top > best) best = top, at = start;
        }
        while (key_of(x[at]) != best) at++;
        ((i64 *)arrays[0])[row] = at;
    }
    return 0;
}

/* An element's place is the number of those that go before it. That takes no branch. */
static void sort_by_rank(i64 *order, const item *x, i64 count) {
    key keys[LONGEST_RANKED], positions[LONGEST_RANKED], ranks[LONGEST_RANKED];
    const i64 padded = ceil_div(count, 8) * 8;
    for (i64 i = 0; i < padded; i++) keys[i] = 0, positions[i] = i, ranks[i] = 0;
    for (i64 i = 0; i < count; i++) keys[i] = key_of(x[i]);
    for (i64 start = 0; start < padded; start += 8)
        for (key j = 0; j < count; j++)
            VECTORISED for (i64 i = start; i < start + 8; i++)
                ranks[i] += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < positions[i]));
    for (i64 i = 0; i < count; i++) order[ranks[i]] = i;
}

/* A radix sort, from the lowest byte up. It passes over bytes in which all keys agree. */
static void sort_by_digits(i64 *order, const item *x, i64 count, i64 *scratch) {
    i64 *from = order, *to = scratch, starts[sizeof(key)][DIGITS] = {{0}};
    key *keys = (key *)(scratch + count), *moved = (key *)(scratch + 2 * count);
    for (i64 i = 0; i < count; i++) keys[i] = key_of(x[i]), from[i] = i;
    for (i64 i = 0; i < count; i++)
        for (size_t byte = 0; byte < sizeof(key); byte++) starts[byte][keys[i] >> 8 * byte & 255]++;
    for (size_t byte = 0; byte < sizeof(key); byte++) {
        i64 *next = starts[byte];
        if (next[keys[0] >> 8 * byte & 255] == count) continue;
        for (i64 digit = 0, before = 0; digit < DIGITS; digit++)
            before += next[digit], next[digit] = before - next[digit];
        for (i64 i = 0; i < count; i++) {
            i64 place = next[keys[i] >> 8 * byte & 255]++;
            moved[place] = keys[i], to[place] = from[i];
        }
        void *swap = from;
        from = to, to = swap;
        swap = keys, keys = moved, moved = swap;
    }
    if (from != order) memcpy(order, from, count * sizeof *order);
}

/* arrays: int64 positions, int64 scratch of shape [tasks][3][count], x */
KERNEL(argsort, order_args) {
    const i64 count = args->count;
    range mine = share(args->rows, 1, task, tasks);
    for (i64 row = mine.start; row < mine.stop; row++) {
        i64 *order = (i64 *)arrays[0] + row * count;
        const item *x = (item *)arrays[2] + row * count;
        if (count <= LONGEST_RANKED) sort_by_rank(order, x, count);
        else sort_by_digits(order, x, count, (i64 *)arrays[1] + task * 3 * count);
    }
    return 0;
}
