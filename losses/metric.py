"""Losses that compare scores, or embeddings with their features on the last axis."""

from typing import Any

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.losses._common import paired, unpacked
from toolkit.modules.loss import Loss
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing.operands import tensor

TINY_SQUARE = 1e-12  # keeps the cosine of a zero vector finite


def _vectors(x: Symbol) -> Symbol:
    return checks.require(
        x, x.ndim > 0, "expected embeddings with a last axis of features, got shape {0}"
    )


def _with_signs(values: Symbol, target: Symbol) -> tuple[Symbol, Symbol]:
    message = "expected a target of shape {0}, got {1}"
    values, target = checks.require_same_shape(values, tensor(target), message)
    message = "expected a target of 1 or -1, got {value}"
    return values, checks.require(target, pt.eq(abs(target), 1), message)


class MarginRanking(Loss):
    """Teaches a model to score one item of each pair above the other, by at least `margin`.

    The output is the pair of scores ``(a, b)``. The target is 1 where a should be larger, and -1
    where b should. All three have the same shape, and each element's value is
    ``max(0, margin - target * (a - b))``. It can also be called as ``loss(a, b, target)``.
    """

    _harmless_target = 1

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = arguments.number(self, "margin", margin)

    def symb_forward(self, output: Any, target: Symbol, third: Symbol | None = None, /) -> Symbol:
        output, target = (output, target) if third is None else ((output, target), third)
        a, b = unpacked(output, "a, b")
        lead, target = _with_signs(pt.sub(*paired(a, b, "scores")), target)
        shortfall = self.margin - pt.switch(target > 0, lead, -lead)
        return pt.switch(shortfall < 0, 0, shortfall)


class CosineEmbedding(Loss):
    """Teaches a model to point similar items the same way, and others apart.

    The output is a pair ``(a, b)`` of embeddings, each ``(..., features)``, and the target has
    their leading axes. With cos the cosine of their angle, a pair's value is ``1 - cos`` for a
    target of 1, and ``max(0, cos - margin)`` for -1. It can also be called as
    ``loss(a, b, target)``.
    """

    _harmless_target = 1

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = arguments.number(self, "margin", margin, -1, 1)

    def symb_forward(self, output: Any, target: Symbol, third: Symbol | None = None, /) -> Symbol:
        output, target = (output, target) if third is None else ((output, target), third)
        a, b = unpacked(output, "a, b")
        a, b = paired(_vectors(a), b, "embeddings")
        lengths = ((a * a).sum(axis=-1) + TINY_SQUARE) * ((b * b).sum(axis=-1) + TINY_SQUARE)
        cosine = (a * b).sum(axis=-1) / pt.sqrt(lengths)
        cosine, target = _with_signs(cosine, target)
        return pt.switch(
            target > 0, 1 - cosine, pt.switch(cosine <= self.margin, 0, cosine - self.margin)
        )


class TripletMargin(Loss):
    """Teaches a model to put an anchor nearer to a positive example than to a negative one.

    The output is ``(anchor, positive, negative)``, each ``(..., features)``. A triplet's value is
    ``max(0, d(anchor, positive) - d(anchor, negative) + margin)``, where ``d(a, b)`` is the
    `p`-norm of ``a - b + eps``. With `swap`, the negative's distance is to the nearer of the other
    two.

    The target is ignored, so pass None. It can also be called as
    ``loss(anchor, positive, negative)``.
    """

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction)
        self.margin = arguments.number(self, "margin", margin, 0)
        self.p = arguments.number(self, "p", p, 1)
        self.eps, self.swap = arguments.number(self, "eps", eps, 0), bool(swap)

    def _distance(self, a: Symbol, b: Symbol) -> Symbol:
        total = (abs(pt.sub(*paired(_vectors(a), b, "embeddings")) + self.eps) ** self.p).sum(
            axis=-1
        )
        return pt.switch(total <= 0, 0, pt.switch(total <= 0, 1, total) ** (1 / self.p))

    def symb_forward(
        self, output: Any, target: Symbol | None = None, third: Symbol | None = None, /
    ) -> Symbol:
        parts = output if third is None else (output, target, third)
        anchor, positive, negative = unpacked(parts, "anchor, positive, negative")
        far = self._distance(anchor, negative)
        far = pt.minimum(far, self._distance(positive, negative)) if self.swap else far
        shortfall = self._distance(anchor, positive) - far + self.margin
        return pt.switch(shortfall <= 0, 0, shortfall)
