"""Strided views of memory that a plan will use: NumPy's model, without the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from toolkit.kernels.sizes import ceil_div, least, most, varies

Shape = tuple[int, ...]

MAX_RANK = 8  # as in common.h

# Slots of the runtime's table of base addresses. The caller's arrays follow them.
ARENA, ABSOLUTE, TAPE, KEPT, FIRST_FREE_SLOT = range(5)


@cache
def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


@dataclass(eq=False, slots=True)
class Block:
    """A stretch of memory, `offset` bytes from the address in `slot`; the plan places new ones."""

    nbytes: int
    slot: int | None = None
    offset: int = 0
    owner: np.ndarray | None = None  # the value, if known; one on the tape has objects for words


def dense_strides(shape: Sequence[int]) -> Shape:
    strides, stride = [], 1
    for length in reversed(shape):
        strides.append(stride)
        stride *= length
    return tuple(reversed(strides))


class Array(NamedTuple):
    """A view of a block. `strides` and `start` count elements."""

    block: Block
    dtype: str
    shape: Shape
    strides: Shape
    start: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie side by side, in C order."""
        expected = 1
        for length, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if stride != expected and length > 1:
                return 0 in self.shape
            expected *= length
        return True

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its block, in order."""
        return self.is_dense and self.size * itemsize(self.dtype) == self.block.nbytes

    def known(self) -> np.ndarray | None:
        """The values, if they depend on no more than shapes."""
        if self.block.owner is None or not self.size:
            return None if self.size else np.empty(self.shape, self.dtype)
        size = itemsize(self.dtype)
        strides = [stride * size for stride in self.strides]
        first = self.block.owner.reshape(-1)[self.start * size // self.block.owner.itemsize :]
        return as_strided(first, self.shape, strides)

    def view(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> "Array":
        return Array(self.block, self.dtype, tuple(shape), tuple(strides), self.start + skip)

    def transpose(self, *order: int) -> "Array":
        return self.view([self.shape[i] for i in order], [self.strides[i] for i in order])

    def moveaxis(self, source: int, destination: int) -> "Array":
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.transpose(*order)

    def split(self, axis: int, parts: int) -> "Array":
        """Turns one axis into two, the first of length `parts`."""
        axis %= self.ndim
        length, stride = self.shape[axis] // parts, self.strides[axis]
        return self.view(
            (*self.shape[:axis], parts, length, *self.shape[axis + 1 :]),
            (*self.strides[:axis], length * stride, stride, *self.strides[axis + 1 :]),
        )

    def broadcast_to(self, shape: Sequence[int]) -> "Array":
        strides = [0] * (len(shape) - self.ndim)
        for have, stride, want in zip(self.shape, self.strides, shape[len(strides) :], strict=True):
            if want < 0 or have not in (want, 1):
                raise ValueError(f"cannot broadcast shape {self.shape} to {tuple(shape)}")
            strides.append(stride if have == want else 0)
        return self.view(shape, strides)

    def take(self, *indices: int | slice) -> "Array":
        """Basic indexing, as in NumPy."""
        shape, strides, skip = [], [], 0
        for index, length, stride in zip(indices, self.shape, self.strides, strict=False):
            if isinstance(index, slice):
                start, count, step = _sliced(index, length)
                shape.append(count)
                strides.append(stride * step)
                skip += start * stride if count else 0
            elif -length <= index < length:
                skip += (index + length if index < 0 else index) * stride
            else:
                raise IndexError(f"index {index} is out of range for an axis of length {length}")
        rest = slice(len(indices), None)
        return self.view((*shape, *self.shape[rest]), (*strides, *self.strides[rest]), skip)

    def reshaped(self, shape: Sequence[int]) -> "Array | None":
        """The same elements in another shape, or None if that takes a copy."""
        if prod(shape) != self.size or any(length < 0 for length in shape):
            raise ValueError(f"cannot reshape {self.shape} to {tuple(shape)}")
        if self.is_dense:
            return self.view(shape, dense_strides(shape))
        lengths, (steps,) = merge_axes(self.shape, self.strides)
        strides, left, stride = [], 1, 1
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, stride = lengths.pop(), steps.pop()
            if left % length:
                return None
            strides.append(stride)
            left, stride = left // length, stride * length
        return self.view(shape, strides[::-1])

    def memory_order(self) -> Shape:
        """The axes from the longest stride to the shortest. Axes of length 1 keep their places."""
        long = [axis for axis in range(self.ndim) if self.shape[axis] != 1]
        ranked = iter(sorted(long, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in long else axis for axis in range(self.ndim))

    def check_bounds(self) -> None:
        low = high = self.start
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (length - 1) * stride
            else:
                high += (length - 1) * stride
        if (low < 0 or (high + 1) * itemsize(self.dtype) > self.block.nbytes) and self.size:
            raise ValueError(f"a view of shape {self.shape} reaches outside its array")


def _sliced(index: slice, length: int) -> tuple[int, int, int]:
    """The start, length and step of ``range(length)[index]``."""
    if not any(map(varies, (length, index.start, index.stop))):
        chosen = range(length)[index]
        return chosen.start, len(chosen), chosen.step
    step = range(0)[:: index.step].step
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(given: int | None, default: int) -> int:
        if given is None:
            return default
        return most(given + length, low) if given < 0 else least(given, high)

    if (index.start, index.stop, step) == (None, None, 1):
        return 0, length, 1
    start, stop = (low, high) if step > 0 else (high, low)
    start, stop = bound(index.start, start), bound(index.stop, stop)
    return start, most(0, ceil_div(stop - start, step)), step


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """As in NumPy."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length not in (result[axis], 1):
                raise ValueError(f"shapes {list(shapes)} cannot be broadcast together")
    return tuple(result)


def external(
    slot: int, dtype: str, shape: Sequence[int], strides: Sequence[int] | None = None
) -> Array:
    """An array from outside a plan, whose first element's address is in `slot`."""
    strides = dense_strides(shape) if strides is None else strides
    reach = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    start, span = (
        (-sum(least(0, r) for r in reach), sum(map(abs, reach)) + 1) if prod(shape) else (0, 0)
    )
    block = Block(span * itemsize(dtype), slot, -start * itemsize(dtype))
    return Array(block, dtype, tuple(shape), tuple(strides), start)


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes, at least one, that walk each of some layouts in the same order."""
    lengths: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        pairs = list(zip(merged, strides, strict=True))
        joins = bool(lengths) and all(new[-1] == old[axis] * length for new, old in pairs)
        lengths.append(lengths.pop() * length if joins else length)
        for new, old in pairs:
            if joins:
                new.pop()
            new.append(old[axis])
    return (lengths, merged) if lengths else ([1], [[1] for _ in strides])


def layouts(shape: Sequence[int], *strides: Sequence[int]) -> list[list[int]]:
    """The words of one C ``layout`` struct for each of `strides`, with the same axes merged."""
    lengths, merged = merge_axes(shape, *strides)
    if len(lengths) > MAX_RANK:
        raise ValueError(f"at most {MAX_RANK} separately strided axes are supported, got {shape}")
    unused = [0] * (MAX_RANK - len(lengths))
    return [[len(lengths), *lengths, *unused, *steps, *unused] for steps in merged]


def layout(shape: Sequence[int], strides: Sequence[int], axes: slice = slice(None)) -> list[int]:
    return layouts(shape[axes], strides[axes])[0]
