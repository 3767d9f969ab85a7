"""Activations. The elementwise ones fuse with the elementwise operations around them."""

from math import pi, sqrt

import numpy as np
import pytensor.tensor as pt

from toolkit.functional._checks import Number, is_one, number, require_axis, require_length
from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.ops.base import KernelOp
from toolkit.ops.relu import relu as rectified
from toolkit.ops.softmax import LogSoftmax, Softmax
from toolkit.support import arguments
from toolkit.tracing.operands import floating, on_axis

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(input: Symbol) -> Symbol:
    """The rectified linear unit, ``max(x, 0)``.

    The gradient at 0 is 0, and NaN stays NaN. The input may have any shape, and the output has the
    same. `inplace` is accepted, but the input never changes, so use the result.
    """
    return rectified(*floating(input))


def relu6(input: Symbol) -> Symbol:
    """A ReLU that is capped at 6, ``min(max(x, 0), 6)``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """
    return hardtanh(input, 0, 6)


def tanh(input: Symbol) -> Symbol:
    """The hyperbolic tangent, ``(exp(x) - exp(-x)) / (exp(x) + exp(-x))``.

    The input may have any shape, and the output has the same.
    """
    return pt.tanh(*floating(input))


def sigmoid(input: Symbol) -> Symbol:
    """The logistic function, ``1 / (1 + exp(-x))``.

    The input may have any shape, and the output has the same.
    """
    return pt.sigmoid(*floating(input))


def logsigmoid(input: Symbol) -> Symbol:
    """The logarithm of the sigmoid, ``-log(1 + exp(-x))``, computed without overflow.

    The input may have any shape, and the output has the same.
    """
    (x,) = floating(input)
    return -pt.softplus(-x)


def leaky_relu(input: Symbol, negative_slope: Number = 0.01) -> Symbol:
    """Gives x where it is positive, and ``negative_slope * x`` elsewhere.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """
    (x,) = floating(input)
    return pt.switch(x > 0, x, number(x, "negative_slope", negative_slope) * x)


def prelu(input: Symbol, weight: Symbol) -> Symbol:
    """Gives x where it is positive, and ``weight * x`` elsewhere.

    `weight` has shape ``(1,)``, for an input of any shape, or ``(channels,)``, for an input of
    shape ``(batch, channels, ...)``. The output has the input's shape.
    """
    x, slope = floating(input, weight)
    checks.require(slope, slope.ndim < 2, "expected weight of shape (channels,) or (1,), got {0}")
    if slope.ndim and is_one(checks.length(slope, 0)):
        slope = slope[0]
    elif slope.ndim:
        message = "expected {size} channels on axis 1, got shape {0}"
        x = require_length(x, 1, checks.length(slope, 0), message)
        slope = on_axis(slope, 1, x.ndim)
    return pt.switch(x > 0, x, slope * x)


def elu(input: Symbol, alpha: Number = 1.0) -> Symbol:
    """Gives x where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """
    (x,) = floating(input)
    return pt.switch(x > 0, x, number(x, "alpha", alpha) * pt.expm1(pt.switch(x > 0, 0, x)))


def selu(input: Symbol) -> Symbol:
    """The scaled exponential linear unit, about ``1.0507 * elu(x, alpha=1.6733)``.

    Those constants keep a mean of 0 and a variance of 1 from layer to layer. The input may have any
    shape, and the output has the same. `inplace` is accepted, but the input never changes, so use
    the result.
    """
    y = elu(input, SELU_ALPHA)
    return np.array(SELU_SCALE, y.dtype) * y


def celu(input: Symbol, alpha: Number = 1.0) -> Symbol:
    """Gives x where it is positive, and ``alpha * (exp(x / alpha) - 1)`` elsewhere.

    `alpha` must be positive. The input may have any shape, and the output has the same. `inplace`
    is accepted, but the input never changes, so use the result.
    """
    (x,) = floating(input)
    scale = number(x, "alpha", alpha, 1e-30)
    return pt.switch(x > 0, x, scale * pt.expm1(pt.switch(x > 0, 0, x) / scale))


