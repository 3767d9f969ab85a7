"""Finds attention, however it is spelt, and makes one op of it.

The search starts at a product and walks back: through dropout to a softmax, and on through masks
and factors to another product. On the way each axis carries the label that the first product gave
it. What is bypassed stays for its other users, so the weights are computed only if they have one.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.scalar.basic import GE, Add, Mul, Sub, Switch, TrueDiv
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle

from toolkit.compiler.masks import covering
from toolkit.compiler.patterns import LONGEST_CHAIN, filling, operands
from toolkit.graph.nodes import Symbol, is_made_by, standing_in
from toolkit.graph.static import measured_axis, number
from toolkit.ops import checks
from toolkit.ops.attention import Attention, Dropout, Kind, Mask
from toolkit.ops.contraction import Contract
from toolkit.ops.random import Uniform
from toolkit.ops.softmax import Softmax

Labels = Sequence[Hashable]  # None for an axis of length 1

_SIZE = "size"  # the label of the axis that queries and keys are multiplied along


class _Labelled(NamedTuple):
    array: Symbol
    labels: Labels

    def beside(self, other: Symbol) -> "_Labelled":
        """Another operand of the same elementwise node."""
        pairs = zip(self.labels, other.type.broadcastable, strict=True)
        return _Labelled(other, [None if is_one else i for i, is_one in pairs])

    def unshuffled(self) -> "_Labelled":
        if not is_made_by(self.array, DimShuffle):
            return self
        (x,), order = self.array.owner.inputs, self.array.owner.op.new_order
        labels = dict(zip(order, self.labels, strict=True))
        return _Labelled(x, [labels.get(axis) for axis in range(x.ndim)]).unshuffled()

    def has(self, label: Hashable) -> bool:
        return label is not None and label in self.labels

    def aligned(self, labels: Labels) -> Symbol:
        return self.array.dimshuffle([self.labels.index(i) if self.has(i) else "x" for i in labels])


@dataclass
class _Scores:
    """What lies between a product and the softmax, from the softmax back."""

    product: _Labelled
    scale: float = 1.0
    factors: list[tuple[_Labelled, bool]] = field(default_factory=list)  # and whether it divides
    masks: list[tuple[Mask, _Labelled]] = field(default_factory=list)


def _steps_back(x: _Labelled, key: Hashable) -> Iterator[_Scores]:
    """The ways to read the node of `x` as one step from earlier scores."""
    node = x.array.owner
    if node is None or not 2 <= node.nin <= 3 or not _is_step(x.array):
        return
    sides = [x.beside(y) for y in node.inputs]
    if is_made_by(x.array, Switch):
        for kind, (scores, other) in ((Kind.FALSE, sides[1:]), (Kind.TRUE, sides[:0:-1])):
            fill = filling(other.array)
            if fill is not None and fill < math.inf:
                yield _Scores(scores, masks=[(Mask(kind, float(fill)), sides[0])])
        return
    commutes = is_made_by(x.array, Add) or is_made_by(x.array, Mul)
    for scores, other in [sides, sides[::-1]][: 1 + commutes] if node.nin == 2 else ():
        value, divides = number(other.array), is_made_by(x.array, TrueDiv)
        if is_made_by(x.array, Add) or is_made_by(x.array, Sub):
            bias = other.array.astype(x.array.dtype)
            bias = bias if commutes else -bias
            yield _Scores(scores, masks=[(Mask(Kind.BIAS), other._replace(array=bias))])
        elif value is not None and 0 < value < math.inf:
            yield _Scores(scores, scale=1 / value if divides else value)
        elif not other.has(key):
            yield _Scores(scores, factors=[(other, divides)])


def _is_step(x: Symbol) -> bool:
    return any(is_made_by(x, kind) for kind in (Switch, Add, Sub, Mul, TrueDiv))


def _scaled(mask: Mask, values: _Labelled, scale: float) -> tuple[Mask, _Labelled]:
    if mask.kind is Kind.BIAS and scale != 1:
        x = values.array
        values = values._replace(array=x * pt.constant(scale, dtype=x.dtype))
    return mask._replace(fill=mask.fill * scale), values


def _scores(x: _Labelled, key: Hashable, depth: int = LONGEST_CHAIN) -> _Scores | None:
    """`x` as a product that is scaled and then masked, if it is one with all of the axes."""
    x = x.unshuffled()
    if is_made_by(x.array, Contract):
        return _Scores(x)
    for step in _steps_back(x, key) if depth else ():
        before = step.product
        is_whole = before.array.dtype == x.array.dtype and [*before.labels] == [*x.labels]
        found = _scores(before, key, depth - 1) if is_whole else None
        if found and not (step.factors and found.masks):
            masks = [_scaled(*pair, step.scale) for pair in found.masks] + step.masks
            factors = found.factors + step.factors
            return _Scores(found.product, found.scale * step.scale, factors, masks)
    return None


def _undropped(x: Symbol) -> tuple[Symbol, Dropout | None, list[Symbol]]:
    """`x` from before dropout, with its settings and its stream."""
    weights, factor = pair if len(pair := operands(x, Mul)) == 2 else (x, x)
    is_kept, boost = pair if len(pair := operands(factor, Mul)) == 2 else (x, x)
    draws, rate = operands(is_kept, GE) or (x, x)
    if not is_made_by(draws, Uniform) or not number(rate) or number(boost) is None:
        return x, None, []
    like, stream = draws.owner.inputs
    lengths = operands(like, Alloc)[1:]
    is_alike = len(lengths) == x.ndim and all(
        measured_axis(length) == (weights, axis) if known is None else number(length) == known
        for axis, (length, known) in enumerate(zip(lengths, weights.type.shape, strict=True))
    )
    if not is_alike or not x.dtype == weights.dtype == draws.dtype == rate.dtype:
        return x, None, []
    return weights, Dropout(draws.owner.op.site, number(rate), number(boost)), [stream]


def _factors_of(product: _Labelled, key: Hashable) -> tuple[_Labelled, _Labelled] | None:
    """The queries and the keys."""
    op, arrays = product.array.owner.op, product.array.owner.inputs
    names = dict(zip(op.result, product.labels, strict=True))
    q, k = (
        _Labelled(x, [names.get(i, _SIZE) for i in labels])
        for x, labels in zip(arrays, (op.left, op.right), strict=True)
    )
    if q.labels.count(_SIZE) != 1 or q.has(key) == k.has(key):
        return None
    return (k, q) if q.has(key) else (q, k)


def _attention(weights: _Labelled, v: _Labelled, result: Labels) -> Symbol | None:
    weights = weights.unshuffled()
    undropped, dropout, stream = _undropped(weights.array)
    softmax = weights._replace(array=undropped).unshuffled()
    if not is_made_by(softmax.array, Softmax):
        return None
    key, own = softmax.labels[-1], [i for i in weights.labels if i in result]
    features = [i for i in v.labels if not weights.has(i)]
    if key is None or [i for i in v.labels if i not in result] != [key] or len(features) > 1:
        return None
    scores = _scores(softmax._replace(array=softmax.array.owner.inputs[0]), key)
    found = scores and _factors_of(scores.product, key)
    if not scores or not found:
        return None
    q, k = found
    query = next((i for i in reversed(own) if not k.has(i) and not v.has(i)), None)
    heads = [i for i in own if i != query]
    pairs = [*heads, query, key]
    if dropout and [*filter(weights.has, pairs)] != [*filter(weights.has, weights.labels)]:
        return None  # its draws are numbered in another order
    for factor, divides in scores.factors:
        labels = [*heads, query, _SIZE]
        x, y = q.aligned(labels), factor.aligned(labels).astype(q.array.dtype)
        q = _Labelled(x, labels).beside(x / y if divides else x * y)
    ends = (query, _SIZE), (key, _SIZE), (key, *(features or [None]))
    arrays = [x.aligned([*heads, *end]) for x, end in zip((q, k, v), ends, strict=True)]
    masks: list[Mask] = []
    for mask, values in scores.masks:
        for simpler, x in covering(mask, values.aligned(pairs), checks.length(arrays[1], -2)):
            masks.append(simpler)
            arrays.append(x)
    spans = tuple(tuple(not is_one for is_one in x.type.broadcastable) for x in arrays)
    op = Attention(spans, scores.scale, tuple(masks), dropout, softmax.array.owner.op.may_be_empty)
    return _Labelled(op(*arrays, *stream), [*heads, query, ends[2][1]]).aligned(result)


def fuse_attention(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild`, before differentiation."""
    if not isinstance(node.op, Contract):
        return None
    pair = _Labelled(inputs[0], node.op.left), _Labelled(inputs[1], node.op.right)
    for weights, v in (pair, pair[::-1]):
        if (y := _attention(weights, v, node.op.result)) is not None:
            return [standing_in(y, node.outputs[0])]
    return None
