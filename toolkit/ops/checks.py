"""Checks on shapes and values, made while tracing where possible and otherwise on every call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.raise_op import CheckAndRaise

from toolkit.graph.nodes import Symbol, is_made_by, is_symbol, zeros
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.kernels.sizes import varies
from toolkit.ops.base import KernelOp, Lengths


class _Shown:
    """A shape in a message: ``{0}`` is all of it, and ``{0.last}`` its last valid index."""

    def __init__(self, shape: Sequence[int | None]) -> None:
        self.shape = tuple(shape)
        self.last = "?" if not shape or shape[-1] is None else shape[-1] - 1

    def __str__(self) -> str:
        return str(self.shape).replace("None", "?")


def _render(message: str, shapes: Sequence[Sequence[int | None]], value: object = "a value") -> str:
    return message.format(*map(_Shown, shapes), value=value)


class UnmetRequirementError(ValueError):
    """A check failed while tracing. Whoever knows the real shapes can `restate` it with them."""

    def __init__(self, message: str, shown: Sequence[Symbol] = ()) -> None:
        super().__init__(_render(message, [x.type.shape for x in shown]) if shown else message)
        self.template, self.shown = message, shown

    def restate(self, shapes: Sequence[Sequence[int]]) -> str:
        return _render(self.template, shapes)


@dataclass(frozen=True)
class Require(KernelOp):
    """The identity on its first input, provided that all of its second is true."""

    message: str
    known: tuple[int | None, ...]  # lengths that the check establishes

    shape_only = slice(2, None)

    def definition(self, x: Symbol, condition: Symbol, *others: Symbol) -> list[Symbol]:
        message = _render(self.message, [shown.type.shape for shown in (x, *others)])
        return [CheckAndRaise(ValueError, message)(x, condition.all())]

    def shapes(self, x: Lengths, *others: Lengths) -> list[Lengths]:
        return [[old if new is None else new for old, new in zip(x, self.known, strict=True)]]

    def has_kernel(self, node: Any) -> bool:
        return True

    def forward(self, plan: Plan, x: Array, condition: Array, *others: Array) -> list[Array]:
        has_fixed_shape = not any(map(varies, (*condition.shape, condition.start)))
        known = condition.known() if has_fixed_shape else None
        if known is None:
            plan.check(condition)
        elif not all(known.flat):
            raise ValueError(_render(self.message, [shown.shape for shown in (x, *others)]))
        return [x]

    def perform(self, node: Any, inputs: Sequence[Any], output_storage: Any) -> None:
        x, condition, *others = inputs
        if not np.all(condition):
            value = x[~condition][0] if np.shape(condition) == x.shape else "a value"
            raise ValueError(_render(self.message, [shown.shape for shown in (x, *others)], value))
        output_storage[0][0] = x.copy()

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        return [cotangents[0], *(DisconnectedType()() for _ in inputs[1:])]


class RequireFinite(Require):
    """A check on a loss, whose failure `diagnosis` traces back to its source."""


class RequireFiniteGradient(Require):
    """A check on the norm of gradients, its third input, whose failure `blame` traces back."""


def require(
    x: Symbol, condition: Any, message: str, *others: Symbol, known: Sequence[int | None] = ()
) -> Symbol:
    """`x`, but using it raises ValueError unless all of `condition` (a bool or symbol) is true.

    In `message`, ``{0}``, ``{1}``... stand for the shapes of `x` and `others`. Where `condition` is
    shaped like `x`, ``{value}`` is the first element that fails it.
    """
    if is_symbol(condition):
        op = Require(message, tuple(known) or (None,) * x.ndim)
        return op(x, condition.astype("bool"), *others)
    if not condition:
        raise UnmetRequirementError(message, (x, *others))
    return x


def unchecked(x: Symbol) -> tuple[Symbol, Callable[[Symbol], Symbol]]:
    """`x` from before its checks, and a function that gives the same checks to a like array."""
    if not is_made_by(x, Require):
        return x, lambda other: other
    inner, check = unchecked(x.owner.inputs[0])
    return inner, lambda other: x.owner.op(check(other), *x.owner.inputs[1:])


def length(x: Symbol, axis: int) -> Any:
    """The length of an axis: an int if it is known while tracing, else a symbol."""
    known = x.type.shape[axis]
    return x.shape[axis] if known is None else known


def lengths(x: Symbol) -> list[Any]:
    return [length(x, axis) for axis in range(x.ndim)]


def equal(left: Sequence[Any], right: Sequence[Any]) -> Any:
    """Whether two lists of lengths are equal, as a condition for `require`."""
    if len(left) != len(right):
        return False
    pairs = zip(left, right, strict=True)
    return all_of([pt.eq(a, b) if is_symbol(a) or is_symbol(b) else a == b for a, b in pairs])


def all_of(conditions: Sequence[Any]) -> Any:
    if not all(c for c in conditions if not is_symbol(c)):
        return False
    return reduce(and_, symbols) if (symbols := list(filter(is_symbol, conditions))) else True


def require_length(
    x: Symbol, axis: int, expected: int, message: str, has_rank: bool = True
) -> Symbol:
    """`x`, checked to have an `axis` of the `expected` length, and for `has_rank`."""
    require(x, has_rank and -x.ndim <= axis < x.ndim, message)
    known = [expected if i == axis % x.ndim else None for i in range(x.ndim)]
    return require(x, equal([length(x, axis)], [expected]), message, known=known)


def require_same_shape(x: Symbol, y: Symbol, message: str) -> tuple[Symbol, Symbol]:
    """`x` and `y`, checked to have one shape."""
    same = equal(lengths(x), lengths(y))
    require(x, same is not False, message, y)
    known = [a if b is None else b for a, b in zip(x.type.shape, y.type.shape, strict=True)]
    swapped = message.format("{1}", "{0}")
    return require(x, same, message, y, known=known), require(y, same, swapped, x, known=known)


def for_leading_axes(weights: Symbol, like: Symbol) -> Symbol:
    """Weights for the leading axes of `like`, checked and shaped to broadcast."""
    message = "expected weights for the leading axes of shape {1}, got shape {0}"
    fits = equal(lengths(weights), lengths(like)[: weights.ndim])
    return pt.shape_padright(require(weights, fits, message, like), like.ndim - weights.ndim)


def require_labels(
    scores: Symbol, labels: Symbol, axis: int, message: str, exempt: int | None = None
) -> tuple[Symbol, Symbol]:
    """`scores` with their classes last, and int64 `labels`, checked to name one for each row."""
    shape = lengths(scores)
    classes = shape.pop(axis)
    scores = require(scores, equal(shape, lengths(labels)), message, labels)
    message = "expected whole labels from 0 to {1.last}, got {value}"
    return pt.moveaxis(scores, axis, -1), require_indices(labels, classes, message, exempt)


def require_indices(indices: Symbol, count: Any, message: str, exempt: int | None = None) -> Symbol:
    """`indices` as int64, checked to be whole numbers in ``[0, count)`` or else `exempt`.

    In `message`, ``{1.last}`` is the largest valid index.
    """
    if not indices.dtype.startswith("float"):
        indices = indices.astype("int64")
    valid = (indices >= 0) & (indices < count)
    if indices.dtype != "int64":
        valid &= pt.eq(indices, pt.floor(indices))
    if exempt is not None:
        valid |= pt.eq(indices, exempt)
    return require(indices, valid, message, zeros((count,), dtype="bool")).astype("int64")
