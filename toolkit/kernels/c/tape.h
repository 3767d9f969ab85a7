/* Replays the arithmetic that a planner did on lengths; sizes.py records it. */
#pragma once
#include "common.h"

enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, LEAST, MOST, BELOW, EQUAL, EXPECT, CALL };

/* An operand is an index into the words, or the complement of one into the constants. */
typedef struct {
    i64 operation, result, a, b;
} instruction;

typedef int (*helper)(i64 *words);

/* Returns whether every guard held and every result was defined. */
static int replay(const instruction *tape, i64 count, const i64 *constants, i64 *words) {
    for (const instruction *now = tape; now < tape + count; now++) {
        const i64 a = now->a < 0 ? constants[~now->a] : words[now->a];
        const i64 b = now->b < 0 ? constants[~now->b] : words[now->b];
        i64 *result = words + now->result;
        int fails = 0;
        switch (now->operation) {
        case ADD: fails = __builtin_add_overflow(a, b, result); break;
        case SUBTRACT: fails = __builtin_sub_overflow(a, b, result); break;
        case MULTIPLY: fails = __builtin_mul_overflow(a, b, result); break;
        case DIVIDE: /* rounds down, as in Python */
            fails = !b || (a == INT64_MIN && b == -1);
            if (!fails) *result = a / b - (a % b && (a < 0) != (b < 0));
            break;
        case LEAST: *result = min(a, b); break;
        case MOST: *result = max(a, b); break;
        case BELOW: *result = a < b; break;
        case EQUAL: *result = a == b; break;
        case EXPECT: fails = a != b; break;
        case CALL: fails = ((helper)a)(words + now->b); break;
        }
        if (fails) return 0;
    }
    return 1;
}
