"""Recognising the parts of formulas. Each function looks at a bounded neighbourhood."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from pytensor.gradient import DisconnectedGrad, ZeroGrad
from pytensor.graph import Apply
from pytensor.scalar.basic import (
    Add,
    Cast,
    Mul,
    Neg,
    Pow,
    Reciprocal,
    Second,
    Sqr,
    Sqrt,
    Sub,
    TrueDiv,
)
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.math import Max, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from toolkit.compiler.axes import Axes, axes_of
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_made_by, reapply, standing_in
from toolkit.graph.static import measured_axis, number
from toolkit.ops.checks import Require
from toolkit.ops.take import Take

LONGEST_CHAIN = 8  # of nodes that are looked through

REARRANGING = (
    DimShuffle,
    Reshape,
    SpecifyShape,
    Require,
    Subtensor,
    Take,
    *internals.ADVANCED_READS,
)


def operands(x: Symbol, kind: type) -> Sequence[Symbol]:
    """The inputs of the node that gives `x`, if its op or scalar op is of that class."""
    return x.owner.inputs if is_made_by(x, kind) else ()


def argument(x: Symbol | None, kind: type) -> Symbol | None:
    return x.owner.inputs[0] if x is not None and is_made_by(x, kind) else None


def beside(x: Symbol, kind: type, value: float) -> Symbol | None:
    """`y`, if `x` is the sum or product of `y` and that number, in either order."""
    pair = operands(x, kind)
    if len(pair) != 2:
        return None
    return next((y for y, other in (pair, pair[::-1]) if number(other) == value), None)


def negated(x: Symbol | None) -> Symbol | None:
    """`y`, if `x` is ``-y`` or ``0 - y``."""
    if x is not None and (pair := operands(x, Sub)) and number(pair[0]) == 0:
        return pair[1]
    return argument(x, Neg)


def taken_from_one(x: Symbol) -> Symbol | None:
    """`y`, if `x` is ``1 - y``."""
    if (pair := operands(x, Sub)) and number(pair[0]) == 1:
        return pair[1]
    return negated(beside(x, Add, 1))


def less_one(x: Symbol) -> Symbol | None:
    """`y`, if `x` is ``y - 1``."""
    if (pair := operands(x, Sub)) and number(pair[1]) == 1:
        return pair[0]
    return beside(x, Add, -1)


def base_of(x: Symbol, exponent: float) -> Symbol | None:
    """`y`, if `x` is `y` to that power in any spelling."""
    if (pair := operands(x, Pow)) and number(pair[1]) == exponent:
        return pair[0]
    if exponent == 2 and len(pair := operands(x, Mul)) == 2 and pair[0] is pair[1]:
        return pair[0]
    kind = {2: Sqr, 0.5: Sqrt, -1: Reciprocal}.get(exponent)
    if exponent == -1 and (pair := operands(x, TrueDiv)) and number(pair[0]) == 1:
        return pair[1]
    return kind and argument(x, kind)


def beneath(x: Symbol) -> tuple[Symbol, Callable[[Symbol], Symbol]]:
    """What `x` picks or rearranges, and a function that does the same to a like array."""
    chain: list[Apply] = []
    while len(chain) < LONGEST_CHAIN and x.owner and isinstance(x.owner.op, REARRANGING):
        chain.append(x.owner)
        x = x.owner.inputs[0]

    def again(y: Symbol) -> Symbol:
        for node in reversed(chain):
            (y,) = reapply(node, [standing_in(y, node.inputs[0]), *node.inputs[1:]])
        return y

    return x, again


def lengths_in(x: Symbol) -> list[tuple[Symbol, int]]:
    """The arrays and axes whose lengths `x` is the product of, if it is one."""
    while is_made_by(x, DimShuffle) or is_made_by(x, Cast):
        x = x.owner.inputs[0]
    factors = operands(x, Mul) or [x]
    measured = [found for found in map(measured_axis, factors) if found]
    return measured if len(measured) == len(factors) else []


def _counts(divisor: Symbol, x: Symbol, axes: Axes) -> bool:
    """Whether it is the number of terms in a sum of `x` over `axes`."""
    known = [x.type.shape[axis] for axis in axes]
    if None not in known and number(divisor) == prod(known):
        return True
    measured = lengths_in(divisor)
    return len(measured) == len(axes) and set(measured) == {(x, axis) for axis in axes}


def reduction(y: Symbol, kind: type[CAReduce], is_mean: bool = False) -> tuple[Symbol, Axes] | None:
    """`x` and `axes`, if `y` reduces `x` over `axes` and keeps those with a length of 1."""
    orders, divisors = [], []
    for _ in range(LONGEST_CHAIN):
        if is_made_by(y, DimShuffle):
            orders.append(y.owner.op.new_order)
        elif is_mean and is_made_by(y, TrueDiv):
            divisors.append(y.owner.inputs[1])
        else:
            break
        y = y.owner.inputs[0]
    if not (y.owner and isinstance(y.owner.op, kind)) or len(divisors) != is_mean:
        return None
    (x,) = y.owner.inputs
    axes = axes_of(y.owner.op.axis, x.ndim)
    places: list[int | str] = [axis for axis in range(x.ndim) if axis not in axes]
    for order in reversed(orders):
        places = [i if i == "x" else places[i] for i in order]
    is_kept = len(places) == x.ndim and all(
        place == ("x" if axis in axes else axis) for axis, place in enumerate(places)
    )
    is_whole = is_kept and x.dtype == y.dtype and all(_counts(n, x, axes) for n in divisors)
    return (x, axes) if is_whole else None


def mean_of(y: Symbol) -> tuple[Symbol, Axes] | None:
    return reduction(y, Sum, is_mean=True)


def unshifted(x: Symbol, axes: Axes) -> Symbol:
    """`y` if `x` is ``y - y.max(axes)``, and else `x`."""
    if not (pair := operands(x, Sub)):
        return x
    y, top = pair
    top = (
        top.owner.inputs[0]
        if is_made_by(top, DisconnectedGrad) or is_made_by(top, ZeroGrad)
        else top
    )
    return y if reduction(top, Max) == (y, axes) else x


def filling(x: Symbol) -> Any:
    """The number that `x` is, or that it is filled with; or None."""
    while is_made_by(x, DimShuffle):
        x = x.owner.inputs[0]
    return number((operands(x, Alloc)[:1] or operands(x, Second)[1:] or [x])[0])


def is_zeros(x: Symbol) -> bool:
    return bool(filling(x) == 0)
