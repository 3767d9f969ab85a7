/* Gathers and scatters. `locate` turns arrays of indices into offsets, which the other kernels
 * trust. They move rows: runs of elements that lie side by side on both ends. */
#include "common.h"

typedef struct {
    i64 length, stride; /* of the axis that is indexed */
    layout axes;        /* of the indices, broadcast against the others */
} indexed_axis;

typedef struct {
    i64 count, indexed;
    i64 words[]; /* `indexed` of `indexed_axis` */
} locate_args;

/* arrays: offsets, then int64 indices for each axis. An index out of range fails the call. */
KERNEL(locate, locate_args) {
    range mine = share(args->count, 8, task, tasks);
    memset((i64 *)arrays[0] + mine.start, 0, (mine.stop - mine.start) * sizeof(i64));
    i64 failed = 0;
    for (i64 k = 0; k < args->indexed; k++) {
        const indexed_axis axis = ((const indexed_axis *)args->words)[k];
        const i64 step = axis.axes.stride[axis.axes.rank - 1];
        cursor at;
        seek(&at, &axis.axes, mine.start);
        for (i64 done = mine.start, count; done < mine.stop; done += count) {
            const i64 *indices = (i64 *)arrays[1 + k] + at.offset;
            i64 *offsets = (i64 *)arrays[0] + done;
            count = min(mine.stop - done, run_length(&at, &axis.axes));
            for (i64 i = 0; i < count; i++) {
                i64 index = indices[i * step] + (indices[i * step] < 0 ? axis.length : 0);
                failed |= index | (axis.length - 1 - index); /* in the sign bit */
                offsets[i] += index * axis.stride;
            }
            advance(&at, &axis.axes, count);
        }
    }
    return failed < 0;
}

/* The dense end is [outer][count][row]. On the other, a row starts at outer's offset plus its own. */
typedef struct {
    i64 outer, count, row, itemsize;
    i64 span; /* all offsets are less, if the indexed array is written */
    layout outer_axes;
} rows_args;

/* Short rows get loops of their own, in which moving one takes an instruction or two. */
#define FOR_ROWS_OF(bytes, LOOP)       \
    if (bytes == 4) { LOOP(4) }        \
    else if (bytes == 8) { LOOP(8) }   \
    else if (bytes == 16) { LOOP(16) } \
    else if (bytes == 32) { LOOP(32) } \
    else { LOOP(bytes) }

/* arrays: rows, x, offsets */
KERNEL(gather, rows_args) {
    const i64 itemsize = args->itemsize, bytes = args->row * itemsize, *offsets = arrays[2];
    range mine = share(args->outer * args->count, 1, task, tasks);
    char *to = (char *)arrays[0] + mine.start * bytes;
    cursor at;
    seek(&at, &args->outer_axes, mine.start / args->count);
    for (i64 left = mine.stop - mine.start, j = mine.start % args->count; left > 0; j = 0) {
        const char *x = (char *)arrays[1] + at.offset * itemsize;
        const i64 stop = min(args->count, j + left);
        left -= stop - j;
#define GATHER(size) for (; j < stop; j++, to += size) memcpy(to, x + offsets[j] * itemsize, size);
        FOR_ROWS_OF(bytes, GATHER)
        advance(&at, &args->outer_axes, 1);
    }
    return 0;
}

INLINE void put(char *restrict to, const char *restrict from, i64 bytes, int adds) {
    if (!adds) memcpy(to, from, bytes);
    else
        for (i64 i = 0; i < bytes / (i64)sizeof(item); i++)
            ((item *)to)[i] = ((item *)to)[i] + ((const item *)from)[i];
}

/* Tasks divide the places that are written, so each has one owner, and gets its rows in order. */
INLINE int scatter(void **arrays, const rows_args *args, i64 task, i64 tasks, int adds) {
    const i64 itemsize = args->itemsize, bytes = args->row * itemsize, *offsets = arrays[2];
    const i64 count = args->count;
    range outer = {0, args->outer}, own = {0, args->span};
    if (args->outer >= tasks) outer = share(args->outer, 1, task, tasks);
    else own = share(args->span, 1, task, tasks);
    cursor at;
    seek(&at, &args->outer_axes, outer.start);
    for (i64 i = outer.start; i < outer.stop; i++, advance(&at, &args->outer_axes, 1)) {
        char *x = (char *)arrays[0] + at.offset * itemsize;
        const char *rows = (char *)arrays[1] + i * count * bytes;
#define SCATTER(size)                                         \
    for (i64 j = 0; j < count; j++)                           \
        if (own.start <= offsets[j] && offsets[j] < own.stop) \
            put(x + offsets[j] * itemsize, rows + j * size, size, adds);
        FOR_ROWS_OF(bytes, SCATTER)
    }
    return 0;
}

/* arrays: x, rows, offsets */
KERNEL(scatter_set, rows_args) { return scatter(arrays, args, task, tasks, 0); }
KERNEL(scatter_add, rows_args) { return scatter(arrays, args, task, tasks, 1); }
