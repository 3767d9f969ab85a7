/* Max and average pooling of dense [images][depth][height][width][channels] arrays, a vector of
 * channels at a time. Fewer spatial axes come with leading axes of length 1. Tasks divide the
 * rows or, in a gradient, the images, so that overlapping windows never race. */
#include "common.h"

enum { AXES = 3, MOST_ARRAYS = 6 };

typedef struct {
    i64 images, channels;
    i64 in[AXES], out[AXES], size[AXES], stride[AXES], padding[AXES], dilation[AXES];
    i64 count_padding; /* whether an average's divisor includes the padding */
    i64 adaptive;      /* whether the windows divide the input evenly; `size` is then a bound */
} pool_args;

/* One output position's window along one axis. */
typedef struct {
    i64 origin;      /* the input position of tap 0, which may lie in the padding */
    i64 first, stop; /* the taps that fall on the input */
    i64 counted;     /* this axis's factor of an average's divisor */
} span;

INLINE span span_at(const pool_args *p, int axis, i64 position) {
    if (p->adaptive) {
        i64 start = position * p->in[axis] / p->out[axis];
        i64 taps = ceil_div((position + 1) * p->in[axis], p->out[axis]) - start;
        return (span){start, 0, taps, taps};
    }
    i64 origin = position * p->stride[axis] - p->padding[axis], step = p->dilation[axis];
    span s = {origin, 0, p->size[axis], p->size[axis]};
    while (origin + s.first * step < 0) s.first++;
    while (s.stop > s.first && origin + (s.stop - 1) * step >= p->in[axis]) s.stop--;
    s.counted = p->count_padding ? min(s.counted, p->in[axis] + p->padding[axis] - origin)
                                 : s.stop - s.first;
    return s;
}

INLINE i64 image_size(const pool_args *p, const i64 *shape) {
    return shape[0] * shape[1] * shape[2] * p->channels;
}

/* The visitors below see one vector of one window: `left` channels remain from it on, `x` is its
 * offset at the image's first pixel, and `y` its offset in the output. */
typedef struct {
    span d, h, w;
    i64 x, y, left;
} window;

/* Runs its body for each tap on the input; `at` is the tap's offset in the input. */
#define FOR_TAPS(p, v, at)                                                                      \
    for (i64 i = v->d.first; i < v->d.stop; i++)                                                \
        for (i64 j = v->h.first; j < v->h.stop; j++)                                            \
            for (i64 k = v->w.first, at = tap_offset(p, v, i, j, k); k < v->w.stop;             \
                 k++, at += p->dilation[2] * p->channels)
#define TAP_NUMBER(p) ((whole)((i * p->size[1] + j) * p->size[2] + k))

INLINE i64 tap_offset(const pool_args *p, const window *v, i64 i, i64 j, i64 k) {
    i64 d = v->d.origin + i * p->dilation[0], h = v->h.origin + j * p->dilation[1];
    return v->x + ((d * p->in[1] + h) * p->in[2] + v->w.origin + k * p->dilation[2]) * p->channels;
}

typedef void visitor(void *const *arrays, const pool_args *p, const window *v);

/* Sets the image at offset `x` of arrays[0], which is shaped like the input, before its turn. */
typedef void starter(void *const *arrays, const pool_args *p, i64 x);

INLINE void clear(void *const *arrays, const pool_args *p, i64 x) {
    memset((real *)arrays[0] + x, 0, image_size(p, p->in) * sizeof(real));
}

INLINE int visit(starter *start, visitor *body, void **arrays, const int count,
                 const pool_args *args, i64 task, i64 tasks) {
    const pool_args local = *args, *p = &local; /* copies, which no store can alias */
    void *own[MOST_ARRAYS];
    memcpy(own, arrays, count * sizeof *own);
    const i64 rows = p->out[0] * p->out[1]; /* of an image's windows */
    const range mine = share(p->images * rows, start ? rows : 1, task, tasks);
    for (i64 image = mine.start / rows; image * rows < mine.stop; image++) {
        const i64 x = image * image_size(p, p->in), first = max(mine.start, image * rows);
        if (start) start(own, p, x);
        for (i64 row = first; row < min(mine.stop, (image + 1) * rows); row++) {
            const i64 d = p->out[0] > 1 ? (row - image * rows) / p->out[1] : 0;
            window v = {.d = span_at(p, 0, d), .h = span_at(p, 1, row - image * rows - d * p->out[1])};
            for (i64 w = 0, y = row * p->out[2] * p->channels; w < p->out[2]; w++, y += p->channels) {
                v.w = span_at(p, 2, w);
                for (i64 c = 0; c < p->channels; c += LANES) {
                    v.x = x + c, v.y = y + c, v.left = p->channels - c;
                    body(own, p, &v);
                }
            }
        }
    }
    return 0;
}

INLINE void add_to(real *to, vec v, i64 left) { store_some(to, load_some(to, left) + v, left); }

/* A window's channels of a vector that has one number for each channel. */
INLINE vec of_channels(const real *from, const pool_args *p, const window *v) {
    return load_some(from + p->channels - v->left, v->left);
}

