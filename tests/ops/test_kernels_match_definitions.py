"""Every kernel against its definition, on seeded random shapes, strides and thread counts."""

from functools import partial

import numpy as np
import pytensor.tensor as pt
import pytest
from natively import place_apart
from support import Apply, assert_close, gradients, inner_product

import toolkit as tk
from toolkit.kernels import plan, winograd
from toolkit.ops.conv import Conv, ConvTranspose
from toolkit.ops.dense import Dense
from toolkit.ops.norm import BatchNorm, Standardize
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.recurrent import KINDS, Recurrence
from toolkit.ops.relu import relu
from toolkit.ops.softmax import LogSoftmax, Softmax, SoftmaxCrossEntropy
from toolkit.ops.take import Take
from toolkit.ops.window import AdaptiveSweep, Sweep, Window

# Around the widths of vectors and tiles.
SIZES = [1, 2, 3, 5, 7, 15, 16, 17, 31, 33, 50, 65]


def sizes(rng, count, choices=SIZES):
    return [int(n) for n in rng.choice(choices, count)]


def dense(rng):
    *rows, inputs, outputs = sizes(rng, rng.integers(2, 5))
    if rng.random() < 0.4:  # more than one packed block
        rows, inputs, outputs = sizes(rng, 1, [3, 200]), *sizes(rng, 2, [9, 300, 1100])
    return Dense(), [(*rows, inputs), (outputs, inputs), (outputs,)][: rng.integers(2, 4)]


