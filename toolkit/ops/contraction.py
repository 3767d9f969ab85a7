"""The product of two arrays, summed over some axes: `dot`, `matmul`, `tensordot` and `einsum`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Self, TypeVar

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, cast_like
from toolkit.kernels.algebra import contract
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.ops import checks
from toolkit.ops.base import KernelOp, Lengths

Labels = tuple[int, ...]
Arranged = TypeVar("Arranged", Symbol, Array)


class _Roles(NamedTuple):
    """Labels by their part in ``c[batch, rows, columns] = a[batch, rows, summed] @ b[...]``."""

    batch: Labels
    rows: Labels
    summed: Labels
    columns: Labels


def _roles(left: Labels, right: Labels, result: Labels) -> _Roles:
    return _Roles(
        batch=tuple(i for i in result if i in left and i in right),
        rows=tuple(i for i in result if i not in right),
        summed=tuple(i for i in left if i not in result),
        columns=tuple(i for i in result if i not in left),
    )


def _arranged(x: Arranged, have: Labels, want: Labels) -> Arranged:
    return x if have == want else x.transpose(*map(have.index, want))


@dataclass(frozen=True)
class Contract(KernelOp):
    """``einsum`` on two floating arrays of one dtype, with numbers to label the axes.

    Every label stands in two or all of the three tuples, and in none twice.
    """

    left: Labels
    right: Labels
    result: Labels

    @classmethod
    def of(cls, *labels: Sequence[Hashable]) -> Self:
        """The op for labels of any kind."""
        numbers: dict[Hashable, int] = {}
        return cls(*(tuple(numbers.setdefault(i, len(numbers)) for i in own) for own in labels))

    def batched(self, left: bool, right: bool, result: bool) -> "Contract":
        """The op with one more axis in front, in those of its three arrays that are named."""
        pairs = zip((left, right, result), (self.left, self.right, self.result), strict=True)
        return Contract.of(*((-1,) * has_axis + labels for has_axis, labels in pairs))

    def definition(self, a: Symbol, b: Symbol) -> list[Symbol]:
        batch, rows, summed, columns = _roles(self.left, self.right, self.result)
        own, other = (
            dict(zip(labels, checks.lengths(x), strict=True))
            for labels, x in ((self.left, a), (self.right, b))
        )
        fits = checks.equal(*([side[i] for i in batch + summed] for side in (own, other)))
        a = checks.require(a, fits, "shapes {0} and {1} cannot be multiplied", b)
        lengths = other | own

        def grouped(x: Symbol, have: Labels, *groups: Labels) -> Symbol:
            x = _arranged(x, have, sum(groups, ()))
            is_ready = all(len(group) == 1 for group in groups)
            return x if is_ready else x.reshape([prod(lengths[i] for i in g) for g in groups])

        stacked = [(i,) for i in batch]
        c = pt.matmul(
            grouped(a, self.left, *stacked, rows, summed),
            grouped(b, self.right, *stacked, summed, columns),
        )
        order = batch + rows + columns
        if (len(rows), len(columns)) != (1, 1):
            c = c.reshape([lengths[i] for i in order])
        return [_arranged(c, order, self.result)]

    def shapes(self, a: Lengths, b: Lengths) -> list[Lengths]:
        lengths = dict(zip(self.right + self.left, (*b, *a), strict=True))
        return [[lengths[i] for i in self.result]]

    def forward(self, plan: Plan, a: Array, b: Array) -> list[Array]:
        left, right = self.left, self.right
        free = [i for i in self.result if (i in left) != (i in right)]
        if free and free[-1] in left:  # the kernel writes whole rows of the right operand's axes
            a, b, left, right = b, a, right, left
        batch, rows, summed, columns = _roles(left, right, self.result)
        lengths = dict(zip(right + left, b.shape + a.shape, strict=True))
        stored = (*(i for i in self.result if i not in columns), *columns)
        c = plan.empty([lengths[i] for i in stored], a.dtype)
        contract(
            plan,
            _arranged(c, stored, batch + rows + columns),
            _arranged(a, left, batch + rows + summed),
            _arranged(b, right, batch + summed + columns),
            len(batch),
            len(summed),
        )
        return [_arranged(c, stored, self.result)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        (a, b), dout = inputs, cotangents[0].astype(outputs[0].dtype)
        return [
            cast_like(Contract.of(self.result, self.right, self.left)(dout, b), a),
            cast_like(Contract.of(self.left, self.result, self.right)(a, dout), b),
        ]
