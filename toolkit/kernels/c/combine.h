/* What reductions and running totals share. Each is built for one dtype, one type of TOTAL, and one
 * of the macros below as the way to COMBINE two values. */
#pragma once
#include "common.h"

typedef TOTAL total;

enum { STRIP = 512 }; /* columns whose totals are kept at a time */

#define add(a, b) ((a) + (b))
#define multiply(a, b) ((a) * (b))
#define multiply_nonzero(a, b) CHOOSE((a) == 0, b, CHOOSE((b) == 0, a, (a) * (b)))
#define maximum(a, b) CHOOSE(((a) > (b)) | ((a) != (a)), a, b) /* NaN wins */
#define minimum(a, b) CHOOSE(((a) < (b)) | ((a) != (a)), a, b)

#define CHOOSE(condition, yes, no) ((condition) ? (yes) : (no))
INLINE total combine(total a, total b) { return COMBINE(a, b); }
#undef CHOOSE

enum { WIDTH = VECTOR_BYTES / sizeof(total) };
typedef total lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef __typeof__((lanes){0} == (lanes){0}) mask;

#define CHOOSE(condition, yes, no) (lanes)(((condition) & (mask)(yes)) | (~(condition) & (mask)(no)))
INLINE lanes combine_lanes(lanes a, lanes b) { return COMBINE(a, b); }

typedef struct {
    range outer, inner;
} portion;

/* A task's part of an [outer][count][inner] array. */
INLINE portion portion_of(i64 outer, i64 inner, i64 task, i64 tasks) {
    if (outer >= tasks || inner == 1) return (portion){share(outer, 1, task, tasks), {0, inner}};
    return (portion){{0, outer}, share(inner, 16, task, tasks)};
}
