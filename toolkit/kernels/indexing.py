"""Plans gathers and scatters: NumPy's advanced indexing, with indices that are not known yet."""

from collections.abc import Sequence
from math import prod

import numpy as np

from toolkit.kernels.array import Array, broadcast_shapes, itemsize, layout
from toolkit.kernels.interface import Arguments, kernel
from toolkit.kernels.loops import cast
from toolkit.kernels.plan import Plan
from toolkit.kernels.sizes import name

ROW_COST = 4  # of finding a row, in streamed elements

# Threads that share a scatter all look at every index, which pays only for rows this long.
SHORTEST_SHARED_ROW = 16


class Selection:
    """``x[indices]``, to be read or written. An index out of range fails the call.

    State is not written ahead of a step that may fail, so only the first use of some indices counts
    as one. The scatter in a gather's gradient then delays nothing.
    """

    def __init__(self, plan: Plan, x: Array, indices: Sequence[slice | Array]) -> None:
        arrays = {axis: index for axis, index in enumerate(indices) if isinstance(index, Array)}
        x = x.take(*(index if isinstance(index, slice) else slice(None) for index in indices))
        picked = broadcast_shapes(*(index.shape for index in arrays.values()))
        self._plan, self._x = plan, x
        self._offsets = _locate(plan, x, arrays, picked)
        self._span = 1 + sum((x.shape[axis] - 1) * x.strides[axis] for axis in arrays)

        # The axes of the indices stand where the indexed ones stood, if those are neighbours.
        free = [axis for axis in range(x.ndim) if axis not in arrays]
        first = min(arrays) if max(arrays) - min(arrays) < len(arrays) else 0
        lengths = [x.shape[axis] for axis in free]
        self.shape = (*lengths[:first], *picked, *lengths[first:])

        outer, inner, self._row = [a for a in x.memory_order() if a in free], list[int](), 1
        while outer and (x.strides[outer[-1]] == self._row or x.shape[outer[-1]] == 1):
            inner.insert(0, outer.pop())
            self._row *= x.shape[inner[0]]
        self._outer = x.transpose(*outer)
        place = {axis: i + len(picked) * (i >= first) for i, axis in enumerate(free)}
        self._order = [  # in which the kernels walk the axes of the selection
            *(place[axis] for axis in outer),
            *range(first, first + len(picked)),
            *(place[axis] for axis in inner),
        ]

    def _arguments(self) -> Arguments:
        return {
            "outer": self._outer.size,
            "count": self._offsets.size,
            "row": self._row,
            "itemsize": itemsize(self._x.dtype),
            "span": self._span,
            "outer_axes": layout(self._outer.shape, self._outer.strides),
        }

    def _tasks(self, limit: int | None = None) -> int:
        rows = self._outer.size * self._offsets.size
        return self._plan.tasks(rows * (self._row + ROW_COST), limit)

    def read(self) -> Array:
        rows = self._plan.empty([self.shape[axis] for axis in self._order], self._x.dtype)
        reads = [self._x, self._offsets]
        self._plan.call(
            kernel("indexing", "gather"), [rows], reads, self._arguments(), self._tasks()
        )
        return rows.transpose(*np.argsort(self._order))

    def write(self, values: Array, adds: bool) -> None:
        """Sets, or adds to, the selection in `x`, which is a new array. Of equal indices the last
        one sets, and all add, in their order."""
        assert (values.shape, values.dtype) == (self.shape, self._x.dtype)
        if not values.size:
            return
        function = (
            kernel("indexing", "scatter_add", values.dtype)
            if adds
            else kernel("indexing", "scatter_set")
        )
        reads = [self._plan.dense(values.transpose(*self._order)), self._offsets]
        tasks = self._tasks(None if self._row >= SHORTEST_SHARED_ROW else self._outer.size)
        self._plan.call(function, [self._x], reads, self._arguments(), tasks)


def _locate(plan: Plan, x: Array, indices: dict[int, Array], shape: Sequence[int]) -> Array:
    """How far from its first element each of the places in `x` lies that `indices` name."""
    offsets = plan.empty((prod(shape),), "int64")
    reads, tail, may_fail = [], list[int](), False
    for axis, index in indices.items():
        numbers = (index.start, *index.shape, *index.strides, x.shape[axis])
        claim = (index.block, *map(name, numbers))
        if offsets.size and claim not in plan.checked:
            plan.checked.add(claim)
            may_fail = True
        reads.append(cast(plan, index, "int64").broadcast_to(shape))
        tail += [x.shape[axis], x.strides[axis], *layout(shape, reads[-1].strides)]
    args = {"count": offsets.size, "indexed": len(reads)}
    tasks = plan.tasks(offsets.size * len(reads) * 2)
    plan.call(
        kernel("indexing", "locate"), [offsets], reads, args, tasks, may_fail=may_fail, tail=tail
    )
    return offsets
