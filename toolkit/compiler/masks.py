"""Takes the masks of attention apart, so that a causal one needs no entry for each pair."""

import math
from typing import Any

import pytensor.tensor as pt
from pytensor.scalar.basic import AND, EQ, GE, GT, LE, LT, NEQ, OR, Cast, Invert, Mul, Switch
from pytensor.tensor.basic import ARange
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from toolkit.compiler.patterns import LONGEST_CHAIN, argument, filling, operands, taken_from_one
from toolkit.graph.nodes import Symbol, is_made_by
from toolkit.graph.static import number
from toolkit.ops import checks
from toolkit.ops.attention import Kind, Mask

Part = tuple[Kind, Symbol]

# ``key < x`` covers nothing from x + 0 on, and so on: whether it holds below the limit, and that.
_COMPARISONS = {LT: (True, 0), LE: (True, 1), GE: (False, 0), GT: (False, 1)}
_MIRRORED = {LT: GT, LE: GE, GE: LE, GT: LT}


def _opened(x: Symbol) -> Symbol:
    """`x` with an elementwise node on top, if there is one under its checks and transpositions."""
    x = checks.unchecked(x)[0]
    if not is_made_by(x, DimShuffle):
        return x
    source = _opened(x.owner.inputs[0])
    if not (source.owner and isinstance(source.owner.op, Elemwise)):
        return x
    order = x.owner.op.new_order
    return source.owner.op(*(y.dimshuffle(order) for y in source.owner.inputs))


def _is_zero_or_one(x: Symbol) -> bool:
    source = argument(_opened(x), Cast)
    return (x if source is None else source).dtype == "bool"


def _counts_keys(x: Symbol) -> bool:
    """Whether it is 0, 1, 2... along its last axis, and has no other."""
    if x.type.broadcastable != (*[True] * (x.ndim - 1), False):
        return False
    while is_made_by(x, DimShuffle):
        x = x.owner.inputs[0]
    bounds = operands(x, ARange)
    return bool(bounds) and x.dtype == "int64" and (number(bounds[0]), number(bounds[2])) == (0, 1)


def _limit(x: Symbol, covers: bool) -> Symbol | None:
    kind = next((kind for kind in _COMPARISONS if is_made_by(x, kind)), None)
    if kind is None:
        return None
    left, right = x.owner.inputs
    for keys, bound, own in ((left, right, kind), (right, left, _MIRRORED[kind])):
        holds_below, shift = _COMPARISONS[own]
        is_whole = bound.dtype.startswith("int") and bound.type.broadcastable[-1]
        if _counts_keys(keys) and is_whole and holds_below != covers:
            return pt.minimum(bound.astype("int64"), 2**62) + shift
    return None


def _same_truth(x: Symbol) -> tuple[Symbol, bool] | None:
    """A simpler array that is nonzero where `x` is, or else, with False, where it is not."""
    if is_made_by(x, Invert) and x.dtype == "bool":
        return x.owner.inputs[0], False
    if (y := argument(x, Cast)) is not None and "bool" in (x.dtype, y.dtype):
        return y, True
    if (y := taken_from_one(x)) is not None and _is_zero_or_one(y):
        return y, False
    if (pair := operands(x, EQ) or operands(x, NEQ)) and number(pair[1]) == 0:
        return pair[0], is_made_by(x, NEQ)
    if len(pair := operands(x, Mul)) == 2 and filling(pair[0]) == 1:  # as in tril(ones(...))
        return pair[1], True
    if triple := operands(x, Switch):
        yes, no = map(filling, triple[1:])
        if None not in (yes, no) and bool(yes) != bool(no):
            return triple[0], bool(yes)
    return None


def _parts(mask: Symbol, covers: bool, depth: int) -> list[Part]:
    """Masks that together cover the keys for which the truth of `mask` is `covers`."""
    x = _opened(mask)
    if (limit := _limit(x, covers)) is not None:
        return [(Kind.LIMIT, limit)]
    if depth and (same := _same_truth(x)):
        return _parts(same[0], covers == same[1], depth - 1)
    if depth and x.dtype == "bool" and (both := operands(x, OR if covers else AND)):
        return [part for y in both for part in _parts(y, covers, depth // 2)]
    return [(Kind.TRUE if covers else Kind.FALSE, mask.astype("bool"))]


def covering(mask: Mask, values: Symbol, keys: Any) -> list[tuple[Mask, Symbol]]:
    """Masks that do what `mask` does. The last axis of `values` is for so many `keys`."""
    if mask.kind is not Kind.BIAS:
        parts = _parts(values, mask.kind is Kind.TRUE, LONGEST_CHAIN)
    else:
        choice = operands(_opened(values), Switch)
        fills = [*map(filling, choice[1:])]
        if fills not in ([0, -math.inf], [-math.inf, 0]):
            return [(mask, values)]
        parts = _parts(choice[0], fills[1] == 0, LONGEST_CHAIN)
    # The checks on the way to `values` still count, and so does its shape.
    lengths = checks.lengths(values)
    fits = values.type.broadcastable[-1] or checks.equal(lengths[-1:], [keys])
    masks = []
    for kind, x in parts:
        pairs = zip(checks.lengths(x), lengths, x.type.broadcastable, strict=True)
        same = [checks.equal([own], [full]) for own, full, is_one in pairs if not is_one]
        x = checks.require(x, checks.all_of([fits, *same]), "a mask has the wrong shape")
        masks.append((Mask(kind, mask.fill), x))
    return masks
