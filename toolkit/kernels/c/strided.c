/* Kernels for any dtype and layout: copying, driving elementwise loops, testing, counting. */
#include "common.h"

enum {
    MAX_OPERANDS = 64,
    BUFFER = 4096,     /* bytes gathered at a time: a few operands' worth stays in L1 */
    MAX_GATHERED = 12, /* operands that may need it */
    GRAIN = 64,        /* tasks split at multiples of this, so they share no cache line */
};

#define COPY_RUN(type)                                                                   \
    if (to_stride == 1 && from_stride == 0)                                              \
        for (i64 i = 0; i < count; i++) ((type *)to)[i] = *(const type *)from;           \
    else                                                                                 \
        for (i64 i = 0; i < count; i++)                                                  \
            ((type *)to)[i * to_stride] = ((const type *)from)[i * from_stride];

INLINE void copy_run(char *restrict to, i64 to_stride, const char *restrict from, i64 from_stride,
                     i64 count, i64 itemsize) {
    if (to_stride == 1 && from_stride == 1) memcpy(to, from, count * itemsize);
    else if (itemsize == 4) { COPY_RUN(uint32_t) }
    else if (itemsize == 8) { COPY_RUN(uint64_t) }
    else if (itemsize == 1) { COPY_RUN(uint8_t) }
    else
        for (i64 i = 0; i < count; i++)
            memcpy(to + i * to_stride * itemsize, from + i * from_stride * itemsize, itemsize);
}

INLINE i64 last_stride(const layout *axes) { return axes->stride[axes->rank - 1]; }

typedef struct {
    i64 size, itemsize;
    layout to, from; /* of one shape */
} copy_args;

/* arrays: to, from. They are apart, unless the plan has given the copy the place of its source. */
KERNEL(copy, copy_args) {
    if (arrays[0] == arrays[1]) return 0;
    range mine = share(args->size, GRAIN, task, tasks);
    cursor to, from;
    seek(&to, &args->to, mine.start);
    seek(&from, &args->from, mine.start);
    for (i64 left = mine.stop - mine.start, count; left > 0; left -= count) {
        count = min(left, run_length(&to, &args->to));
        copy_run((char *)arrays[0] + to.offset * args->itemsize, last_stride(&args->to),
                 (char *)arrays[1] + from.offset * args->itemsize, last_stride(&args->from), count,
                 args->itemsize);
        advance(&to, &args->to, count);
        advance(&from, &args->from, count);
    }
    return 0;
}

typedef struct {
    i64 operand, itemsize;
    layout axes;
} gathered;

typedef void (*dense_loop)(i64 count, void **operands); /* generated; operands may be scalars */

typedef struct {
    dense_loop loop;
    i64 size, operands, gathers;
    i64 step[]; /* bytes from element to element for each operand, then `gathers` of `gathered` */
} map_args;

/* An operand's elements for one turn of the loop. */
typedef struct {
    _Alignas(64) char elements[BUFFER];
    i64 offset, column; /* of the first, if all are from one row that is repeated; else column is -1 */
    i64 count;
} buffer;

/* The length of its rows if it repeats them, as a bias does; else 0. */
INLINE i64 period_of(const layout *axes) {
    return axes->rank > 1 && !axes->stride[axes->rank - 2] ? axes->shape[axes->rank - 1] : 0;
}

/* Returns where `left` elements from `start` on lie side by side, copying them if it must. */
static char *gather(buffer *into, char *from, const gathered *source, i64 start, i64 left) {
    const layout *axes = &source->axes;
    const i64 last = axes->rank - 1, period = period_of(axes);
    cursor at;
    seek(&at, axes, start);
    if (last_stride(axes) == 1 && left <= run_length(&at, axes))
        return from + at.offset * source->itemsize;
    const int repeats =
        period && at.index[last] + left <= (axes->shape[last - 1] - at.index[last - 1]) * period;
    if (repeats && into->column == at.index[last] && into->offset == at.offset && into->count >= left)
        return into->elements;
    into->column = repeats ? at.index[last] : -1, into->offset = at.offset, into->count = left;
    char *to = into->elements;
    for (i64 count; left > 0; left -= count, to += count * source->itemsize) {
        count = min(left, run_length(&at, axes));
        copy_run(to, 1, from + at.offset * source->itemsize, last_stride(axes), count,
                 source->itemsize);
        advance(&at, axes, count);
    }
    return into->elements;
}

/* The elements in a turn. With whole periods, what repeats is gathered only once. */
static i64 turn_for(const gathered *sources, i64 count) {
    i64 most = BUFFER, period = 0;
    for (i64 i = 0; i < count; i++) {
        most = min(most, BUFFER / sources[i].itemsize);
        period = max(period, period_of(&sources[i].axes));
    }
    if (!period || period > most) return most;
    while (period % LANES && 2 * period <= most) period *= 2;
    return most / period * period;
}

/* Broadcast and strided inputs reach the loop through small dense buffers. Unless `is_first`, those
 * still hold what this thread's last call left in them. */
void map_part(void **arrays, const map_args *args, range part, int is_first) {
    static _Thread_local buffer buffers[MAX_GATHERED];
    const gathered *sources = (const gathered *)(args->step + args->operands);
    void *operands[MAX_OPERANDS];
    const i64 turn = args->gathers ? turn_for(sources, args->gathers) : args->size;
    for (i64 i = 0; is_first && i < args->gathers; i++) buffers[i].column = -1;
    for (i64 start = part.start; start < part.stop; start += turn) {
        i64 count = min(turn, part.stop - start);
        for (i64 i = 0; i < args->operands; i++)
            operands[i] = (char *)arrays[i] + start * args->step[i];
        for (i64 i = 0; i < args->gathers; i++)
            operands[sources[i].operand] =
                gather(buffers + i, arrays[sources[i].operand], sources + i, start, count);
        args->loop(count, operands);
    }
}

/* Runs an elementwise loop. */
KERNEL(map, map_args) {
    if (tasks == 1 && !args->gathers) args->loop(args->size, arrays);
    else map_part(arrays, args, share(args->size, GRAIN, task, tasks), 1);
    return 0;
}

typedef struct {
    i64 size;
} check_args;

/* arrays: booleans. Fails unless all are true. */
KERNEL(check, check_args) {
    range mine = share(args->size, GRAIN, task, tasks);
    return memchr((char *)arrays[0] + mine.start, 0, mine.stop - mine.start) != NULL;
}

typedef struct {
    i64 size, start, step;
} count_args;

/* arrays: int64 results */
KERNEL(count, count_args) {
    range mine = share(args->size, GRAIN, task, tasks);
    i64 *out = arrays[0];
    for (i64 i = mine.start; i < mine.stop; i++) out[i] = args->start + i * args->step;
    return 0;
}
