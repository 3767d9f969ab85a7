/* Lets a kernel run the elementwise loop that follows it, on each piece of its result while that
 * is in the cache. Its struct of arguments ends in `has_epilogue`; see epilogues.py. */
#pragma once
#include "common.h"

enum { HOT_ELEMENTS = 4096 }; /* enough to pay for a call, and few enough to stay in L1 */

/* Follows the kernel's own arguments. */
typedef struct {
    void (*map_part)(void **arrays, const void *args, range part, int is_first); /* in strided.c */
    i64 first_array;
    i64 args[];
} epilogue;

/* One task's progress. The result is the kernel's first array. */
typedef struct {
    const epilogue *loop; /* may be NULL */
    void **arrays;
    range waiting;
    int is_first;
} finisher;

#define FINISHER(arrays, args) \
    (finisher) { (args)->has_epilogue ? (const epilogue *)((args) + 1) : NULL, arrays, {0, 0}, 1 }

static inline void finish_waiting(finisher *f) {
    if (f->waiting.start == f->waiting.stop) return;
    f->loop->map_part(f->arrays + f->loop->first_array, f->loop->args, f->waiting, f->is_first);
    f->waiting.start = f->waiting.stop, f->is_first = 0;
}

/* Announces that these elements of the result have their last values. */
INLINE void finish(finisher *f, const real *first, i64 count) {
    if (!f->loop) return;
    const i64 start = first - (real *)f->arrays[0];
    if (start != f->waiting.stop) finish_waiting(f), f->waiting.start = start;
    f->waiting.stop = start + count;
    if (f->waiting.stop - f->waiting.start >= HOT_ELEMENTS) finish_waiting(f);
}
