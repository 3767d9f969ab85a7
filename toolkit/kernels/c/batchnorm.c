/* Normalises a dense [samples][rows][channels] array by the moments of each sample's groups of
 * `width` channels. Batch normalisation has one sample and a width of 1.
 *
 * It takes three steps each way: every task sums over its rows, the sums are turned into
 * coefficients, and every task applies them. Moments and coefficients are [samples][channels]. */
#include "common.h"

/* Rows summed in `real` before the sum moves to double. Such a block also stays in L1. */
enum { BLOCK = 32 };

typedef struct {
    i64 samples, rows, channels, width;
    i64 parts, padded; /* sums are doubles, [parts][samples][2][padded], padded to whole vectors */
    double eps;
} norm_args;

/* Rows of one sample, counted from the first sample's first. */
typedef struct {
    i64 start, stop, sample;
} block;

INLINE block block_at(i64 start, i64 stop, const norm_args *args) {
    const i64 sample = args->samples > 1 ? start / args->rows : 0;
    return (block){start, min(min(stop, start + BLOCK), (sample + 1) * args->rows), sample};
}

/* `c` is a vector's first channel, and `own` its place among the moments. */
#define FOR_BLOCKS(b, c, own)                                                                  \
    const i64 channels = args->channels;                                                       \
    const range mine = share(args->samples * args->rows, 1, task, tasks);                      \
    for (block b = block_at(mine.start, mine.stop, args); b.start < mine.stop;                 \
         b = block_at(b.stop, mine.stop, args))                                                \
        for (i64 c = 0, own = b.sample * channels; c < channels; c += LANES, own += LANES)
#define FOR_ROWS(i, b, c) for (i64 i = b.start * channels + c; i < b.stop * channels; i += channels)
#define AT(array, i, c) load_some((const real *)(array) + (i), channels - (c))

/* The groups of a sample, each by its first channel, that fall to this task. */
#define FOR_GROUPS(first)                                                                      \
    for (range mine = share(args->channels, args->width, task, tasks); mine.start < mine.stop; \
         mine.start += args->width)                                                            \
        for (i64 sample = 0, first = mine.start; sample < args->samples; sample++)
#define FOR_MEMBERS(c, first) for (i64 c = first; c < first + args->width; c++)

static double *own_sums(void *sums, const norm_args *args, i64 task) {
    i64 size = 2 * args->samples * args->padded;
    return memset((double *)sums + task * size, 0, size * sizeof(double));
}

INLINE double total(const double *sums, const norm_args *args, i64 sample, int which, i64 c) {
    double result = 0;
    for (i64 part = 0; part < args->parts; part++)
        result += sums[(2 * (part * args->samples + sample) + which) * args->padded + c];
    return result;
}

/* arrays: sums, x. Sums d and d^2, for the distance d from the sample's first row. Within a block,
 * deviations are taken from its own first row, so a large mean cancels nothing. */
KERNEL(moment_sums, norm_args) {
    double *sums = own_sums(arrays[0], args, task);
    const real *x = arrays[1];
    FOR_BLOCKS(b, c, own) {
        double *first = sums + 2 * b.sample * args->padded, *second = first + args->padded;
        vec origin = AT(x, b.sample * args->rows * channels + c, c);
        vec local = AT(x, b.start * channels + c, c), s = {0}, q = {0};
        FOR_ROWS(i, b, c) {
            vec d = AT(x, i, c) - local;
            s += d, q += d * d;
        }
        double n = b.stop - b.start;
        FOR_LANES(lane) {
            double shift = (double)local[lane] - origin[lane];
            first[c + lane] += s[lane] + n * shift;
            second[c + lane] += q[lane] + shift * (2.0 * s[lane] + n * shift);
        }
    }
    return 0;
}

