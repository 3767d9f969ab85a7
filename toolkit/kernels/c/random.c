/* An array of the numbers of random.h. */
#include "random.h"

typedef struct {
    i64 size, site;
} uniform_args;

/* arrays: out, stream */
KERNEL(uniform, uniform_args) {
    real *out = arrays[0];
    const uint64_t key = key_for(arrays[1], args->site);
    range mine = share(args->size, LANES, task, tasks);
    for (i64 i = mine.start; i < mine.stop; i++) out[i] = uniform_at(key, i);
    return 0;
}
