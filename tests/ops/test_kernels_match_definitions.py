"""Every kernel against its definition, on seeded random shapes, strides and thread counts."""

import numpy as np
import pytensor.tensor as pt
import pytest
from kernel_cases import CASES, sizes
from natively import Natively, assert_equal, place_apart, strided
from support import Apply, assert_close, gradients, inner_product

import toolkit as tk
from toolkit.backends.linking import link
from toolkit.compiler import placeholder
from toolkit.compiler.program import prepare
from toolkit.kernels import plan, winograd

SEEDS = [0, 1, 2, *(pytest.param(i, marks=pytest.mark.slow) for i in range(3, 9))]
PRECISIONS = ("float32", 2e-5), ("float32", 2e-5), ("float64", 1e-12)


def scrambled(rng, shape):
    """An array, and how to view it in `shape` with permuted, stepped or reversed strides."""
    if rng.random() < 0.3:
        return rng.standard_normal(shape), lambda x: x
    order, steps = rng.permutation(len(shape)), sizes(rng, len(shape), [1, 1, 1, 2, -1])
    stored = [shape[axis] * abs(steps[axis]) for axis in order]
    every = tuple(slice(None, None, step) for step in steps)
    return rng.standard_normal(stored), lambda x: x.transpose(np.argsort(order).tolist())[every]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients(case, seed, monkeypatch):
    rng = np.random.default_rng([seed, *case.encode()])
    function, inputs = CASES[case](rng, rng)
    shapes = [x for x in inputs if isinstance(x, tuple)]
    given = [pt.constant(x) for x in inputs[len(shapes) :]]
    monkeypatch.setattr(winograd, "pays", lambda *_: case == "minimal_conv")
    arrays, views = zip(*(scrambled(rng, shape) for shape in shapes), strict=True)
    dtype, tolerance = PRECISIONS[seed % 3]
    model = Apply(
        lambda _, *stored: function(
            *(view(x) for view, x in zip(views, stored, strict=True)), *given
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


def with_gradients(function, count, dtype):
    """A function that gives the output, and the gradients for its first `count` inputs."""

    def all_results(*inputs):
        y = function(*inputs).ravel()
        cost = (y * pt.cos(pt.arange(y.size).astype(dtype))).sum()
        grads = placeholder.gradients(cost, pt.ones((), dtype), inputs[:count])
        return prepare([y, *grads], dtype, ())

    return all_results


@pytest.mark.parametrize("seed", SEEDS[:1] + SEEDS[2:4])
@pytest.mark.parametrize("case", CASES)
def test_a_stream_of_shapes_through_one_function(case, seed, monkeypatch):
    """Each result is also, bit for bit, that of a function that has met other shapes before."""
    free, (dtype, tolerance) = np.random.default_rng(seed), PRECISIONS[seed % 3]
    monkeypatch.setattr(winograd, "pays", lambda *_: case == "minimal_conv")
    monkeypatch.setattr(plan, "ELEMENTS_PER_TASK", 64)
    stream = []
    for _ in range(12):
        function, inputs = CASES[case](np.random.default_rng([seed, *case.encode()]), free)
        shapes = [x for x in inputs if isinstance(x, tuple)]
        arrays = [free.standard_normal(x).astype(dtype) for x in shapes] + inputs[len(shapes) :]
        stream.append([strided(free, x) for x in arrays] if seed == 3 else arrays)
    function = with_gradients(function, len(shapes), dtype)
    likes = [np.empty((2,) * x.ndim, x.dtype) for x in stream[0]]
    forwards, backwards = (Natively(function, *likes, threads=1 + seed) for _ in range(2))
    definition, constants = link(forwards.inputs, function(*forwards.inputs), "python")
    results = [forwards(*arrays) for arrays in stream]
    for arrays, found in zip(stream[::-1], results[::-1], strict=True):
        with np.errstate(all="ignore"):
            expected = definition(*arrays, *constants)
        assert_close(dict(enumerate(found)), dict(enumerate(expected)), tolerance)
        for pair in zip(backwards(*arrays), found, strict=True):
            assert_equal(*pair)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(), (1,), (7, 33), (300, 201)])
def test_random_numbers_are_equal_bit_for_bit(shape, dtype):
    model, draws = Apply(lambda _: tk.random.uniform(shape)).astype(dtype), []
    for backend in ("python", "numba", "c"):
        tk.set_backend(backend)
        tk.seed(3)
        draws.append([model.forward(None), model.forward(None)])
    np.testing.assert_array_equal(draws[1:], [draws[0]] * 2)
