/* Running totals along the middle axis of a dense [outer][count][inner] array of `item`. */
#include "combine.h"

typedef struct {
    i64 outer, count, inner;
} accumulate_args;

/* arrays: out, x */
KERNEL(accumulate, accumulate_args) {
    const i64 count = args->count, inner = args->inner;
    portion mine = portion_of(args->outer, inner, task, tasks);
    total totals[STRIP];
    for (i64 i = mine.outer.start; i < mine.outer.stop; i++)
        for (i64 start = mine.inner.start; start < mine.inner.stop; start += STRIP) {
            item *restrict out = (item *)arrays[0] + i * count * inner + start;
            const item *x = (item *)arrays[1] + i * count * inner + start;
            if (inner == 1) {
                total running = out[0] = x[0];
                for (i64 j = 1; j < count; j++) out[j] = running = combine(running, x[j]);
                continue;
            }
            const i64 columns = min(STRIP, mine.inner.stop - start);
            for (i64 c = 0; c < columns; c++) totals[c] = out[c] = x[c];
            for (i64 j = 1; j < count; j++)
                for (i64 c = 0; c < columns; c++)
                    out[j * inner + c] = totals[c] = combine(totals[c], x[j * inner + c]);
        }
    return 0;
}
