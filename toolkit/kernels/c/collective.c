/* Hands an array to Python, in the middle of a plan, to be summed over the ranks. */
#include "common.h"

typedef void (*adder)(void *array, i64 size, i64 type);

typedef struct {
    adder add_up;
    i64 size, type; /* the latter as NumPy's character */
} sum_args;

/* arrays: the one that is summed in place */
KERNEL(sum_over_ranks, sum_args) {
    (void)task, (void)tasks;
    args->add_up(arrays[0], args->size, args->type);
    return 0;
}
