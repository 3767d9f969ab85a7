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
    """``max(x, 0)``. The gradient at 0 is 0, and NaN stays NaN."""
    return rectified(*floating(input))


def relu6(input: Symbol) -> Symbol:
    """x clipped to ``[0, 6]``."""
    return hardtanh(input, 0, 6)


def tanh(input: Symbol) -> Symbol:
    """The hyperbolic tangent."""
    return pt.tanh(*floating(input))


def sigmoid(input: Symbol) -> Symbol:
    """``1 / (1 + exp(-x))``."""
    return pt.sigmoid(*floating(input))


def logsigmoid(input: Symbol) -> Symbol:
    """The logarithm of `sigmoid`, computed stably."""
    (x,) = floating(input)
    return -pt.softplus(-x)


def leaky_relu(input: Symbol, negative_slope: Number = 0.01) -> Symbol:
    """x where it is positive, and otherwise ``negative_slope * x``."""
    (x,) = floating(input)
    return pt.switch(x > 0, x, number(x, "negative_slope", negative_slope) * x)


def prelu(input: Symbol, weight: Symbol) -> Symbol:
    """`leaky_relu` with the slopes in `weight`: one for all, or one for each channel on axis 1."""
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
    """x where it is positive, and otherwise ``alpha * (exp(x) - 1)``."""
    (x,) = floating(input)
    return pt.switch(x > 0, x, number(x, "alpha", alpha) * pt.expm1(pt.switch(x > 0, 0, x)))


def selu(input: Symbol) -> Symbol:
    """`elu`, with the alpha and the scale that keep a mean of 0 and a variance of 1."""
    y = elu(input, SELU_ALPHA)
    return np.array(SELU_SCALE, y.dtype) * y


def celu(input: Symbol, alpha: Number = 1.0) -> Symbol:
    """``alpha * elu(x / alpha)``, for a positive `alpha`."""
    (x,) = floating(input)
    scale = number(x, "alpha", alpha, 1e-30)
    return pt.switch(x > 0, x, scale * pt.expm1(pt.switch(x > 0, 0, x) / scale))


def gelu(input: Symbol, approximate: str = "none") -> Symbol:
    """x times the normal distribution function of x; or its approximation by "tanh"."""
    (x,) = floating(input)
    if arguments.one_of(None, "approximate", approximate, ("none", "tanh")) == "none":
        return 0.5 * x * pt.erfc(np.array(-sqrt(0.5), x.dtype) * x)
    cubic = x + np.array(0.044715, x.dtype) * x * x * x
    # (1 + tanh(u)) / 2 is sigmoid(2 u).
    return x * pt.sigmoid(np.array(sqrt(8 / pi), x.dtype) * cubic)


def silu(input: Symbol) -> Symbol:
    """``x * sigmoid(x)``."""
    (x,) = floating(input)
    return x * pt.sigmoid(x)


def mish(input: Symbol) -> Symbol:
    """``x * tanh(softplus(x))``."""
    (x,) = floating(input)
    return x * pt.tanh(pt.softplus(x))


def softplus(input: Symbol, beta: Number = 1.0, threshold: Number = 20.0) -> Symbol:
    """``log(1 + exp(beta * x)) / beta``, and x where ``beta * x`` exceeds `threshold`."""
    (x,) = floating(input)
    scale, limit = number(x, "beta", beta, 1e-30), number(x, "threshold", threshold)
    return pt.switch(scale * x > limit, x, pt.softplus(scale * x) / scale)


def softsign(input: Symbol) -> Symbol:
    """``x / (1 + abs(x))``."""
    (x,) = floating(input)
    return x / (1 + abs(x))


def hardtanh(input: Symbol, min_val: Number = -1.0, max_val: Number = 1.0) -> Symbol:
    """x clipped to ``[min_val, max_val]``. The gradient at the bounds is 0."""
    (x,) = floating(input)
    low = number(x, "min_val", min_val)
    high = number(x, "max_val", max_val, min_val if isinstance(min_val, int | float) else -np.inf)
    return pt.switch(x <= low, low, pt.switch(x >= high, high, x))


def hardsigmoid(input: Symbol) -> Symbol:
    """``relu6(x + 3) / 6``."""
    return (hardtanh(input, -3, 3) + 3) / 6


def hardswish(input: Symbol) -> Symbol:
    """``x * hardsigmoid(x)``."""
    (x,) = floating(input)
    return x * hardsigmoid(x)


def glu(input: Symbol, dim: int = -1) -> Symbol:
    """The first half along `dim`, times the sigmoid of the second."""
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
    """``exp(x) / sum(exp(x))`` along the axis `dim`."""
    return _along(Softmax(), input, dim)


def log_softmax(input: Symbol, dim: int = -1) -> Symbol:
    """The logarithm of `softmax`, computed stably."""
    return _along(LogSoftmax(), input, dim)
