"""Some rows of a table, at a cost that does not depend on the table's length.

A list of rows has as many entries as there were look-ups, so its length follows from shapes alone.
An entry that is not needed has the index -1, and zeros for values.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, zeros
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops import checks
from toolkit.ops.base import KernelOp, Lengths

BUCKETS_PER_INDEX = 4
MISS_COST = 32  # of a row that is in no cache, in streamed elements


class Rows(NamedTuple):
    """An array that is zero, but for the sum of the `values` that `indices` give each row."""

    indices: Symbol
    values: Symbol

    def merged(self) -> "Rows":
        """The same array, with no row named twice."""
        places = FirstPlaces()(self.indices)
        return Rows(_only_first(self.indices, places), MergeRows()(self.values, places))


def distinct(indices: Symbol) -> Symbol:
    """`indices`, with -1 for each repetition."""
    return _only_first(indices, FirstPlaces()(indices))


def rows_in(table: Symbol, indices: Symbol) -> Rows:
    """The rows that `indices` name, none of them twice."""
    indices = distinct(indices)
    return Rows(indices, TakeRows()(table, indices))


def _only_first(indices: Symbol, places: Symbol) -> Symbol:
    return pt.switch(pt.eq(places, pt.arange(indices.shape[0], dtype="int64")), indices, -1)


def _with_spare_row(table: Symbol) -> Symbol:
    """The table, and then a row of zeros for -1 to name."""
    return pt.concatenate([table, zeros((1, *checks.lengths(table)[1:]), table.dtype)])


def _call(
    plan: Plan, name: str, writes: Array, reads: list[Array], length: int, count: int
) -> None:
    width = prod(writes.shape[1:])
    args = {"length": length, "count": count, "width": width}
    tasks = plan.tasks(count * (width + MISS_COST))
    plan.call(kernel("rows", name, writes.dtype), [writes], [*map(plan.dense, reads)], args, tasks)


def _taken_over(plan: Plan, x: Array) -> Array:
    """A dense copy, which is free if nothing reads `x` afterwards."""
    result = plan.empty(x.shape, x.dtype)
    plan.take_over(result, x)
    return result


@dataclass(frozen=True)
class FirstPlaces(KernelOp):
    """For each of a vector of int64, where the first of those equal to it stands."""

    def definition(self, indices: Symbol) -> list[Symbol]:
        order = pt.argsort(indices, kind="stable")
        return [order[pt.searchsorted(indices[order], indices)]]

    def shapes(self, indices: Lengths) -> list[Lengths]:
        return [indices]

    def forward(self, plan: Plan, indices: Array) -> list[Array]:
        places = plan.empty(indices.shape, "int64")
        buckets = plan.empty([BUCKETS_PER_INDEX * indices.size], "int64")
        args = {"count": indices.size, "buckets": buckets.size}
        plan.call(kernel("rows", "first_places"), [places, buckets], [plan.dense(indices)], args)
        return [places]


@dataclass(frozen=True)
class MergeRows(KernelOp):
    """Adds up rows at the `places` that `FirstPlaces` gave, and leaves zeros in the others."""

    def definition(self, values: Symbol, places: Symbol) -> list[Symbol]:
        return [pt.zeros_like(values)[places].inc(values)]

    def shapes(self, values: Lengths, places: Lengths) -> list[Lengths]:
        return [values]

    def forward(self, plan: Plan, values: Array, places: Array) -> list[Array]:
        if places.shape != values.shape[:1]:
            raise ValueError(f"{places.size} places for rows of shape {values.shape}")
        result = _taken_over(plan, values)
        _call(plan, "merge_rows", result, [places], places.size, places.size)
        return [result]


@dataclass(frozen=True)
class TakeRows(KernelOp):
    """``table[indices]``, with zeros for -1."""

    def definition(self, table: Symbol, indices: Symbol) -> list[Symbol]:
        rows = table[indices]
        is_named = pt.shape_padright(indices >= 0, table.ndim - 1)
        return [pt.switch(is_named, rows, pt.zeros((), table.dtype))]

    def shapes(self, table: Lengths, indices: Lengths) -> list[Lengths]:
        return [(*indices, *table[1:])]

    def forward(self, plan: Plan, table: Array, indices: Array) -> list[Array]:
        values = plan.empty((indices.size, *table.shape[1:]), table.dtype)
        _call(plan, "take_rows", values, [table, indices], table.shape[0], indices.size)
        return [values]


@dataclass(frozen=True)
class PutRows(KernelOp):
    """`table` with other values in the rows that `indices` name, none of them twice.

    If it `adds`, they may come twice. As the update of `table` it is planned last, so that it
    writes just those rows, in place.
    """

    adds: bool = False

    def definition(self, table: Symbol, indices: Symbol, values: Symbol) -> list[Symbol]:
        rows = _with_spare_row(table)[indices]
        return [(rows.inc(values) if self.adds else rows.set(values))[:-1]]

    def shapes(self, table: Lengths, indices: Lengths, values: Lengths) -> list[Lengths]:
        return [table]

    def forward(self, plan: Plan, table: Array, indices: Array, values: Array) -> list[Array]:
        if (values.shape, values.dtype) != ((indices.size, *table.shape[1:]), table.dtype):
            raise ValueError(f"cannot put {values.dtype} rows {values.shape} in {table.shape}")
        result = _taken_over(plan, table)
        name = "add_rows" if self.adds else "put_rows"
        _call(plan, name, result, [indices, values], table.shape[0], indices.size)
        return [result]


@dataclass(frozen=True)
class LargestInBags(KernelOp):
    """For each bag and column, the first row of `values` that has the largest entry, or else -1.

    `bags` has the bag of each row, or -1. `room` is as long as there are bags.
    """

    shape_only = slice(2, None)

    def definition(self, values: Symbol, bags: Symbol, room: Symbol) -> list[Symbol]:
        descending = pt.argsort(-values, 0, kind="stable")
        is_number = ~pt.isnan(pt.take_along_axis(values, descending, 0))
        order = pt.argsort(2 * bags[descending] + is_number, 0, kind="stable")
        ranked = _with_spare_row(pt.take_along_axis(descending, order, 0))
        own, ordered = pt.arange(room.shape[0], dtype="int64"), pt.sort(bags)
        starts, stops = (pt.searchsorted(ordered, own, side) for side in ("left", "right"))
        return [pt.switch((starts < stops)[:, None], ranked[starts], -1)]

    def shapes(self, values: Lengths, bags: Lengths, room: Lengths) -> list[Lengths]:
        return [(*room, values[1])]

    def dtypes(self, *dtypes: str) -> list[str]:
        return ["int64"]

    def forward(self, plan: Plan, values: Array, bags: Array, room: Array) -> list[Array]:
        if bags.shape != values.shape[:1]:
            raise ValueError(f"{bags.size} bags for rows of shape {values.shape}")
        places = plan.empty((room.size, values.shape[1]), "int64")
        args = {"bags": room.size, "count": bags.size, "width": values.shape[1]}
        function = kernel("rows", "largest_in_bags", values.dtype)
        reads = [plan.dense(values), plan.dense(bags)]
        plan.call(function, [places], reads, args, plan.tasks(4 * values.size))
        return [places]
