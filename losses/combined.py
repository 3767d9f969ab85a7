"""Losses made of other losses."""

from collections.abc import Mapping, Sequence
from typing import Any

import pytensor.tensor as pt

from toolkit import tracing
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.modules.cost import LossFunction, checked_cost, loss_key
from toolkit.modules.loss import Loss, Terms, counted, shares_of
from toolkit.ops import checks
from toolkit.tracing.operands import floating, tensor


class Weighted(Loss):
    """Weights the values of another loss. Its target is ``(target, weights)``.

    The weights have the shape of the leading axes of the unreduced loss: one for each sample, for
    each step of each sample, and so on. The mean divides by their sum. Where a weight is 0 the
    target may hold anything, a NaN or an impossible label included.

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

    def _defused(self, output: Any, target: Any, weights: Symbol) -> Any:
        """The target, with a value that the loss accepts wherever the weight is 0."""
        if not is_symbol(target) or target.ndim < weights.ndim:
            return target
        find_axis = getattr(self.loss, "_probability_axis", None)
        axis = find_axis(tensor(output), target) if find_axis else None
        moved = target if axis is None else pt.moveaxis(target, axis, -1)
        harmless = pt.constant(getattr(self.loss, "_harmless_target", 0), dtype=target.dtype)
        moved = pt.switch(checks.for_leading_axes(weights, moved) > 0, moved, harmless)
        return moved if axis is None else pt.moveaxis(moved, -1, axis)

    def symb_forward(self, output: Any, target: Any) -> Symbol:
        if not (isinstance(target, tuple | list) and len(target) == 2):
            raise TypeError("expected the target as a pair (target, weights)")
        (weights,) = floating(self._checked(tensor(target[1])))
        function = self.loss.symb_forward if isinstance(self.loss, Loss) else self.loss
        values = checked_cost(function, output, self._defused(output, target[0], weights))
        if values.ndim < weights.ndim:
            message = (
                "the loss gives values of shape {0}, too few for weights of shape {1}; it must "
                "not reduce them itself"
            )
            checks.require(values, False, message, weights)
        weights = checks.for_leading_axes(weights, values)
        return counted(pt.switch(weights > 0, values, 0) * weights, shares_of(values) * weights)


class Masked(Weighted):
    """`Weighted` by a mask, where True or 1 marks what counts: ``(target, mask)``."""

    def _checked(self, weights: Symbol) -> Symbol:
        return checks.require(
            weights,
            pt.eq(weights, 0) | pt.eq(weights, 1),
            "expected a mask of booleans, got {value}",
        )


class WeightedSum(Terms):
    """Adds up a loss for each of several outputs.

    Parameters
    ----------
    losses : list or dict of losses
        Each gets the like item of the output and of the target. A lone array goes to all.
    weights : list or dict, of numbers or scalar buffers, default 1 each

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
