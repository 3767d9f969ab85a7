"""Losses made of other losses."""

from collections.abc import Mapping, Sequence
from typing import Any

import pytensor.tensor as pt

from toolkit import tracing
from toolkit.graph import internals, tree
from toolkit.graph.nodes import Symbol, is_symbol, next_state
from toolkit.losses.penalty import Penalty
from toolkit.modules.cost import LossFunction, checked_cost, loss_key, scalar_cost
from toolkit.modules.heads import HeadFinder
from toolkit.modules.loss import Loss, Terms, counted, shares_of
from toolkit.modules.meaning import Head
from toolkit.ops import checks
from toolkit.tracing.operands import floating, tensor


class Weighted(Loss):
    """Gives each value of another loss its own weight.

    Its target is the pair ``(target, weights)``. The weights have the leading axes of the unreduced
    loss, such as ``(batch,)`` or ``(batch, time)``, and must not be negative. It has the reduction
    of `loss`, and the mean is ``sum(weights * values) / sum(weights)``. Where a weight is 0 the
    target may hold anything, even NaN or an impossible label.

    Examples
    --------
    >>> from toolkit.losses import L1
    >>> float(Weighted(L1()).forward([0.0, 0.0], ([1.0, 5.0], [3, 1])))
    2.0
    """

    def __init__(self, loss: LossFunction) -> None:
        super().__init__()
        loss_key(loss)
        self.loss = loss
        self.reduction, self.reductions = (
            (loss.reduction, loss.reductions)
            if isinstance(loss, Loss)
            else ("mean", Loss.reductions)
        )

    def _checked(self, weights: Symbol) -> Symbol:
        is_valid = (weights >= 0) & ~pt.isinf(weights)
        return checks.require(
            weights, is_valid, "expected weights that are finite and not negative, got {value}"
        )

    def _unpacked(self, target: Any) -> tuple[Any, Any]:
        if not (isinstance(target, tuple | list) and len(target) == 2):
            raise TypeError("expected the target as a pair (target, weights)")
        return target[0], target[1]

    def symb_forward(self, output: Any, target: Any) -> Symbol:
        target, weights = self._unpacked(target)
        return _weighted(self.loss, output, target, *floating(self._checked(tensor(weights))))

    def _heads(self, find: HeadFinder, output: Any, target: Any) -> list[Head]:
        target, weights = self._unpacked(target)
        return [head.weighted(weights) for head in find(self.loss, output, target)]


def _defused(target: Symbol, weights: Symbol, harmless: float = 0) -> Symbol:
    """The target, with a value that the loss accepts wherever the weight is 0."""
    if target.ndim < weights.ndim:
        return target
    counts = checks.for_leading_axes(weights, target) > 0
    return pt.switch(counts, target, pt.constant(harmless, dtype=target.dtype))


def _defused_if_it_fits(part: Any, weights: Symbol) -> Any:
    """A target of several arrays may have some that do not follow the weights' axes."""
    if not is_symbol(part):
        return part
    fits = checks.equal(checks.lengths(weights), checks.lengths(part)[: weights.ndim])
    if not is_symbol(fits):
        return _defused(part, weights) if fits else part
    return internals.ifelse(fits, [next_state(_defused(part, weights), part)], [part])[0]


def _defused_for(loss: LossFunction, output: Any, target: Any, weights: Symbol) -> Any:
    if not is_symbol(target):
        return tree.map_with_paths(lambda _, part: _defused_if_it_fits(part, weights), target)
    find_axis = getattr(loss, "_probability_axis", None)
    if (axis := find_axis(tensor(output), target) if find_axis else None) is None:
        return _defused(target, weights, getattr(loss, "_harmless_target", 0))
    return pt.moveaxis(_defused(pt.moveaxis(target, axis, -1), weights), -1, axis)


