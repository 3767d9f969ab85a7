/* Functions that only generated loops use, with NumPy's and SciPy's values at the edges. Those on
 * floats work in double. */
#pragma once
#include "functions.h"

#define PI 3.14159265358979323846
#define SQRT_PI 1.77245385090551602730
#define INF __builtin_inf()

/* ---- Division rounds down, and a remainder has the sign of its divisor ---- */

INLINE uint64_t quotient_uint(uint64_t a, uint64_t b) { return b ? a / b : 0; }
INLINE uint64_t remainder_uint(uint64_t a, uint64_t b) { return b ? a % b : 0; }

/* The processor would trap on 0, and on the least integer over -1. */
INLINE i64 quotient_int(i64 a, i64 b) {
    return b == 0 || b == -1 ? a * b : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
INLINE i64 remainder_int(i64 a, i64 b) { return b ? a - b * quotient_int(a, b) : 0; }

static inline double remainder_float(double a, double b) {
    double rest = __builtin_fmod(a, b);
    return rest == 0 ? __builtin_copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline double quotient_float(double a, double b) {
    if (b == 0) return a / b;
    double rest = __builtin_fmod(a, b), is_over = rest != 0 && (rest < 0) != (b < 0);
    double whole = __builtin_rint((a - rest) / b) - is_over;
    return whole == 0 ? __builtin_copysign(0, a / b) : whole;
}

INLINE uint64_t power_uint(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
    return result;
}

/* A negative power is rounded towards zero, as in PyTorch. */
INLINE i64 power_int(i64 base, i64 exponent) {
    return exponent < 0 && base != 1 && base != -1 ? 0 : power_uint(base, exponent);
}

/* ---- The error function ---- */

static inline double erfcx(double x) {
    if (x < -27) return INF;
    if (x < 25) /* the last factor undoes the rounding of the square */
        return __builtin_exp(x * x) * __builtin_erfc(x) * (1 + __builtin_fma(x, x, -(x * x)));
    double series = 1;
    for (int k = 8; k > 0; k--) series = 1 - series * (k - 0.5) / (x * x);
    return series / SQRT_PI / x;
}

/* The x >= 0 with erf(x) = inside and erfc(x) = outside, by Newton's method on whichever is small.
 * The logarithm of erfc is nearly a parabola. */
static inline double invert_erf(double inside, double outside) {
    if (outside == 0) return INF;
    double target = __builtin_log(outside), x = inside < 0.5 ? inside : __builtin_sqrt(-target);
    for (int step = 0; step < 6; step++)
        if (inside < 0.5) x += (inside - __builtin_erf(x)) * __builtin_exp(x * x) * SQRT_PI / 2;
        else x += (__builtin_log(erfcx(x)) - x * x - target) * erfcx(x) * SQRT_PI / 2;
    return x;
}

static inline double erfinv(double y) {
    return __builtin_copysign(invert_erf(__builtin_fabs(y), 1 - __builtin_fabs(y)), y);
}

static inline double erfcinv(double y) {
    return y > 1 ? -invert_erf(y - 1, 2 - y) : invert_erf(1 - y, y);
}

/* ---- The gamma function's logarithm, and two derivatives of that ---- */

double lgamma_r(double, int *); /* unlike lgamma, it writes no global */

static inline double gammaln(double x) { return lgamma_r(x, &(int){0}); }

/* The sum over k of B(2k) / x^2k for Bernoulli's numbers B, with each term over 2k if asked. */
static inline double bernoulli_series(double x, int is_divided) {
    static const double numbers[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                     5. / 66, -691. / 2730, 7. / 6};
    double sum = 0;
    for (int k = 7; k > 0; k--) sum = (sum + numbers[k - 1] / (is_divided ? 2 * k : 1)) / (x * x);
    return sum;
}

/* Both reflect a negative x, and step up to where the asymptotic series is exact. */
static inline double digamma(double x) {
    double sum = 0, fraction = x - __builtin_rint(x);
    if (x < 0) {
        sum = fraction == 0 ? __builtin_nan("") : -PI / __builtin_tan(PI * fraction);
        x = 1 - x;
    }
    for (; x < 12; x++) sum -= 1 / x;
    return sum + (__builtin_log(x) - 0.5 / x - bernoulli_series(x, 1));
}

static inline double trigamma(double x) {
    double sum = 0, reflected = x < 0 ? PI / __builtin_sin(PI * (x - __builtin_rint(x))) : 0;
    for (x = x < 0 ? 1 - x : x; x < 12; x++) sum += 1 / (x * x);
    sum += (1 + 0.5 / x + bernoulli_series(x, 0)) / x;
    return reflected == 0 ? sum : reflected * reflected - sum;
}
