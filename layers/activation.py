"""Activations. The elementwise ones fuse with the elementwise operations around them."""

from math import pi, sqrt
from typing import ClassVar

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init, initial_value
from toolkit.modules.module import Module
from toolkit.ops import checks, softmax
from toolkit.ops.base import KernelOp
from toolkit.ops.relu import relu
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating, on_axis


class ReLU(Module):
    """``max(x, 0)``. The gradient at 0 is 0, and NaN stays NaN."""

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        return relu(x)


class Tanh(Module):
    """The hyperbolic tangent."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return pt.tanh(*floating(x))


class Sigmoid(Module):
    """``1 / (1 + exp(-x))``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return pt.sigmoid(*floating(x))


class LeakyReLU(Module):
    """x where it is positive, and otherwise ``negative_slope * x``."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self.negative_slope = arguments.number(self, "negative_slope", negative_slope)

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        return pt.switch(x > 0, x, self.negative_slope * x)

    def extra_repr(self) -> str:
        return f"negative_slope={self.negative_slope}"


class PReLU(Module):
    """`LeakyReLU` with a learnt slope: one for all, or one for each channel on axis 1."""

    def __init__(self, num_parameters: int = 1, init: Init = 0.25) -> None:
        super().__init__()
        self.num_parameters = arguments.whole(self, "num_parameters", num_parameters)
        self.weight = Parameter(initial_value(self, (num_parameters,), init, 0.25))

    def symb_forward(self, x: Symbol) -> Symbol:
        (x, slope), count = floating(x, self.weight), self.num_parameters
        if count > 1:
            x = checks.require_length(
                x, 1, count, f"expected {count} channels on axis 1, got shape {{0}}"
            )
        return pt.switch(x > 0, x, (on_axis(slope, 1, x.ndim) if count > 1 else slope[0]) * x)

    def extra_repr(self) -> str:
        return str(self.num_parameters)


class ELU(Module):
    """x where it is positive, and otherwise ``alpha * (exp(x) - 1)``."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = arguments.number(self, "alpha", alpha)

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        return pt.switch(x > 0, x, self.alpha * pt.expm1(pt.switch(x > 0, 0, x)))

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}"


class GELU(Module):
    """x times the normal distribution function of x; or its approximation by "tanh"."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = arguments.one_of(self, "approximate", approximate, ("none", "tanh"))

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        if self.approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u)
            return x * pt.sigmoid(sqrt(8 / pi) * (x + 0.044715 * x * x * x))
        return 0.5 * x * pt.erfc(-sqrt(0.5) * x)

    def extra_repr(self) -> str:
        return "approximate='tanh'" * (self.approximate == "tanh")


class SiLU(Module):
    """``x * sigmoid(x)``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        return x * pt.sigmoid(x)


class Softplus(Module):
    """``log(1 + exp(beta * x)) / beta``, and x where ``beta * x`` exceeds `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = arguments.number(self, "beta", beta, 1e-30)
        self.threshold = arguments.number(self, "threshold", threshold)

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        return pt.switch(self.beta * x > self.threshold, x, pt.softplus(self.beta * x) / self.beta)

    def extra_repr(self) -> str:
        return f"beta={self.beta}, threshold={self.threshold}"


class Hardtanh(Module):
    """x clipped to ``[min_val, max_val]``. The gradient at the bounds is 0."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        super().__init__()
        self.min_val = arguments.number(self, "min_val", min_val)
        self.max_val = arguments.number(self, "max_val", max_val, min_val)

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        return pt.switch(
            x <= self.min_val, self.min_val, pt.switch(x >= self.max_val, self.max_val, x)
        )

    def extra_repr(self) -> str:
        return f"{self.min_val}, {self.max_val}"


class _AlongAxis(Module):
    op: ClassVar[KernelOp]

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = arguments.integer(self, "dim", dim)

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        x = checks.require(
            x,
            -x.ndim <= self.dim < x.ndim,
            f"expected an input with an axis {self.dim}, got shape {{0}}",
        )
        return pt.moveaxis(self.op(pt.moveaxis(x, self.dim, -1)), -1, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class Softmax(_AlongAxis):
    """``exp(x) / sum(exp(x))`` along the axis `dim`."""

    op = softmax.Softmax()


class LogSoftmax(_AlongAxis):
    """The logarithm of `Softmax`, computed stably."""

    op = softmax.LogSoftmax()
