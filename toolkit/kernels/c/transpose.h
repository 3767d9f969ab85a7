/* Transposing a square of vectors in registers. */
#pragma once
#include "common.h"

#define ZIP2(i) (i), (i) + LANES
#define ZIP4(i) ZIP2(i), ZIP2((i) + 1)
#define ZIP8(i) ZIP4(i), ZIP4((i) + 2)
#define ZIP16(i) ZIP8(i), ZIP8((i) + 4)
#if LANES == 16
#define ZIP ZIP16
#elif LANES == 8
#define ZIP ZIP8
#elif LANES == 4
#define ZIP ZIP4
#else
#define ZIP ZIP2
#endif
#ifdef __clang__
#define INTERLEAVE(x, y, first) __builtin_shufflevector(x, y, ZIP(first))
#else
#define INTERLEAVE(x, y, first) __builtin_shuffle(x, y, (ivec){ZIP(first)})
#endif

/* log2(LANES) perfect shuffles transpose a square. */
INLINE void transpose(vec square[LANES]) {
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        vec next[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = INTERLEAVE(square[i], square[i + LANES / 2], 0);
            next[2 * i + 1] = INTERLEAVE(square[i], square[i + LANES / 2], LANES / 2);
        }
        UNROLLED FOR_LANES(i) square[i] = next[i];
    }
}
