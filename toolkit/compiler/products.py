"""`einsum` and matrix products, as contractions of two arrays at a time."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.tensor.elemwise import DimShuffle

from toolkit.graph.nodes import Symbol, is_made_by, promoted
from toolkit.kernels.build import REAL_DTYPES
from toolkit.ops import checks
from toolkit.ops.contraction import Contract

Labels = Sequence[Hashable]


class _Operand(NamedTuple):
    array: Symbol
    labels: Labels

    def aligned(self, labels: Labels) -> Symbol:
        """The array with these axes, of length 1 where it has none."""
        order = [self.labels.index(i) if i in self.labels else "x" for i in labels]
        return self.array.dimshuffle(order)

    def keeping(self, wanted: Labels) -> "_Operand":
        """Summed over all other axes."""
        summed = [axis for axis, i in enumerate(self.labels) if i not in wanted]
        array = self.array.sum(summed, dtype=self.array.dtype) if summed else self.array
        return _Operand(array, [i for i in self.labels if i in wanted])


def _operand(x: Symbol, labels: Labels) -> _Operand:
    """With no transposition, no axis that broadcasts, and no label twice."""
    named = {axis: i for axis, i in enumerate(labels) if x.type.shape[axis] != 1}
    if is_made_by(x, DimShuffle):
        named = {x.owner.op.new_order[axis]: i for axis, i in named.items()}
        x = x.owner.inputs[0]
    x, own = x.dimshuffle(sorted(named)), [named[axis] for axis in sorted(named)]
    while twice := [i for i, count in Counter(own).items() if count > 1]:
        first, second, *_ = (axis for axis, i in enumerate(own) if i == twice[0])
        is_square = checks.equal([checks.length(x, first)], [checks.length(x, second)])
        x = checks.require(
            x, is_square, "expected axes with one subscript to have one length, got {0}"
        )
        x = pt.diagonal(x, 0, first, second)
        own = [*(i for axis, i in enumerate(own) if axis not in (first, second)), twice[0]]
    return _Operand(x, own)


def _product(a: _Operand, b: _Operand, wanted: Labels) -> _Operand:
    a, b = a.keeping([*b.labels, *wanted]), b.keeping([*a.labels, *wanted])
    left, right = set(a.labels), set(b.labels)
    labels = [i for i in dict.fromkeys(wanted) if i in left | right]
    is_summed = not (left & right).issubset(labels)
    free = bool(left - right) + bool(right - left)
    if free + is_summed > 1 and a.array.dtype in REAL_DTYPES:
        return _Operand(Contract.of(a.labels, b.labels, labels)(a.array, b.array), labels)
    every = list(dict.fromkeys([*a.labels, *b.labels]))
    return _Operand(a.aligned(every) * b.aligned(every), every).keeping(labels)


def contracted(
    arrays: Sequence[Symbol],
    labels: Sequence[Labels],
    result: Labels,
    dtype: str,
    path: Sequence[Sequence[int]] = ((0, 1),),
) -> Symbol:
    """``einsum``. Each entry of `path` names operands, whose product then stands last."""
    operands = [_operand(promoted(x, dtype), own) for x, own in zip(arrays, labels, strict=True)]
    for positions in path:
        taken = [operands[i] for i in sorted(positions)]
        operands = [x for i, x in enumerate(operands) if i not in positions]
        total = taken.pop(0)
        while taken:
            factor = taken.pop(0)
            later = [i for x in (*operands, *taken) for i in x.labels]
            total = _product(total, factor, [*result, *later])
        operands.append(total)
    (total,) = operands
    return total.keeping(result).aligned(result)


def einsum_labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of the operands and of the result. Axes in an ellipsis are numbered."""
    terms, arrow, result = subscripts.replace(" ", "").replace("...", ".").partition("->")

    def spelt(term: str, hidden: int) -> Labels:
        return [i for letter in term for i in (range(-hidden, 0) if letter == "." else [letter])]

    pairs = list(zip(terms.split(","), ranks, strict=True))
    widest = max((rank - len(term) + 1 for term, rank in pairs if "." in term), default=0)
    if not arrow:
        result = "." + "".join(sorted(i for i in terms if i.isalpha() and terms.count(i) == 1))
    return [spelt(term, rank - len(term) + 1) for term, rank in pairs], spelt(result, widest)


def matrix_product(a: Symbol, b: Symbol, dtype: str) -> Symbol:
    """``a @ b`` for stacks of matrices of one rank. Only the stacks' axes broadcast."""
    if 1 in (a.type.shape[-1], b.type.shape[-2]):
        a, b = pt.specify_broadcastable(a, a.ndim - 1), pt.specify_broadcastable(b, b.ndim - 2)
    stack = range(a.ndim - 2)
    return contracted([a, b], [[*stack, *"ik"], [*stack, *"kj"]], [*stack, *"ij"], dtype)
