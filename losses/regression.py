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
    """The squared error, ``(output - target)^2``.

    The output and the target may have any shape, but the same one; they are not broadcast. There is
    a value for each element.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.

    Examples
    --------
    >>> float(MSE().forward([1.0, 2.0], [1.0, 4.0]))
    2.0
    """

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        return pt.square(pt.sub(*paired(output, target)))


class L1(_OnValues):
    """The absolute error, ``abs(output - target)``.

    The output and the target may have any shape, but the same one; they are not broadcast. There is
    a value for each element.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    """

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        return abs(pt.sub(*paired(output, target)))


def _huber(error: Symbol, delta: float) -> Symbol:
    return pt.switch(abs(error) < delta, error * error / 2, delta * (abs(error) - delta / 2))


class Huber(_OnValues):
    """A squared error that grows only linearly for outliers.

    With ``e = abs(output - target)``, it is ``e^2 / 2`` where e is below `delta`, and
    ``delta * (e - delta / 2)`` elsewhere. The output and the target may have any shape, but the
    same one; they are not broadcast. There is a value for each element.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = arguments.number(self, "delta", delta, 1e-30)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        return _huber(pt.sub(*paired(output, target)), self.delta)


class SmoothL1(_OnValues):
    """An absolute error that is rounded off near zero.

    With ``e = abs(output - target)``, it is ``e^2 / (2 * beta)`` where e is below `beta`, and
    ``e - beta / 2`` elsewhere. The output and the target may have any shape, but the same one; they
    are not broadcast. There is a value for each element.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    """

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction)
        self.beta = arguments.number(self, "beta", beta, 0)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        error = pt.sub(*paired(output, target))
        return _huber(error, self.beta) / self.beta if self.beta else abs(error)
