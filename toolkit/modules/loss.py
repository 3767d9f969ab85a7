"""Loss, the base class of every loss, and sums of losses."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import pytensor.tensor as pt
from pytensor.tensor.elemwise import Elemwise

from toolkit.graph.nodes import Symbol, is_float, is_symbol
from toolkit.modules.cost import LossFunction, loss_key, scalar_cost
from toolkit.modules.heads import HeadFinder, noted
from toolkit.modules.meaning import Head, Meaning, meaning_of
from toolkit.modules.module import Module
from toolkit.modules.terms import is_described, reduced
from toolkit.support import arguments


def counted(values: Symbol, shares: Symbol) -> Symbol:
    """Unreduced values whose mean divides by the sum of `shares`, not by their number."""
    values = values.copy()
    values.tag.shares = shares
    return values


def _own_shares(values: Symbol) -> Symbol | None:
    """Those that `counted` gave, through the elementwise arithmetic that a subclass has added."""
    waiting, seen = [values], {values}
    for y in waiting:
        if y.ndim != values.ndim or (y is not values and hasattr(y.tag, "is_result")):
            continue
        if hasattr(y.tag, "shares"):
            return cast(Symbol, y.tag.shares)
        if y.owner and isinstance(y.owner.op, Elemwise):
            waiting += (new := [x for x in y.owner.inputs if x not in seen])
            seen.update(new)
    return None


def shares_of(values: Symbol) -> Symbol:
    shares = _own_shares(values)
    return pt.ones_like(values) * (1 if shares is None else shares)


class Loss(Module):
    """The base class of all losses.

    A subclass writes ``symb_forward(output, target)``, which returns a scalar or an array of values
    that are still to be reduced. Calling a loss gives the reduced result: a symbol for symbols, and
    an array for arrays. Losses can be added, and multiplied by a number or a scalar `Buffer`.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    """

    reduction = "mean"
    reductions: tuple[str, ...] = ("mean", "sum", "none")

    __array_ufunc__ = None  # so that a NumPy number times a loss comes to __rmul__

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = arguments.one_of(self, "reduction", reduction, self.reductions)

    def _symbolic(self, *inputs: Any, **named: Any) -> Symbol:
        with noted(self, inputs):
            values = self.symb_forward(*inputs, **named)
        if not is_symbol(values):
            raise TypeError(
                f"expected a symbol from {type(self).__name__}.symb_forward, got "
                f"{type(values).__name__}"
            )
        reduction = arguments.one_of(self, "reduction", self.reduction, self.reductions)
        shares = _own_shares(values)
        if reduction == "none":
            if shares is not None:  # what others make of these is theirs to count
                values = counted(values, shares)
                values.tag.is_result = True
            return values
        is_reduced = not values.ndim and is_float(values) and not hasattr(values.tag, "shares")
        if is_reduced and (reduction != "sum" or is_described(values)):
            return values
        if reduction == "sum":
            return reduced(values.sum() if values.ndim else values.copy(), "sum")
        count = shares_of(values).sum() if shares is not None else values.size
        if reduction == "batchmean" and values.ndim:
            count = count * values.shape[0] / values.size
        cost = values.sum() / pt.switch(count > 0, count, 1)
        return reduced(cost, "mean", count) if values.ndim else cost

    def meaning(self) -> Meaning:
        """Returns a `Meaning`, which tells metrics how to read the output and the target.

        Override it in a loss of your own, to say for instance that the output holds logits.
        """
        return meaning_of(self)

    def _heads(self, find: HeadFinder, output: Any, target: Any) -> list[Head] | None:
        """What metrics get of a batch's arrays, if it says. A wrapper asks the losses in it."""
        says = type(self).meaning is not Loss.meaning
        return [Head(output, target, type(self).meaning(self))] if says else None

    def __add__(self, other: LossFunction) -> "Loss":
        return Terms([self, other], [1, 1])

    def __radd__(self, other: Any) -> "Loss":
        return self if isinstance(other, int) and other == 0 else Terms([other, self], [1, 1])

    def __mul__(self, factor: Any) -> "Loss":
        return Terms([self], [factor])

    __rmul__ = __mul__

    def extra_repr(self) -> str:
        return f"reduction={self.reduction!r}"


class Terms(Loss):
    """A weighted sum of losses, which by default all get the whole output and target."""

    def __init__(self, losses: Sequence[LossFunction], weights: Sequence[Any]) -> None:
        super().__init__()
        for loss in losses:
            loss_key(loss)
        self.losses = list(losses)
        self.weights = [
            w if is_symbol(w) and not w.ndim else arguments.number(self, "weight", w)
            for w in weights
        ]

    def _operands(self, output: Any, target: Any) -> list[tuple[Any, Any]]:
        return [(output, target)] * len(self.losses)

    def symb_forward(self, output: Any = None, target: Any = None) -> Symbol:
        return self._total(scalar_cost, output, target)

    def _total(self, cost_of: Callable[..., Symbol], output: Any, target: Any) -> Symbol:
        terms = zip(self.weights, self.losses, self._operands(output, target), strict=True)
        return pt.add(*(weight * cost_of(loss, *operands) for weight, loss, operands in terms))

    def _heads(self, find: HeadFinder, output: Any, target: Any) -> list[Head]:
        return [head for loss in self.losses for head in find(loss, output, target)]

    def extra_repr(self) -> str:
        return f"weights={self.weights}"
