"""Scalar ops against NumPy and SciPy, at the edges above all."""

import numpy as np
import pytensor.tensor as pt
import pytest
from natively import assert_equal, natively
from scipy import special
from support import normal

EDGES = [0.0, -0.0, 1, -1, 2, -3, 0.1, 0.5, -2.5, 7.25, 1e30, -1e30, np.inf, -np.inf, np.nan]


def assert_alike(actual, expected, ulps):
    """Also in the signs of zeros."""
    expected, limits = expected.astype(actual.dtype), np.finfo(actual.dtype)
    np.testing.assert_allclose(actual, expected, rtol=ulps * limits.eps, atol=limits.tiny)
    assert_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def log1mexp(x):
    return np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def gammaln(x):
    """SciPy's is not accurate just below 1, where the series is."""
    if abs(x - 1) < 0.01:
        return sum(special.zeta(k) * (1 - x) ** k / k for k in range(2, 12)) + np.euler_gamma * (
            1 - x
        )
    return np.inf if x == -np.inf else special.gammaln(x)


SHARED = ["abs", "sign", "deg2rad", "rad2deg", "trunc", "expm1", "log1p", "tanh"]
UNARY = {getattr(pt, name): getattr(np, name) for name in SHARED}
UNARY |= {getattr(pt, name): getattr(special, name) for name in ("erfcx", "psi")}
UNARY |= {
    pt.log1mexp: log1mexp,
    pt.erfinv: lambda x: np.copysign(special.erfinv(x), x),
    pt.erfcinv: lambda x: special.erfcinv(x) + 0,
    pt.gammaln: np.vectorize(gammaln),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_one_value(dtype):
    spread = np.geomspace(1e-30, 1e4, 200)
    x = np.concatenate([EDGES, spread, -spread, 1 - spread, 9 * normal(200)]).astype(dtype)
    results = natively(lambda x: [function(x) for function in UNARY], x)
    for actual, reference in zip(results, UNARY.values(), strict=True):
        with np.errstate(all="ignore"):
            assert_alike(actual, reference(x.astype(float)), 4 if dtype == "float32" else 2000)


def test_the_derivative_of_digamma():
    x = np.array([0, 1e-8, 0.3, 1, 11.5, 12, 1e6, -0.4, -3, -7.75, np.inf, np.nan])
    actual = natively(lambda x: pt.grad(pt.psi(x).sum(), x), x)
    assert_alike(actual, special.polygamma(1, x), 50)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_values(dtype):
    def function(a, b, xp=pt):
        return a // b, a % b, xp.arctan2(a, b), xp.power(a, b)

    a, b = (grid.astype(dtype) for grid in np.meshgrid(EDGES, EDGES))
    with np.errstate(all="ignore"):
        for pair in zip(natively(function, a, b), function(a, b, np), strict=True):
            assert_alike(*pair, ulps=2)


@pytest.mark.parametrize("exponent", [0, 1, 3, -1, -2, 0.5, -0.5])
def test_constant_powers_are_as_any_other(exponent):
    x = np.array(EDGES, "float32")
    with np.errstate(all="ignore"):
        assert_alike(natively(lambda x: x**exponent, x), np.float_power(x, exponent), 2)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_integer_division_and_powers(dtype):
    def function(a, b):
        return a // b, a % b, a ** (b % 70)

    values = np.array([0, 1, -1, 2, -2, 7, -7, 100]).astype(dtype)
    values = np.append(values, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
    a, b = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        expected = function(a, b)
    actual = natively(lambda a, b: (a // b, a % b, a ** (b % pt.constant(70, dtype=dtype))), a, b)
    for pair in zip(actual, expected, strict=True):
        assert_equal(*pair)


def test_a_product_is_rounded_before_it_is_added():
    x, y = normal(100), normal(100, seed=1)
    assert not natively(lambda x, y, product: x * y - product, x, y, x * y).any()
