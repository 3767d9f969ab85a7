"""How a cost grows with its batch, which says how to join it with the costs of other batches."""

from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant
from pytensor.scalar import basic as scalar

from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_made_by, is_symbol


class Reduction(NamedTuple):
    """What a loss notes in its cost's tag."""

    kind: str | None = None  # "mean" or "sum". A cost that does not say is a mean over rows.
    divisor: Symbol | None = None  # what a mean has divided by


class Term(NamedTuple):
    """One of the parts that add up to a cost."""

    value: Symbol
    divisor: Symbol | None  # None for a sum


class Share(NamedTuple):
    """How much a batch's cost, taken as a whole, counts among those of other batches."""

    weight: Any
    kind: str  # "mean", "sum" or "mixed"

    @property
    def in_a_mean(self) -> Any:
        """Its weight in a mean of costs. A sum has its batch's size in it already."""
        return self.weight if self.kind == "mean" else 1


def reduced(cost: Symbol, kind: str, divisor: Symbol | None = None) -> Symbol:
    cost.tag.reduction = Reduction(kind, divisor)
    return cost


def _is_factor(x: Symbol) -> bool:
    """Whether it is the same for all batches. The search ends at the first input."""
    waiting, seen = [x], {x}
    while waiting:
        if (y := waiting.pop()).owner:
            waiting += (new := [z for z in y.owner.inputs if z not in seen])
            seen.update(new)
        elif not isinstance(y, Constant | SharedVariable):
            return False
    return True


def _addends(y: Symbol) -> list[tuple[Any, Symbol]]:
    """The factors and values whose products add up to `y`, if its node is linear in them."""
    inputs = y.owner.inputs if y.owner else []
    if is_made_by(y, scalar.Add) or is_made_by(y, ViewOp):
        return [(1, x) for x in inputs]
    if is_made_by(y, scalar.Cast) and y.dtype.startswith("float"):
        return [(1, inputs[0])]
    if is_made_by(y, scalar.Sub) or is_made_by(y, scalar.Neg):
        return [*((1, x) for x in inputs[:-1]), (-1, inputs[-1])]
    if is_made_by(y, scalar.TrueDiv) and _is_factor(inputs[1]):
        return [(1 / inputs[1].astype(y.dtype), inputs[0])]
    if is_made_by(y, scalar.Mul) and len(inputs) == 2:
        return [(a, b) for a, b in (inputs, inputs[::-1]) if _is_factor(a)][:1]
    return []


def _parts(cost: Symbol) -> list[tuple[Symbol, Reduction]]:
    """The losses that were scaled and added to give `cost`, by operators or by a wrapper."""
    found, waiting = [], [(pt.ones((), cost.dtype), cost)]
    while waiting:
        factor, y = waiting.pop()
        reduction = getattr(y.tag, "reduction", Reduction())
        if addends := [] if reduction.kind else _addends(y):
            waiting += [(factor * own, x) for own, x in reversed(addends)]
        else:
            found.append((factor * y, reduction))
    return found


def is_described(cost: Symbol) -> bool:
    return any(reduction.kind for _, reduction in _parts(cost))


def rows_of(batch: Any) -> Symbol:
    arrays = [x for x in tree.leaves_by_path(batch).values() if is_symbol(x) and x.ndim]
    return pt.as_tensor_variable(arrays[0].shape[0] if arrays else 1)


def terms_of(cost: Symbol, batch: Any) -> list[Term]:
    """All that is not described, penalties included, makes one mean over the batch's rows."""
    parts = _parts(cost)
    terms = [Term(value, how.divisor) for value, how in parts if how.kind]
    others = [value for value, how in parts if not how.kind] if terms else [cost]
    return [*terms, Term(pt.add(*others), rows_of(batch))] if others else terms


def share_of(cost: Symbol, batch: Any) -> Share:
    """One weight serves several means exactly only if their divisors keep in proportion."""
    reductions = [how for _, how in _parts(cost)]
    kinds = {how.kind for how in reductions}
    if "sum" in kinds:
        return Share(rows_of(batch), "sum" if len(kinds) == 1 else "mixed")
    divisors = [how.divisor for how in reductions if how.kind]
    return Share(pt.add(*divisors) if divisors else rows_of(batch), "mean")
