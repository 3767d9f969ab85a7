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


def _huber(error: Symbol, delta: float) -> Symbol:
    return pt.switch(abs(error) < delta, error * error / 2, delta * (abs(error) - delta / 2))


class Huber(_OnValues):
    """Half the squared error up to `delta`, and linear beyond it."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = arguments.number(self, "delta", delta, 1e-30)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        return _huber(pt.sub(*paired(output, target)), self.delta)


class SmoothL1(_OnValues):
    """``error^2 / (2 beta)`` for an error within `beta`, and else ``abs(error) - beta / 2``."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction)
        self.beta = arguments.number(self, "beta", beta, 0)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        error = pt.sub(*paired(output, target))
        return _huber(error, self.beta) / self.beta if self.beta else abs(error)
