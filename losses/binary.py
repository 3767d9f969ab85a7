"""Losses on yes-or-no targets, or on their probabilities. Output and target must have one shape."""

import pytensor.tensor as pt
from numpy.typing import ArrayLike

from toolkit.graph.nodes import Symbol
from toolkit.losses._common import paired, probabilities, weights_buffer
from toolkit.modules.loss import Loss
from toolkit.modules.meaning import Meaning
from toolkit.ops import checks
from toolkit.state.variables import Buffer

LOWEST_LOG = -100  # as in PyTorch


def _scaled(values: Symbol, name: str, factors: Buffer | None) -> Symbol:
    if factors is None:
        return values
    message = f"expected {name} to broadcast to the output {{0}}, got shape {{1}}"
    pairs = list(zip(checks.lengths(values)[::-1], factors.type.shape[::-1], strict=False))
    fits = checks.all_of(
        [factors.ndim <= values.ndim, *(checks.equal([a], [b]) for a, b in pairs if b != 1)]
    )
    return checks.require(values, fits, message, factors) * factors


def _bounded_log(x: Symbol) -> Symbol:
    logarithm = pt.log(pt.switch(x <= 0, 1, x))
    return pt.switch((x <= 0) | (logarithm < LOWEST_LOG), LOWEST_LOG, logarithm)


class BCE(Loss):
    """The binary cross-entropy of predicted probabilities.

    For an output p and a target y, both from 0 to 1, it is
    ``-(y * log(p) + (1 - y) * log(1 - p))``, with each logarithm kept at -100 or above. The output
    and the target may have any shape, but the same one; they are not broadcast. There is a value
    for each element. `BCEWithLogits` is more accurate near 0 and 1.

    Parameters
    ----------
    weight : array, optional
        Scales the values. It must broadcast to the output's shape.
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    """

    def __init__(self, weight: ArrayLike | None = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = weights_buffer(self, "weight", weight)

    def meaning(self) -> Meaning:
        return Meaning("probabilities", exclusive=False)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        p, target = paired(output, target)
        message = "expected an output from 0 to 1, got {value}; for logits use BCEWithLogits"
        p = checks.require(p, ~((p < 0) | (p > 1)), message)
        target = probabilities(target, "a target")
        values = -target * _bounded_log(p) - (1 - target) * _bounded_log(1 - p)
        return _scaled(values, "weight", self.weight)


class BCEWithLogits(Loss):
    """The binary cross-entropy of logits, for questions that are answered yes or no.

    With ``p = sigmoid(output)`` and a target y from 0 to 1, it is
    ``-(pos_weight * y * log(p) + (1 - y) * log(1 - p))``, computed without overflow. The output and
    the target may have any shape, but the same one; they are not broadcast. There is a value for
    each element.

    Parameters
    ----------
    weight : array, optional
        Scales the values. It must broadcast to the output's shape.
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    pos_weight : array, optional
        Scales only the positive terms, for instance with a number for each class on the last axis.

    Examples
    --------
    >>> round(float(BCEWithLogits().forward([0.0, 1e4], [1, 1])), 4)
    0.3466
    """

    def __init__(
        self,
        weight: ArrayLike | None = None,
        *,
        reduction: str = "mean",
        pos_weight: ArrayLike | None = None,
    ) -> None:
        super().__init__(reduction)
        self.weight = weights_buffer(self, "weight", weight)
        self.pos_weight = weights_buffer(self, "pos_weight", pos_weight)

    def meaning(self) -> Meaning:
        return Meaning("logits", exclusive=False)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        output, target = paired(output, target)
        target = probabilities(target, "a target")
        positive = _scaled(target, "pos_weight", self.pos_weight) * pt.softplus(-output)
        return _scaled(positive + (1 - target) * pt.softplus(output), "weight", self.weight)
