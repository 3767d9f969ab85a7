"""Random uses of every kernel.

A case returns a function and, for each input, a shape or else an array that has no gradient. It
draws the function from `rng` and the lengths from `free`, so one function can meet many shapes.
"""

from functools import partial

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from toolkit.ops.attention import Attention, Dropout, Kind, Mask
from toolkit.ops.conv import Conv, ConvTranspose
from toolkit.ops.dense import Dense
from toolkit.ops.magnitude import Magnitude
from toolkit.ops.norm import BatchNorm, GroupNorm, Standardize
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.recurrent import KINDS, Recurrence
from toolkit.ops.relu import relu
from toolkit.ops.signal import Convolve
from toolkit.ops.softmax import LogSoftmax, Softmax, SoftmaxCrossEntropy
from toolkit.ops.take import Take
from toolkit.ops.tied_pool import TiedMaxPool
from toolkit.ops.window import AdaptiveSweep, Sweep, Window

# Around the widths of vectors and tiles.
SIZES = [1, 2, 3, 5, 7, 15, 16, 17, 31, 33, 50, 65]


def sizes(rng, count, choices=SIZES):
    return [int(n) for n in rng.choice(choices, count)]


def dense(rng, free):
    *rows, inputs, outputs = sizes(free, rng.integers(2, 5))
    if rng.random() < 0.4:  # more than one packed block
        rows, inputs, outputs = sizes(free, 1, [3, 200]), *sizes(free, 2, [9, 300, 1100])
    return Dense(), [(*rows, inputs), (outputs, inputs), (outputs,)][: rng.integers(2, 4)]