/* arrays: mean, variance, sums, x */
KERNEL(moments, norm_args) {
    const double count = args->rows * args->width;
    FOR_GROUPS(first) {
        const real *origins = (real *)arrays[3] + sample * args->rows * args->channels;
        double d = 0, squares = 0; /* now from the group's first element */
        FOR_MEMBERS(c, first) {
            const double shift = (double)origins[c] - origins[first];
            const double s = total(arrays[2], args, sample, 0, c);
            d += s + args->rows * shift;
            squares += total(arrays[2], args, sample, 1, c) + shift * (2 * s + args->rows * shift);
        }
        const double mean = d / count, spread = squares / count - mean * mean;
        FOR_MEMBERS(c, first) {
            ((real *)arrays[0])[sample * args->channels + c] = origins[first] + mean;
            ((real *)arrays[1])[sample * args->channels + c] = spread < 0 ? 0 : spread;
        }
    }
    return 0;
}

/* arrays: scale, variance, weight */
KERNEL(scales, norm_args) {
    const real *variance = arrays[1], *weight = arrays[2];
    FOR_GROUPS(first) {
        const i64 own = sample * args->channels;
        const double deviation = __builtin_sqrt(variance[own + first] + args->eps);
        FOR_MEMBERS(c, first) ((real *)arrays[0])[own + c] = weight[c] / deviation;
    }
    return 0;
}

/* arrays: y, x, mean, scale, bias */
KERNEL(normalize, norm_args) {
    real *y = arrays[0];
    const real *x = arrays[1];
    FOR_BLOCKS(b, c, own) {
        vec mean = AT(arrays[2], own, c), scale = AT(arrays[3], own, c), bias = AT(arrays[4], c, c);
        FOR_ROWS(i, b, c) store_some(y + i, (AT(x, i, c) - mean) * scale + bias, channels - c);
    }
    return 0;
}

/* arrays: sums, x, dy, mean. Sums dy and dy (x - mean). */
KERNEL(gradient_sums, norm_args) {
    double *sums = own_sums(arrays[0], args, task);
    const real *x = arrays[1], *dy = arrays[2];
    FOR_BLOCKS(b, c, own) {
        double *first = sums + 2 * b.sample * args->padded, *second = first + args->padded;
        vec mean = AT(arrays[3], own, c), s = {0}, q = {0};
        FOR_ROWS(i, b, c) {
            vec g = AT(dy, i, c);
            s += g, q += g * (AT(x, i, c) - mean);
        }
        FOR_LANES(lane) first[c + lane] += s[lane], second[c + lane] += q[lane];
    }
    return 0;
}

/* arrays: dweight, dbias, coefficients, sums, variance, weight.
 * The coefficients are [3][samples][channels]: dx = scale dy - offset - slope (x - mean). */
KERNEL(parameter_gradients, norm_args) {
    const i64 size = args->samples * args->channels;
    const double count = args->rows * args->width;
    const real *variance = arrays[4], *weight = arrays[5];
    real *dweight = arrays[0], *dbias = arrays[1];
    FOR_GROUPS(first) {
        const i64 own = sample * args->channels;
        real *scale = (real *)arrays[2] + own, *offset = scale + size, *slope = offset + size;
        const double inverse = 1 / __builtin_sqrt(variance[own + first] + args->eps);
        double plain = 0, tilted = 0;
        FOR_MEMBERS(c, first) {
            const double s = total(arrays[3], args, sample, 0, c);
            const double q = total(arrays[3], args, sample, 1, c) * inverse;
            dweight[c] = (sample ? dweight[c] : 0) + q, dbias[c] = (sample ? dbias[c] : 0) + s;
            plain += weight[c] * s, tilted += weight[c] * q;
        }
        FOR_MEMBERS(c, first) {
            scale[c] = weight[c] * inverse, offset[c] = plain * inverse / count;
            slope[c] = tilted * inverse * inverse / count;
        }
    }
    return 0;
}

/* arrays: dx, x, dy, mean, coefficients */
KERNEL(input_gradient, norm_args) {
    const i64 size = args->samples * args->channels;
    real *dx = arrays[0];
    const real *x = arrays[1], *dy = arrays[2];
    FOR_BLOCKS(b, c, own) {
        vec mean = AT(arrays[3], own, c), scale = AT(arrays[4], own, c);
        vec offset = AT(arrays[4], size + own, c), slope = AT(arrays[4], 2 * size + own, c);
        FOR_ROWS(i, b, c) {
            vec sum = scale * AT(dy, i, c) - offset - slope * (AT(x, i, c) - mean);
            store_some(dx + i, sum, channels - c);
        }
    }
    return 0;
}