def gelu(input: Symbol, approximate: str = "none") -> Symbol:
    """The Gaussian error linear unit, ``x * (1 + erf(x / sqrt(2))) / 2``.

    With ``approximate="tanh"`` it is ``x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2``.
    The input may have any shape, and the output has the same.
    """
    (x,) = floating(input)
    if arguments.one_of(None, "approximate", approximate, ("none", "tanh")) == "none":
        return 0.5 * x * pt.erfc(np.array(-sqrt(0.5), x.dtype) * x)
    cubic = x + np.array(0.044715, x.dtype) * x * x * x
    # (1 + tanh(u)) / 2 is sigmoid(2 u).
    return x * pt.sigmoid(np.array(sqrt(8 / pi), x.dtype) * cubic)


def silu(input: Symbol) -> Symbol:
    """The sigmoid linear unit, also called swish, ``x * sigmoid(x)``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """
    (x,) = floating(input)
    return x * pt.sigmoid(x)


def mish(input: Symbol) -> Symbol:
    """A smooth relative of ReLU, ``x * tanh(log(1 + exp(x)))``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """
    (x,) = floating(input)
    return x * pt.tanh(pt.softplus(x))


def softplus(input: Symbol, beta: Number = 1.0, threshold: Number = 20.0) -> Symbol:
    """A smooth, positive form of ReLU, ``log(1 + exp(beta * x)) / beta``.

    Where ``beta * x`` exceeds `threshold`, it gives x itself. The input may have any shape, and the
    output has the same.
    """
    (x,) = floating(input)
    scale, limit = number(x, "beta", beta, 1e-30), number(x, "threshold", threshold)
    return pt.switch(scale * x > limit, x, pt.softplus(scale * x) / scale)


def softsign(input: Symbol) -> Symbol:
    """Squashes values into the range from -1 to 1, by ``x / (1 + abs(x))``.

    The input may have any shape, and the output has the same.
    """
    (x,) = floating(input)
    return x / (1 + abs(x))


def hardtanh(input: Symbol, min_val: Number = -1.0, max_val: Number = 1.0) -> Symbol:
    """Clips values to a range, ``min(max(x, min_val), max_val)``.

    The gradient at the bounds is 0. The input may have any shape, and the output has the same.
    `inplace` is accepted, but the input never changes, so use the result.
    """
    (x,) = floating(input)
    low = number(x, "min_val", min_val)
    high = number(x, "max_val", max_val, min_val if isinstance(min_val, int | float) else -np.inf)
    return pt.switch(x <= low, low, pt.switch(x >= high, high, x))


def hardsigmoid(input: Symbol) -> Symbol:
    """A piecewise linear form of the sigmoid, ``clip(x + 3, 0, 6) / 6``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """
    return (hardtanh(input, -3, 3) + 3) / 6


def hardswish(input: Symbol) -> Symbol:
    """A cheaper form of SiLU, ``x * clip(x + 3, 0, 6) / 6``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """
    (x,) = floating(input)
    return x * hardsigmoid(x)


def glu(input: Symbol, dim: int = -1) -> Symbol:
    """The gated linear unit, ``a * sigmoid(b)``.

    a and b are the first and the second half of the input along the axis `dim`, whose length must
    be even. The output has the input's shape, with that axis halved.
    """
    (x,) = floating(input)
    length = checks.length(x, dim := require_axis(x, dim))
    message = f"expected an even length on axis {dim}, got shape {{0}}"
    x = checks.require(x, checks.equal([length % 2], [0]), message)
    values, gates = pt.split(x, [length // 2] * 2, n_splits=2, axis=dim % x.ndim)
    return values * pt.sigmoid(gates)


def _along(op: KernelOp, x: Symbol, dim: int) -> Symbol:
    (x,) = floating(x)
    dim = require_axis(x, dim)
    return pt.moveaxis(op(pt.moveaxis(x, dim, -1)), -1, dim)


def softmax(input: Symbol, dim: int = -1) -> Symbol:
    """Turns scores into probabilities along the axis `dim`, by ``exp(x) / sum(exp(x))``.

    The input may have any shape, and the output has the same.
    """
    return _along(Softmax(), input, dim)


def log_softmax(input: Symbol, dim: int = -1) -> Symbol:
    """Turns scores into log-probabilities along the axis `dim`, by ``x - log(sum(exp(x)))``.

    It is more accurate than taking the logarithm of a softmax. The input may have any shape, and
    the output has the same.
    """
    return _along(LogSoftmax(), input, dim)