def image_shape(rng, sweeps, channels):
    spatial = [sweep.shortest_input + int(rng.integers(12 // len(sweeps))) for sweep in sweeps]
    return (int(rng.integers(1, 5)), channels, *spatial)


def conv(rng, free):
    rank = rng.integers(1, 4)
    sweeps = [
        Sweep(*map(int, rng.integers([1, 1, 0, 0, 1], [5 - rank // 3, 4, 4, 4, 3])))
        for _ in range(rank)
    ]
    groups, (inputs, outputs) = int(rng.choice([1, 1, 2, 5])), sizes(rng, 2, SIZES[:9])
    if groups > 1 and rng.random() < 0.5:  # depthwise
        groups, inputs, outputs = inputs * groups, 1, int(rng.choice([1, 1, 2]))
    window = Window(tuple(sweeps))
    shapes = [
        image_shape(free, sweeps, inputs * groups),
        (outputs * groups, inputs, *(sweep.size for sweep in sweeps)),
        (outputs * groups,),
    ]
    return Conv(window, groups), shapes[: rng.integers(2, 4)]


def minimal_conv(rng, free):
    size, (inputs, outputs) = int(rng.choice([3, 5])), sizes(rng, 2, [1, 7, 16, 33, 70])
    sweeps = [Sweep(size, 1, *map(int, rng.integers(0, size + 1, 2))) for _ in range(2)]
    spatial = [sweep.shortest_input + int(free.integers(18)) for sweep in sweeps]
    shapes = [
        (int(free.integers(1, 8)), inputs, *spatial),
        (outputs, inputs, size, size),
        (outputs,),
    ]
    return Conv(Window(tuple(sweeps))), shapes[: rng.integers(2, 4)]


def pool_window(rng, free, most_dilation):
    sweeps = []
    for _ in range(rng.integers(1, 4)):
        size, stride, dilation = map(int, rng.integers(1, [5, 4, most_dilation + 1]))
        padding = int(rng.integers(size // 2 + 1)) if dilation == 1 else 0
        sweeps.append(Sweep(size, stride, padding, padding, dilation, bool(rng.integers(2))))
    return Window(tuple(sweeps)), [image_shape(free, sweeps, *sizes(free, 1))]


def max_pool(rng, free):
    window, shapes = pool_window(rng, free, 2)
    return lambda x: MaxPool(window)(x)[0], shapes


def tied_pool(rng, free):
    window, shapes = pool_window(rng, free, 1)
    # Whole numbers, which tie, with the gradient of x. The subtraction leaves exact zeros.
    return lambda x: TiedMaxPool(window)(pt.floor(x) + (x - disconnected_grad(x)))[0], shapes


def average_pool(rng, free):
    window, shapes = pool_window(rng, free, 1)
    return AveragePool(window, bool(rng.integers(2))), shapes


def batch_norm(rng, free):
    *rows, channels = sizes(free, rng.integers(1, 3))
    shapes = [(*sizes(free, 1, SIZES[3:]), *rows, channels), (channels,), (channels,)]
    return lambda *inputs: BatchNorm(1e-3)(*inputs)[0], shapes


def group_norm(rng, free):
    width, groups = int(rng.integers(1, 8)), int(free.integers(1, 6))
    channels, spatial = width * groups, sizes(free, rng.integers(1, 3), SIZES[3:])
    shapes = [(*sizes(free, 1, [1, 2, 3, 7]), channels, *spatial), (channels,), (channels,)]
    return lambda *inputs: GroupNorm(1e-3, width)(*inputs)[0], shapes


def pooled_norm(rng, free):
    window, [(batch, channels, *spatial)] = pool_window(rng, free, 2)
    activation = relu if rng.random() < 0.7 else lambda x: x

    def function(x, weight, bias):
        y, mean, _ = BatchNorm(1e-3)(pt.moveaxis(x, 1, -1), weight, bias)
        pooled = MaxPool(window)(activation(pt.moveaxis(y, -1, 1)))[0]
        return pt.concatenate([pooled.ravel(), mean])

    return function, [(batch + 3, channels, *spatial), (channels,), (channels,)]


def log_softmax(rng, free):
    return LogSoftmax(), [tuple(sizes(free, rng.integers(1, 4)))]


def cross_entropy(rng, free):
    shape = tuple(sizes(free, rng.integers(1, 4)))
    labels = np.asarray(free.integers(-1, shape[-1] + 1, size=shape[:-1]))
    if labels.size > 2:
        labels.flat[:2] = -1, shape[-1]  # just outside the classes
    return lambda x, labels: SoftmaxCrossEntropy()(x, labels)[0], [shape, labels]


def matmul(rng, free):
    m, k, n = sizes(free, 3)
    stack = sizes(free, rng.integers(3), [1, 2, 3])
    return pt.matmul, [(*stack, m, k), (*stack[rng.integers(3) :], k, n)]


def total(rng, free):
    shape = tuple(sizes(free, rng.integers(1, 5), SIZES[:8]))
    if rng.random() < 0.3:
        shape = (*sizes(free, 1, [3, 150]), *sizes(free, 1, [9, 1100]))
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5) or None
    return lambda x: x.sum(axes), [shape]


def broadcasting(rng, free):
    shape = sizes(free, rng.integers(1, 4))
    kept = rng.random((3, len(shape))) < 0.7

    def function(*arrays):
        ones = [np.flatnonzero(~own).tolist() for own in kept]
        a, b, c = (pt.specify_broadcastable(x, *axes) for x, axes in zip(arrays, ones, strict=True))
        return pt.tanh(a * b) + pt.switch(c > a, c, b**2)

    return function, [tuple(np.where(own, shape, 1).tolist()) for own in kept]


def rearranging(rng, free):
    shape = tuple(sizes(free, 3, SIZES[2:8]))
    axis = int(rng.integers(3))

    def function(a, b):
        joined = pt.concatenate([a, b[::-1], a * 2], axis).swapaxes(0, 2)
        return pt.set_subtensor(joined[1::2], joined[0]).reshape((-1, 3))[1:, ::-2]

    return function, [shape, shape]


def conv_transpose(rng, free):
    op, (x, weight, *_) = conv(rng, free)
    (y,) = op.shapes(x, weight)
    while min(ConvTranspose(op).shapes(y, weight)[0]) < 1:
        y = (*y[:2], *(n + 1 for n in y[2:]))
    return ConvTranspose(op), [y, weight]


def adaptive_pool(rng, free):
    sweeps = [AdaptiveSweep(int(n)) for n in rng.integers(1, 7, rng.integers(1, 4))]
    op = (MaxPool, AveragePool)[rng.integers(2)](Window(tuple(sweeps)))
    return lambda x: op(x, return_list=True)[0], [image_shape(free, sweeps, *sizes(free, 1))]


def standardize(rng, free):
    op = Standardize(1e-3, bool(rng.integers(2)))
    return lambda x: op(x)[0], [
        (*sizes(free, rng.integers(3)), *sizes(free, 1, [*SIZES[2:], 1100]))
    ]


def softmax(rng, free):
    shape = tuple(sizes(free, rng.integers(1, 4)))
    mask = np.where(free.random(shape) < 0.5, -np.inf, 0).astype("float32")
    return lambda x, mask: Softmax(may_be_empty=True)(x + mask), [shape, mask]


def attention(rng, free):
    heads, rank = sizes(free, rank := rng.integers(3), [1, 2, 3]), rank + 2
    queries, keys = sizes(free, 2, [*SIZES, 150, 290])
    size, value_size = sizes(free, 2, [*SIZES, 140])
    biases = [Mask(Kind.BIAS)] * rng.integers(2)
    kinds = rng.choice([Kind.TRUE, Kind.FALSE, Kind.LIMIT], rng.integers(4))
    masks = [*biases, *(Mask(Kind(kind), rng.choice([-np.inf] * 3 + [-2.0])) for kind in kinds)]
    spans = [(*(rng.random(rank - 2) < 0.7), True, True) for _ in "qv"]
    spans.insert(1, (*np.logical_not(spans[0][:-2]) | (rng.random(rank - 2) < 0.7), True, True))
    spans += [(*(rng.random(rank - 1) < 0.6), mask.kind is not Kind.LIMIT) for mask in masks]
    ends = [(queries, size), (keys, size), (keys, value_size)] + [(queries, keys)] * len(masks)
    inputs = [
        tuple(np.where(own, (*heads, *end), 1).tolist())
        for own, end in zip(spans, ends, strict=True)
    ]
    for i, kind in enumerate(kinds, 3 + len(biases)):
        low, high = np.sort(free.integers(-2, keys + 9, 2))  # around a stretch that may be seen
        is_seen = (free.random(inputs[i]) < 0.8) & np.isin(range(keys), range(low, high))
        limits = free.integers(low, high + 1, inputs[i])
        inputs[i] = {Kind.TRUE: ~is_seen, Kind.FALSE: is_seen, Kind.LIMIT: limits}[kind]
    dropout = Dropout(1, 0.25, 4 / 3) if rng.integers(2) else None
    stream = [np.array([3, 4], "uint64")] * bool(dropout)
    op = Attention(tuple(map(tuple, spans)), 0.125, tuple(masks), dropout, may_be_empty=True)

    def function(*arrays):
        pairs = zip(arrays, spans, strict=False)
        known = [pt.specify_shape(x, [None if s else 1 for s in own]) for x, own in pairs]
        return op(*known, *arrays[len(spans) :])

    return function, inputs + stream


def take(rng, free):
    shape = tuple(sizes(free, rng.integers(1, 4)))
    axis = int(rng.integers(len(shape)))
    return Take(axis), [shape, free.integers(shape[axis], size=sizes(free, 1))]


def maximum(rng, free):
    shape = tuple(sizes(free, rng.integers(1, 4)))
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5) or None
    return lambda x: x.max(axes), [shape]


def signals(rng, free):
    rank, is_full, is_swapped = int(rng.integers(1, 3)), *map(bool, rng.integers(2, size=2))
    lone = tuple([0, 1, None][i] for i in rng.integers(3, size=rng.integers(3)))
    front, taps = sizes(free, len(lone), [2, 3, 5]), sizes(rng, rank, [1, 2, 3, 5])
    spatial = [taps, [n + int(free.integers(9)) for n in taps]][:: -1 if is_swapped else 1]
    fronts = [[1 if own == i else n for own, n in zip(lone, front, strict=True)] for i in (0, 1)]

    def function(*arrays):
        axes = ([axis for axis, own in enumerate(lone) if own == i] for i in (0, 1))
        known = (pt.specify_broadcastable(x, *own) for x, own in zip(arrays, axes, strict=True))
        return Convolve(rank, is_full, lone)(*known)

    return function, [(*a, *b) for a, b in zip(fronts, spatial, strict=True)]


def magnitude(rng, free):
    shapes = [tuple(sizes(free, rank)) for rank in rng.integers(1, 4, rng.integers(1, 4))]
    return Magnitude(), shapes


def recurrence(kind, rng, free):
    (batch, hidden), steps = (*sizes(free, 1), *sizes(rng, 1)), int(free.integers(2, 6))
    op, wide = Recurrence(kind, bool(rng.integers(2))), KINDS[kind].gates * hidden
    lengths = np.append(steps, free.integers(steps + 1, size=batch - 1))

    def function(x, h, c, weight, bias, lengths):
        outputs = op(x, h, c, weight / np.float32(hidden**0.5), bias, lengths)
        return pt.concatenate([y.ravel() for y in outputs[:3]])

    return function, [
        (batch, steps, wide),
        (batch, hidden),
        (batch, hidden),
        (wide, hidden),
        (wide,),
        lengths,
    ]


CASES = [dense, conv, max_pool, average_pool, batch_norm, log_softmax, cross_entropy]
CASES += [conv_transpose, adaptive_pool, standardize, softmax, take, maximum]
CASES += [matmul, total, broadcasting, rearranging, minimal_conv, pooled_norm, attention]
CASES += [group_norm, magnitude, tied_pool, signals]
CASES = {case.__name__: case for case in CASES}
CASES |= {f"recurrence_{kind}": partial(recurrence, kind) for kind in KINDS}