def _weighted(loss: LossFunction, output: Any, target: Any, weights: Symbol) -> Symbol:
    """The unreduced values or, for a sum of losses, the sum with each reduced in its own way."""
    if isinstance(loss, Terms):

        def cost_of(term: LossFunction, output: Any, target: Any) -> Symbol:
            if isinstance(term, Penalty):
                return scalar_cost(term, output, target)
            return scalar_cost(Weighted(term), output, (target, weights))

        return loss._total(cost_of, output, target)
    if isinstance(loss, Weighted):
        target, inner = loss._unpacked(target)
        (inner,) = floating(loss._checked(_defused(tensor(inner), weights)))
        low, high = sorted((inner, weights), key=lambda x: x.ndim)
        return _weighted(loss.loss, output, target, checks.for_leading_axes(low, high) * high)
    function = loss.symb_forward if isinstance(loss, Loss) else loss
    values = checked_cost(function, output, _defused_for(loss, output, target, weights))
    if values.ndim < weights.ndim:
        message = (
            "the loss gives values of shape {0}, too few for weights of shape {1}; it must "
            "not reduce them itself"
        )
        checks.require(values, False, message, weights)
    weights = checks.for_leading_axes(weights, values)
    return counted(pt.switch(weights > 0, values, 0) * weights, shares_of(values) * weights)


class Masked(Weighted):
    """Counts only some values of another loss, such as those that are not padding.

    Its target is the pair ``(target, mask)``, where True or 1 marks what counts. The mask has the
    leading axes of the unreduced loss, such as ``(batch, time)``. The mean is over the marked
    values alone, and elsewhere the target may hold anything.

    Examples
    --------
    >>> from toolkit.losses import L1
    >>> float(Masked(L1()).forward([0.0, 0.0], ([1.0, 5.0], [True, False])))
    1.0
    """

    def _checked(self, weights: Symbol) -> Symbol:
        return checks.require(
            weights,
            pt.eq(weights, 0) | pt.eq(weights, 1),
            "expected a mask of booleans, got {value}",
        )


class WeightedSum(Terms):
    """Adds up one loss for each of a model's several outputs.

    The result is the scalar sum of ``weights[k] * losses[k](output[k], target[k])`` over all k.

    Parameters
    ----------
    losses : list or dict of losses
        The output and the target are indexed in the same way. If either is a single array, every
        loss gets that array.
    weights : list or dict, optional
        A number or a scalar `Buffer` for each loss, by default 1.

    Examples
    --------
    >>> from toolkit.losses import L1, MSE
    >>> loss = WeightedSum({"a": MSE(), "b": L1()}, {"a": 1, "b": 0.5})
    >>> float(loss.forward({"a": [3.0], "b": [4.0]}, [0.0]))
    11.0
    """

    def __init__(
        self,
        losses: Sequence[LossFunction] | Mapping[str, LossFunction],
        weights: Sequence[Any] | Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(losses, Mapping | list | tuple) or not losses:
            raise TypeError(
                f"{type(self).__name__}: expected a list or dict of losses, got {losses!r}"
            )
        self.keys: tuple[Any, ...] = (
            tuple(losses) if isinstance(losses, Mapping) else tuple(range(len(losses)))
        )
        with tracing.located(type(self).__name__, None):
            factors = self._items("weights", 1 if weights is None else weights)
        super().__init__(self._items("losses", losses), factors)

    def _items(self, name: str, nest: Any) -> list[Any]:
        if not isinstance(nest, Mapping | list | tuple):
            return [nest] * len(self.keys)
        keys = tuple(nest) if isinstance(nest, Mapping) else tuple(range(len(nest)))
        may_have_more = isinstance(nest, Mapping) and name != "weights"
        if not set(self.keys) <= set(keys) or (len(keys) > len(self.keys) and not may_have_more):
            raise ValueError(f"expected {name} with the items {self.keys}, got {keys}")
        return [nest[key] for key in self.keys]

    def _operands(self, output: Any, target: Any) -> list[tuple[Any, Any]]:
        return list(
            zip(self._items("an output", output), self._items("a target", target), strict=True)
        )

    def _heads(self, find: HeadFinder, output: Any, target: Any) -> list[Head]:
        parts = zip(self.keys, self.losses, self._operands(output, target), strict=True)
        return [
            head._replace(name=f"{key}_{head.name}" if head.name else str(key))
            for key, loss, operands in parts
            for head in find(loss, *operands)
        ]
