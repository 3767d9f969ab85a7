"""Reductions, running totals and orderings against NumPy, on seeded random shapes and layouts."""

import numpy as np
import pytensor.tensor as pt
import pytest
from natively import assert_equal, natively, strided
from support import normal

SIZES = [1, 2, 3, 4, 7, 8, 9, 33, 70]
DTYPES = ["float32", "float64", "int8", "int64", "bool"]


def random_case(seed, dtype, choices):
    rng = np.random.default_rng(seed)
    shape = rng.choice(SIZES, rng.integers(1, 4)) if seed % 5 else rng.permutation([3, 1100])
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5) or None
    x = rng.choice(choices, shape).astype(dtype)
    if x.dtype.kind == "f" and seed % 2:
        x.flat[rng.integers(x.size, size=4)] = np.nan, np.inf, -np.inf, np.nan
    return strided(rng, x), axes, int(rng.integers(x.ndim))


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions(dtype, threads):
    for seed in range(25):
        x, axes, _ = random_case(seed, dtype, [-100, -1, 0, 1, 3, 100])
        for name in ("sum", "max", "min", "any", "all"):
            with np.errstate(invalid="ignore"):
                expected = getattr(np, name)(x, axes)
            actual = natively(lambda x: getattr(pt, name)(x, axes), x, threads=threads)  # noqa: B023
            assert_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_products_and_running_totals(dtype, threads):
    for seed in range(25):
        x, axes, axis = random_case(seed, dtype, [-1, 1, 1, 1])
        x[(0,) * x.ndim] = 3

        def function(x, xp=pt, axes=axes, axis=axis):
            return xp.prod(x, axes), xp.cumsum(x, axis), xp.cumprod(x, axis), xp.cumsum(x)

        with np.errstate(invalid="ignore"):
            expected = function(x, np)
        for pair in zip(natively(function, x, threads=threads), expected, strict=True):
            assert_equal(*pair)


@pytest.mark.parametrize("dtype", DTYPES)
def test_orderings(dtype, threads):
    for seed in range(25):
        choices = [-100, -1, -0.0, 0, 1, 100] if seed % 3 else 40 * normal(500).clip(-3, 3)
        x, axes, axis = random_case(seed, dtype, choices)

        def function(x, axes=axes, axis=axis):
            return pt.argmax(x, axes), pt.argsort(x, axis)

        largest, order = natively(function, x, threads=threads)
        axes = axes or range(x.ndim)
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*largest.shape, -1)
        assert_equal(largest, rows.argmax(-1))
        assert_equal(order, x.argsort(axis, kind="stable"))


@pytest.mark.parametrize("shape", [(4,), (4, 3), (4, 40), (400,), (400, 2)])
def test_sums_of_float32_are_taken_in_double(shape, threads):
    x = np.zeros(shape, "float32")
    x.T[...] = np.resize([1e8, 1, -1e8, 1], shape[0])
    assert np.all(natively(lambda x: x.sum(0), x, threads=threads) == shape[0] / 2)


def test_empty_axes():
    def function(x):
        return x.sum(0), x.prod(0), x.any(0), x.all(0), x.max(1), x.cumsum(0), x.argsort(0)

    x = normal(0, 3)
    for pair in zip(natively(function, x), function(x), strict=True):
        assert_equal(*pair)
    for undefined in (pt.max, pt.min, pt.argmax):
        with pytest.raises(ValueError, match="empty axis"):
            natively(undefined, x)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_integer_products_are_exact_and_wrap(dtype, threads):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(2**40, size=shape).astype(dtype) for shape in [(2, 5, 7), (2, 7, 9)])
    assert_equal(natively(pt.matmul, a, b, threads=threads), a @ b)
    assert_equal(natively(pt.dot, a[0], b[0, :, 0], threads=threads), a[0] @ b[0, :, 0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, xp: xp.tile(x, (2, 1, 3)),
        lambda x, xp: xp.roll(x, -7, 1),
        lambda x, xp: xp.roll(x, 2),
        lambda x, xp: xp.repeat(x, 3, 0),
        lambda x, xp: xp.tril(x, 1) + xp.triu(x, -1),
        lambda x, xp: xp.diff(x, 2, 1),
        lambda x, xp: xp.diag(xp.diag(x, 1), -2),
        lambda x, xp: xp.flip(x, 1) * xp.eye(x.shape[0], x.shape[1], dtype="float32"),
        lambda x, xp: xp.argmin(x, 0),
    ],
)
def test_rearrangements_need_no_backend(function):
    x = normal(4, 5)
    assert_equal(natively(lambda x: function(x, pt), x), function(x, np))
