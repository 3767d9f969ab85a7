"""Padding of the last one to three axes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, broadcast
from toolkit.layers._common import Sizes
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.take import Take
from toolkit.support import arguments
from toolkit.tracing.operands import floating


class _Pad(Module):
    """`padding` is one number, or (before, after) for each axis, starting from the last."""

    axes: ClassVar[int]

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding: Sequence[int] = arguments.per_axis(self, "padding", padding, 2 * self.axes, 0)

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        x = checks.require(
            x, x.ndim >= self.axes, f"expected input of rank {self.axes} or more, got shape {{0}}"
        )
        for i, pair in enumerate(zip(self.padding[::2], self.padding[1::2], strict=True)):
            if any(pair):
                x = self._pad(x, x.ndim - 1 - i, *pair)
        return x

    def _pad(self, x: Symbol, axis: int, before: int, after: int) -> Symbol:
        length, least = checks.length(x, axis), self._shortest(max(before, after))
        message = (
            f"expected a length of at least {least} on axis {axis} for this padding, got shape "
            f"{{0}}"
        )
        x = checks.require(x, length >= least, message)
        return Take(axis)(
            x, self._source(pt.arange(-before, length + after, dtype="int64"), length)
        )

    def _shortest(self, padding: int) -> int:
        return 1

    def _source(self, position: Symbol, length: Symbol) -> Symbol:
        """The element that each position, inside or outside the axis, copies."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        return str(self.padding)


class _ZeroPad(_Pad):
    value = 0.0

    def _pad(self, x: Symbol, axis: int, before: int, after: int) -> Symbol:
        shape, value = checks.lengths(x), np.array(self.value, x.dtype)
        first, last = (
            broadcast(pt.constant(value, dtype=x.dtype), [*shape[:axis], n, *shape[axis + 1 :]])
            for n in (before, after)
        )
        return pt.concatenate([first, x, last], axis)


class _ConstantPad(_ZeroPad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value if value in (np.inf, -np.inf) else arguments.number(self, "value", value)


class _ReflectionPad(_Pad):
    def _shortest(self, padding: int) -> int:
        return padding + 1

    def _source(self, position: Symbol, length: Symbol) -> Symbol:
        return length - 1 - abs(length - 1 - abs(position))


class _ReplicationPad(_Pad):
    def _source(self, position: Symbol, length: Symbol) -> Symbol:
        return pt.clip(position, 0, length - 1)


class _CircularPad(_Pad):
    def _source(self, position: Symbol, length: Symbol) -> Symbol:
        return position % length


class ZeroPad1d(_ZeroPad):
    """Pads the last axis by (left, right), with zeros."""

    axes = 1


class ZeroPad2d(_ZeroPad):
    """`ZeroPad1d` for the last two axes: (left, right, top, bottom)."""

    axes = 2


class ZeroPad3d(_ZeroPad):
    """`ZeroPad1d` for the last three axes: (left, right, top, bottom, front, back)."""

    axes = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis by (left, right), with `value`."""

    axes = 1


class ConstantPad2d(_ConstantPad):
    """`ConstantPad1d` for the last two axes: (left, right, top, bottom)."""

    axes = 2


class ConstantPad3d(_ConstantPad):
    """`ConstantPad1d` for the last three axes: (left, right, top, bottom, front, back)."""

    axes = 3


class ReflectionPad1d(_ReflectionPad):
    """Pads the last axis by (left, right), with the mirror image, less the edge itself."""

    axes = 1


class ReflectionPad2d(_ReflectionPad):
    """`ReflectionPad1d` for the last two axes: (left, right, top, bottom)."""

    axes = 2


class ReflectionPad3d(_ReflectionPad):
    """`ReflectionPad1d` for the last three axes: (left, right, top, bottom, front, back)."""

    axes = 3


class ReplicationPad1d(_ReplicationPad):
    """Pads the last axis by (left, right), by repeating the edge."""

    axes = 1


class ReplicationPad2d(_ReplicationPad):
    """`ReplicationPad1d` for the last two axes: (left, right, top, bottom)."""

    axes = 2


class ReplicationPad3d(_ReplicationPad):
    """`ReplicationPad1d` for the last three axes: (left, right, top, bottom, front, back)."""

    axes = 3


class CircularPad1d(_CircularPad):
    """Pads the last axis by (left, right), with the values from the other end."""

    axes = 1


class CircularPad2d(_CircularPad):
    """`CircularPad1d` for the last two axes: (left, right, top, bottom)."""

    axes = 2


class CircularPad3d(_CircularPad):
    """`CircularPad1d` for the last three axes: (left, right, top, bottom, front, back)."""

    axes = 3
