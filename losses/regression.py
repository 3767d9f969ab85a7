"""Losses on real-valued targets. Output and target must have one shape."""

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.losses._common import paired
from toolkit.modules.loss import Loss
from toolkit.modules.meaning import Meaning
from toolkit.support import arguments


class _OnValues(Loss):
    def meaning(self) -> Meaning:
        return Meaning("values")


class MSE(_OnValues):
    """The squared error.

    Examples
    --------
    >>> float(MSE().forward([1.0, 2.0], [1.0, 4.0]))
    2.0
    """

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        return pt.square(pt.sub(*paired(output, target)))


class L1(_OnValues):
    """The absolute error."""

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        return abs(pt.sub(*paired(output, target)))


class Huber(_OnValues):
    """Half the squared error up to `delta`, and linear beyond it."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = arguments.number(self, "delta", delta, 1e-30)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        error = pt.sub(*paired(output, target))
        linear = self.delta * (abs(error) - self.delta / 2)
        return pt.switch(abs(error) < self.delta, error * error / 2, linear)
