"""Losses on real-valued targets."""

import pytensor.tensor as pt

from toolkit.loss import Loss
from toolkit.operands import floating, tensor
from toolkit.ops import checks
from toolkit.ops.graph import Symbol


class MSE(Loss):
    """The squared error. Output and target must have one shape: nothing is broadcast.

    Examples
    --------
    >>> float(MSE().forward([1.0, 2.0], [1.0, 4.0]))
    2.0
    """

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        output, target = floating(output, tensor(target))
        message = "expected output and target of one shape, got {0} and {1}"
        output, target = checks.require_same_shape(output, target, message)
        return pt.square(output - target)
