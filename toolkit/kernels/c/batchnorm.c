/* Batch normalisation of a dense [rows][channels] array, in three steps each way: every task sums
 * over its rows, one task turns the sums into coefficients, and every task applies them. */
#include "common.h"

/* Rows summed in `real` before the sum moves to double. Such a block also stays in L1. */
enum { BLOCK = 32 };

typedef struct {
    i64 rows, channels;
    i64 parts, padded; /* sums are doubles, [parts][2][padded]; padded is a multiple of LANES */
    double eps;
} norm_args;

#define FOR_BLOCKS(block, c)                                                                   \
    for (range mine = share(args->rows, 1, task, tasks), block = {mine.start, 0};              \
         block.stop = min(mine.stop, block.start + BLOCK), block.start < mine.stop;            \
         block.start += BLOCK)                                                                 \
        for (i64 c = 0; c < channels; c += LANES)
#define FOR_ROWS(i, block, c) \
    for (i64 i = block.start * channels + c; i < block.stop * channels; i += channels)
#define AT(array, i, c) load_some((const real *)(array) + (i), channels - (c))

static double *own_sums(void *sums, const norm_args *args, i64 task) {
    i64 size = 2 * args->padded;
    return memset((double *)sums + task * size, 0, size * sizeof(double));
}

static double total(const double *sums, const norm_args *args, int which, i64 c) {
    double result = 0;
    for (i64 part = 0; part < args->parts; part++)
        result += sums[(2 * part + which) * args->padded + c];
    return result;
}

/* arrays: sums, x. Sums d and d^2 for d = x - x[0]. Within a block, deviations are taken from its
 * own first row, so a large mean cancels nothing. */
KERNEL(moment_sums, norm_args) {
    const i64 channels = args->channels;
    double *first = own_sums(arrays[0], args, task), *second = first + args->padded;
    const real *x = arrays[1];
    FOR_BLOCKS(block, c) {
        vec origin = AT(x, c, c), local = AT(x, block.start * channels + c, c), s = {0}, q = {0};
        FOR_ROWS(i, block, c) {
            vec d = AT(x, i, c) - local;
            s += d, q += d * d;
        }
        double n = block.stop - block.start;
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
    real *mean = arrays[0], *variance = arrays[1];
    const real *x = arrays[3];
    range mine = share(args->channels, 1, task, tasks);
    for (i64 c = mine.start; c < mine.stop; c++) {
        double d = total(arrays[2], args, 0, c) / args->rows;
        double spread = total(arrays[2], args, 1, c) / args->rows - d * d;
        mean[c] = x[c] + d;
        variance[c] = spread < 0 ? 0 : spread;
    }
    return 0;
}

/* arrays: scale, variance, weight */
KERNEL(scales, norm_args) {
    real *scale = arrays[0];
    const real *variance = arrays[1], *weight = arrays[2];
    range mine = share(args->channels, 1, task, tasks);
    for (i64 c = mine.start; c < mine.stop; c++)
        scale[c] = weight[c] / __builtin_sqrt(variance[c] + args->eps);
    return 0;
}

/* arrays: y, x, mean, scale, bias */
KERNEL(normalize, norm_args) {
    const i64 channels = args->channels;
    real *y = arrays[0];
    const real *x = arrays[1];
    FOR_BLOCKS(block, c) {
        vec mean = AT(arrays[2], c, c), scale = AT(arrays[3], c, c), bias = AT(arrays[4], c, c);
        FOR_ROWS(i, block, c) store_some(y + i, (AT(x, i, c) - mean) * scale + bias, channels - c);
    }
    return 0;
}

/* arrays: sums, x, dy, mean. Sums dy and dy (x - mean). */
KERNEL(gradient_sums, norm_args) {
    const i64 channels = args->channels;
    double *first = own_sums(arrays[0], args, task), *second = first + args->padded;
    const real *x = arrays[1], *dy = arrays[2];
    FOR_BLOCKS(block, c) {
        vec mean = AT(arrays[3], c, c), s = {0}, q = {0};
        FOR_ROWS(i, block, c) {
            vec g = AT(dy, i, c);
            s += g, q += g * (AT(x, i, c) - mean);
        }
        FOR_LANES(lane) first[c + lane] += s[lane], second[c + lane] += q[lane];
    }
    return 0;
}

/* arrays: dweight, dbias, coefficients, sums, variance, weight.
 * The coefficients are [3][channels]: dx = scale (dy - offset - slope (x - mean)). */
KERNEL(parameter_gradients, norm_args) {
    real *dweight = arrays[0], *dbias = arrays[1], *scale = arrays[2];
    real *offset = scale + args->channels, *slope = offset + args->channels;
    const real *variance = arrays[4], *weight = arrays[5];
    range mine = share(args->channels, 1, task, tasks);
    for (i64 c = mine.start; c < mine.stop; c++) {
        double inverse = 1 / __builtin_sqrt(variance[c] + args->eps);
        double s = total(arrays[3], args, 0, c), q = total(arrays[3], args, 1, c);
        dweight[c] = q * inverse, dbias[c] = s;
        scale[c] = weight[c] * inverse;
        offset[c] = s / args->rows;
        slope[c] = q * inverse * inverse / args->rows;
    }
    return 0;
}

/* arrays: dx, x, dy, mean, coefficients */
KERNEL(input_gradient, norm_args) {
    const i64 channels = args->channels;
    real *dx = arrays[0];
    const real *x = arrays[1], *dy = arrays[2];
    FOR_BLOCKS(block, c) {
        vec mean = AT(arrays[3], c, c), scale = AT(arrays[4], c, c);
        vec offset = AT(arrays[4], channels + c, c), slope = AT(arrays[4], 2 * channels + c, c);
        FOR_ROWS(i, block, c) {
            vec centred = AT(dy, i, c) - offset - slope * (AT(x, i, c) - mean);
            store_some(dx + i, scale * centred, channels - c);
        }
    }
    return 0;
}