/* The first value with the largest product with `direction` wins, and NaN beats every number. */
INLINE void take_best(void *const *arrays, const pool_args *p, const window *v, vec direction) {
    vec top = splat(-__builtin_inf()), best = direction * top;
    whole first_tap = (v->d.first * p->size[1] + v->h.first) * p->size[2] + v->w.first;
    ivec winner = (ivec){0} + first_tap;
    FOR_TAPS(p, v, at) {
        vec value = load_some((real *)arrays[2] + at, v->left), score = value * direction;
        ivec better = ~(score <= top) & (top == top);
        top = choose(better, score, top), best = choose(better, value, best);
        winner = (better & TAP_NUMBER(p)) | (~better & winner);
    }
    store_some((real *)arrays[0] + v->y, best, v->left);
    store_some((real *)arrays[1] + v->y, (vec)winner, v->left);
}

INLINE void take_max(void *const *arrays, const pool_args *p, const window *v) {
    take_best(arrays, p, v, splat(1));
}

INLINE void take_directed(void *const *arrays, const pool_args *p, const window *v) {
    vec weight = of_channels(arrays[3], p, v), zero = {0};
    take_best(arrays, p, v, choose(weight > 0, splat(1), choose(weight < 0, splat(-1), zero)));
}

INLINE void spread_scaled(void *const *arrays, const pool_args *p, const window *v, vec scale) {
    vec dy = scale * load_some((real *)arrays[1] + v->y, v->left);
    ivec winner = (ivec)load_some((real *)arrays[2] + v->y, v->left);
    FOR_TAPS(p, v, at)
        add_to((real *)arrays[0] + at, (vec)((winner == TAP_NUMBER(p)) & (ivec)dy), v->left);
}

INLINE void spread_max(void *const *arrays, const pool_args *p, const window *v) {
    spread_scaled(arrays, p, v, splat(1));
}

/* Every finite value that equals the maximum gets the whole gradient. */
INLINE void spread_to_ties(void *const *arrays, const pool_args *p, const window *v) {
    vec dy = load_some((real *)arrays[1] + v->y, v->left);
    vec best = load_some((real *)arrays[2] + v->y, v->left);
    ivec is_finite = (best < splat(__builtin_inf())) & (best > splat(-__builtin_inf()));
    FOR_TAPS(p, v, at) {
        ivec is_tied = is_finite & (load_some((real *)arrays[3] + at, v->left) == best);
        add_to((real *)arrays[0] + at, (vec)(is_tied & (ivec)dy), v->left);
    }
}

/* These two make batchnorm.c's input_gradient: the part that all pixels get, and the winners'. */

INLINE void start_norm(void *const *arrays, const pool_args *p, i64 image) {
    const real *mean = arrays[4];
    const real *offset = (real *)arrays[5] + p->channels, *slope = offset + p->channels;
    for (i64 at = image; at < image + image_size(p, p->in); at += p->channels)
        for (i64 c = 0, left = p->channels; left > 0; c += LANES, left -= LANES) {
            vec centred = load_some((real *)arrays[3] + at + c, left) - load_some(mean + c, left);
            vec part = load_some(offset + c, left) + load_some(slope + c, left) * centred;
            store_some((real *)arrays[0] + at + c, -part, left);
        }
}

INLINE void spread_norm(void *const *arrays, const pool_args *p, const window *v) {
    spread_scaled(arrays, p, v, of_channels(arrays[5], p, v));
}

INLINE real divisor(const window *v) { return v->d.counted * v->h.counted * v->w.counted; }

INLINE void take_average(void *const *arrays, const pool_args *p, const window *v) {
    vec total = {0};
    FOR_TAPS(p, v, at) total += load_some((real *)arrays[1] + at, v->left);
    store_some((real *)arrays[0] + v->y, total / divisor(v), v->left);
}

INLINE void spread_average(void *const *arrays, const pool_args *p, const window *v) {
    vec part = load_some((real *)arrays[1] + v->y, v->left) / divisor(v);
    FOR_TAPS(p, v, at) add_to((real *)arrays[0] + at, part, v->left);
}

#define POOLING(name, start, body, count) \
    KERNEL(name, pool_args) { return visit(start, body, arrays, count, args, task, tasks); }

/* The arrays are listed after each. `winner` is of `whole` numbers. */
POOLING(max_pool, NULL, take_max, 3)                      /* y, winner, x */
POOLING(max_pool_gradient, clear, spread_max, 3)          /* dx, dy, winner */
POOLING(tied_pool_gradient, clear, spread_to_ties, 4)     /* dx, dy, y, x */
POOLING(average_pool, NULL, take_average, 2)              /* y, x */
POOLING(average_pool_gradient, clear, spread_average, 2)  /* dx, dy */
POOLING(directed_max_pool, NULL, take_directed, 4)        /* y, winner, x, weight */
POOLING(pooled_norm_gradient, start_norm, spread_norm, 6) /* dx, dy, winner, x, mean, factors */
