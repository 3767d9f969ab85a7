"""Elementwise activations. Each fuses with the elementwise operations around it."""

import pytensor.tensor as pt

from toolkit.module import Module
from toolkit.operands import floating
from toolkit.ops.graph import Symbol


class ReLU(Module):
    """``max(x, 0)``. The gradient at 0 is 0, and NaN stays NaN."""

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        return pt.switch(x <= 0, 0, x)


class Tanh(Module):
    """The hyperbolic tangent."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return pt.tanh(*floating(x))


class Sigmoid(Module):
    """``1 / (1 + exp(-x))``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return pt.sigmoid(*floating(x))