def image_shape(rng, sweeps, channels):
    spatial = [sweep.shortest_input + int(rng.integers(12 // len(sweeps))) for sweep in sweeps]
    return (int(rng.integers(1, 5)), channels, *spatial)


def conv(rng):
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
        image_shape(rng, sweeps, inputs * groups),
        (outputs * groups, inputs, *(sweep.size for sweep in sweeps)),
        (outputs * groups,),
    ]
    return Conv(window, groups), shapes[: rng.integers(2, 4)]


def minimal_conv(rng):
    size, (inputs, outputs) = int(rng.choice([3, 5])), sizes(rng, 2, [1, 7, 16, 33, 70])
    sweeps = [Sweep(size, 1, *map(int, rng.integers(0, size + 1, 2))) for _ in range(2)]
    spatial = [sweep.shortest_input + int(rng.integers(18)) for sweep in sweeps]
    shapes = [
        (int(rng.integers(1, 8)), inputs, *spatial),
        (outputs, inputs, size, size),
        (outputs,),
    ]
    return Conv(Window(tuple(sweeps))), shapes[: rng.integers(2, 4)]


def pool_window(rng, most_dilation):
    sweeps = []
    for _ in range(rng.integers(1, 4)):
        size, stride, dilation = map(int, rng.integers(1, [5, 4, most_dilation + 1]))
        padding = int(rng.integers(size // 2 + 1)) if dilation == 1 else 0
        sweeps.append(Sweep(size, stride, padding, padding, dilation, bool(rng.integers(2))))
    return Window(tuple(sweeps)), [image_shape(rng, sweeps, *sizes(rng, 1))]


def max_pool(rng):
    window, shapes = pool_window(rng, 2)
    return lambda x: MaxPool(window)(x)[0], shapes


def average_pool(rng):
    window, shapes = pool_window(rng, 1)
    return AveragePool(window, bool(rng.integers(2))), shapes


def batch_norm(rng):
    *rows, channels = sizes(rng, rng.integers(1, 3))
    shapes = [(*sizes(rng, 1, SIZES[3:]), *rows, channels), (channels,), (channels,)]
    return lambda *inputs: BatchNorm(1e-3)(*inputs)[0], shapes


def pooled_norm(rng):
    window, [(batch, channels, *spatial)] = pool_window(rng, 2)
    activation = relu if rng.random() < 0.7 else lambda x: x

    def function(x, weight, bias):
        y, mean, _ = BatchNorm(1e-3)(pt.moveaxis(x, 1, -1), weight, bias)
        pooled = MaxPool(window)(activation(pt.moveaxis(y, -1, 1)))[0]
        return pt.concatenate([pooled.ravel(), mean])

    return function, [(batch + 3, channels, *spatial), (channels,), (channels,)]


def log_softmax(rng):
    return LogSoftmax(), [tuple(sizes(rng, rng.integers(1, 4)))]


def cross_entropy(rng):
    shape = tuple(sizes(rng, rng.integers(1, 4)))
    labels = np.asarray(rng.integers(-1, shape[-1] + 1, size=shape[:-1]))
    if labels.size > 2:
        labels.flat[:2] = -1, shape[-1]  # just outside the classes
    return lambda x: SoftmaxCrossEntropy()(x, labels)[0], [shape]


def matmul(rng):
    m, k, n = sizes(rng, 3)
    stack = sizes(rng, rng.integers(3), [1, 2, 3])
    return pt.matmul, [(*stack, m, k), (*stack[rng.integers(3) :], k, n)]


def total(rng):
    shape = tuple(sizes(rng, rng.integers(1, 5), SIZES[:8])) if rng.random() < 0.7 else (150, 1100)
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5) or None
    return lambda x: x.sum(axes), [shape]


def broadcasting(rng):
    shape = sizes(rng, rng.integers(1, 4))
    shapes = [tuple(n if rng.random() < 0.7 else 1 for n in shape) for _ in range(3)]
    return lambda a, b, c: pt.tanh(a * b) + pt.switch(c > a, c, b**2), shapes


def rearranging(rng):
    shape = tuple(sizes(rng, 3, SIZES[2:8]))
    axis = int(rng.integers(3))

    def function(a, b):
        joined = pt.concatenate([a, b[::-1], a * 2], axis).swapaxes(0, 2)
        return pt.set_subtensor(joined[1::2], joined[0]).reshape((-1, 3))[1:, ::-2]

    return function, [shape, shape]


def conv_transpose(rng):
    op, (x, weight, *_) = conv(rng)
    (y,) = op.shapes(x, weight)
    while min(ConvTranspose(op).shapes(y, weight)[0]) < 1:
        y = (*y[:2], *(n + 1 for n in y[2:]))
    return ConvTranspose(op), [y, weight]


def adaptive_pool(rng):
    sweeps = [AdaptiveSweep(int(n)) for n in rng.integers(1, 7, rng.integers(1, 4))]
    op = (MaxPool, AveragePool)[rng.integers(2)](Window(tuple(sweeps)))
    return lambda x: op(x, return_list=True)[0], [image_shape(rng, sweeps, *sizes(rng, 1))]


def standardize(rng):
    op = Standardize(1e-3, bool(rng.integers(2)))
    return lambda x: op(x)[0], [(*sizes(rng, rng.integers(3)), *sizes(rng, 1, [*SIZES[2:], 1100]))]


def softmax(rng):
    shape = tuple(sizes(rng, rng.integers(1, 4)))
    mask = np.where(rng.random(shape) < 0.5, -np.inf, 0).astype("float32")
    return lambda x: Softmax(may_be_empty=True)(x + mask), [shape]


def take(rng):
    shape = tuple(sizes(rng, rng.integers(1, 4)))
    axis = int(rng.integers(len(shape)))
    indices = rng.integers(shape[axis], size=sizes(rng, 1))
    return lambda x: Take(axis)(x, indices), [shape]


def maximum(rng):
    shape = tuple(sizes(rng, rng.integers(1, 4)))
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5) or None
    return lambda x: x.max(axes), [shape]


def recurrence(kind, rng):
    (batch, hidden), steps = sizes(rng, 2), int(rng.integers(2, 6))
    op, wide = Recurrence(kind, bool(rng.integers(2))), KINDS[kind].gates * hidden
    lengths = np.append(steps, rng.integers(steps + 1, size=batch - 1))

    def function(x, h, c, weight, bias):
        outputs = op(x, h, c, weight / np.float32(hidden**0.5), bias, lengths)
        return pt.concatenate([y.ravel() for y in outputs[:3]])

    return function, [
        (batch, steps, wide),
        (batch, hidden),
        (batch, hidden),
        (wide, hidden),
        (wide,),
    ]


def scrambled(rng, shape):
    """An array, and how to view it in `shape` with permuted, stepped or reversed strides."""
    if rng.random() < 0.3:
        return rng.standard_normal(shape), lambda x: x
    order, steps = rng.permutation(len(shape)), sizes(rng, len(shape), [1, 1, 1, 2, -1])
    stored = [shape[axis] * abs(steps[axis]) for axis in order]
    every = tuple(slice(None, None, step) for step in steps)
    return rng.standard_normal(stored), lambda x: x.transpose(*map(int, np.argsort(order)))[every]


CASES = [dense, conv, max_pool, average_pool, batch_norm, log_softmax, cross_entropy]
CASES += [conv_transpose, adaptive_pool, standardize, softmax, take, maximum]
CASES += [matmul, total, broadcasting, rearranging, minimal_conv, pooled_norm]
CASES = {case.__name__: case for case in CASES}
CASES |= {f"recurrence_{kind}": partial(recurrence, kind) for kind in KINDS}


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(i, marks=pytest.mark.slow) for i in range(3, 9))]
)
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients(case, seed, monkeypatch):
    rng = np.random.default_rng([seed, *case.encode()])
    function, shapes = CASES[case](rng)
    monkeypatch.setattr(winograd, "pays", lambda *_: case == "minimal_conv")
    arrays, views = zip(*(scrambled(rng, shape) for shape in shapes), strict=True)
    dtype, tolerance = ("float64", 1e-12) if seed % 3 == 2 else ("float32", 2e-5)
    model = Apply(
        lambda _, *stored: function(
            *(view(x) for view, x in zip(views, stored, strict=True))
        ).ravel(),
        *arrays,
    )
    model.astype(dtype)
    dout = rng.standard_normal(len(model.forward(None)))

    def run(backend, threads):
        tk.set_backend(backend)
        tk.set_num_threads(threads)
        model.zero_grad_parameters()
        _, output = model.accumulate_gradients(None, dout, inner_product, return_output=True)
        assert output.dtype == dtype
        return gradients(model) | {"output": output}

    expected = run("python", 1)
    monkeypatch.setattr(plan, "ELEMENTS_PER_TASK", 1)  # so that small arrays are divided too
    assert_close(run("numba", 5), expected, tolerance)
    monkeypatch.setattr(plan.Plan, "_place", place_apart)
    for threads in (1, 2):
        assert_close(run("numba", threads), expected, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(), (1,), (7, 33), (300, 201)])
def test_random_numbers_are_equal_bit_for_bit(shape, dtype):
    model, draws = Apply(lambda _: tk.random.uniform(shape)).astype(dtype), []
    for backend in ("python", "numba", "c"):
        tk.set_backend(backend)
        tk.seed(3)
        draws.append([model.forward(None), model.forward(None)])
    np.testing.assert_array_equal(draws[1:], [draws[0]] * 2)
