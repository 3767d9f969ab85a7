/* Lists each position of a dense vector as many times as its entry says: nonzero, and repeat. */
#include "common.h"

typedef struct {
    i64 length, total; /* of the vector, and the sum of its entries */
} positions_args;

/* arrays: int64 positions, counts */
KERNEL(positions, positions_args) {
    const item *counts = arrays[1];
    i64 *out = arrays[0];
    for (i64 i = 0, at = 0; i < args->length && at < args->total; i++) {
        i64 count = max(0, min(counts[i], args->total - at));
        out[at] = i; /* a later one overwrites it if the count is 0, so a mask takes no branch */
        for (i64 k = 1; k < count; k++) out[at + k] = i;
        at += count;
    }
    return 0;
}
