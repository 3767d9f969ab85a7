/* Elementary functions that the compiler can vectorise: no branches, tables or library calls in
 * float32, where they are good to a few units in the last place. NaN in gives NaN out. The float64
 * ones come from the C library. */
#pragma once
#include "common.h"

#define LN2_HIGH 0.693145751953125f /* few bits, so that its product with an exponent is exact */
#define LN2_LOW 1.42860682030941723e-6f
#define LOG2_E 1.44269504088896341f
#define ROUNDER 12582912.0f /* 1.5 * 2^23: adding it leaves a rounded integer in the low bits */

enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127, SQRT_HALF_BITS = 0x3f3504f3 };

INLINE int32_t bits_of(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE float from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Spelt out, since the compiler may not fuse in the generated loops that these functions go into. */
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define multiply_add __builtin_fmaf
#else
INLINE float multiply_add(float a, float b, float c) { return a * b + c; }
#endif

INLINE float polynomial(float x, const float *coefficients, int count) {
    float result = coefficients[count - 1];
    UNROLLED for (int i = count - 2; i >= 0; i--) result = multiply_add(result, x, coefficients[i]);
    return result;
}

INLINE float two_to(int32_t n) { return from_bits((uint32_t)(n + EXPONENT_BIAS) << MANTISSA_BITS); }

/* With `?:` and a constant, GCC would compute what follows once for each case. */
INLINE float pick(int condition, float yes, float no) {
    return from_bits((-condition & bits_of(yes)) | (~-condition & bits_of(no)));
}

INLINE float clamp(float x, float low, float high) {
    return pick(x < low, low, pick(x > high, high, x));
}

/* Writes x = n ln 2 + r with |r| <= ln 2 / 2, and returns exp(r) - 1. */
INLINE float reduced_expm1(float x, int32_t *n) {
    /* (exp(r) - 1 - r) / r^2, fitted so that exp(r) has a relative error of at most 3.1e-9. */
    static const float series[] = {
        0.499999934f, 0.166665206f, 0.0416683881f, 0.0083687169f, 0.00138145984f};
    float shifted = multiply_add(x, LOG2_E, ROUNDER), rounded = shifted - ROUNDER;
    float r = multiply_add(rounded, -LN2_LOW, multiply_add(rounded, -LN2_HIGH, x));
    *n = bits_of(shifted) - bits_of(ROUNDER);
    return multiply_add(r * r, polynomial(r, series, 5), r);
}

INLINE float exp_float32(float x) {
    int32_t n;
    float fraction = 1 + reduced_expm1(clamp(x, -104, 89), &n);
    return fraction * two_to(n >> 1) * two_to(n - (n >> 1)); /* 2^n alone may be out of range */
}

/* The same in fewer steps, for x up to 88. What would be subnormal may be zero. */
INLINE float quick_exp_float32(float x) {
    int32_t n;
    const float fraction = reduced_expm1(x, &n), power = two_to(n);
    return pick(x < -87.5f, 0, multiply_add(fraction, power, power));
}

INLINE float sigmoid_float32(float x) { return pick(x < -88, 0, 1 / (1 + quick_exp_float32(-x))); }

INLINE float expm1_float32(float x) {
    int32_t n;
    float fraction = reduced_expm1(clamp(x, -20, 89), &n), half = two_to(n - 1);
    return n == 0 ? __builtin_copysignf(fraction, x) : 2 * multiply_add(half, fraction, half - 0.5f);
}

INLINE float tanh_float32(float x) {
    float t = expm1_float32(2 * clamp(__builtin_fabsf(x), 0, 10));
    return __builtin_copysignf(t / (t + 2), x);
}

/* With x = 2^n m and m near 1, log m = 2 atanh((m - 1) / (m + 1)). */
INLINE float log_float32(float x) {
    int tiny = x < 0x1p-126f;
    int32_t bits = bits_of(tiny ? x * 0x1p23f : x), n = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS;
    float m = from_bits(bits - ((uint32_t)n << MANTISSA_BITS)), power = n - (tiny ? 23 : 0);
    float s = (m - 1) / (m + 1), z = s * s;
    static const float odd_terms[] = {2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9};
    float series = multiply_add(s * z, polynomial(z, odd_terms, 4), 2 * s);
    float result = multiply_add(power, LN2_HIGH, multiply_add(power, LN2_LOW, series));
    result = x < __builtin_inff() ? result : x;
    result = x == 0 ? -__builtin_inff() : result;
    return x < 0 ? __builtin_nanf("") : result;
}

/* The factor x / (u - 1) undoes the rounding of u. */
INLINE float log1p_float32(float x) {
    float u = 1 + x, corrected = log_float32(u) * (x / (u - 1));
    return ((u == 1) | (u == __builtin_inff())) ? x : corrected;
}

INLINE float erfc_float32(float x) {
    /* The Chebyshev interpolant of exp(a^2) erfc(a) (a + 2) in (a - 2) / (a + 2), for a < 10.5. */
    static const float scaled[] = {
        1.0215827f, -0.687160965f, 0.279472539f, -0.0364350826f, -0.0215122431f,
        0.00642893504f, 0.00307095855f, -0.000706247843f, -0.000555535732f, -6.82099549e-05f};
    static const float exp_series[] = {1, 1, 1.f / 2, 1.f / 6, 1.f / 24};
    float a = __builtin_fabsf(x), inverse = 1 / (a + 2);
    float high = from_bits(bits_of(a) & 0xfffff000); /* whose square is exact */
    float gaussian = quick_exp_float32(-high * high) * polynomial((high - a) * (high + a), exp_series, 5);
    float tail = gaussian * (polynomial((a - 2) * inverse, scaled, 10) * inverse);
    tail = pick(a > 10.5f, 0, tail);
    return x < 0 ? 2 - tail : tail;
}

INLINE float erf_float32(float x) {
    /* The Chebyshev interpolant of erf(x) / x in x^2, for |x| < 1. */
    static const float near_zero[] = {
        1.12837917f, -0.376126267f, 0.112835947f, -0.026854212f, 0.00518908742f,
        -0.00080168643f, 7.87587509e-05f};
    float a = __builtin_fabsf(x), far = __builtin_copysignf(1 - erfc_float32(a), x);
    return a < 1 ? x * polynomial(x * x, near_zero, 7) : far;
}

#define erf_float64 __builtin_erf
#define erfc_float64 __builtin_erfc
#define exp_float64 __builtin_exp
#define expm1_float64 __builtin_expm1
#define tanh_float64 __builtin_tanh
#define log_float64 __builtin_log
#define log1p_float64 __builtin_log1p
INLINE double sigmoid_float64(double x) { return 1 / (1 + __builtin_exp(-x)); }

#if REAL_BYTES == 4
#define quick_exp_real quick_exp_float32
#define log_real log_float32
#define sigmoid_real sigmoid_float32
#define tanh_real tanh_float32
#else
#define quick_exp_real exp_float64
#define log_real log_float64
#define sigmoid_real sigmoid_float64
#define tanh_real tanh_float64
#endif

/* For x <= 0, as in a softmax. */
INLINE vec exp_vec(vec x) {
    real lanes[LANES];
    store(lanes, x);
    VECTORISED FOR_LANES(lane) lanes[lane] = quick_exp_real(lanes[lane]);
    return load(lanes);
}
