"""Padding of the last one to three axes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from toolkit.functional.padding import pad
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Sizes
from toolkit.modules.module import Module
from toolkit.support import arguments
from toolkit.tracing.operands import floating


class _Pad(Module):
    """`padding` is one number, or (before, after) for each axis, starting from the last."""

    axes: ClassVar[int]
    mode: ClassVar[str]
    value = 0.0

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding: Sequence[int] = arguments.per_axis(self, "padding", padding, 2 * self.axes, 0)

    def symb_forward(self, x: Symbol) -> Symbol:
        return pad(floating(x)[0], self.padding, self.mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ZeroPad(_Pad):
    mode = "constant"


class _ConstantPad(_ZeroPad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value if value in (np.inf, -np.inf) else arguments.number(self, "value", value)


class _ReflectionPad(_Pad):
    mode = "reflect"


class _ReplicationPad(_Pad):
    mode = "replicate"


class _CircularPad(_Pad):
    mode = "circular"


class ZeroPad1d(_ZeroPad):
    """Pads the last axis with zeros.

    `padding` is one int for all sides, or ``(left, right)``. The input is ``(..., length)`` and the
    output ``(..., left + length + right)``.
    """

    axes = 1


class ZeroPad2d(_ZeroPad):
    """Pads the last two axes with zeros.

    `padding` is one int for all sides, or ``(left, right, top, bottom)``. The input is
    ``(..., H, W)`` and the output ``(..., top + H + bottom, left + W + right)``.
    """

    axes = 2


class ZeroPad3d(_ZeroPad):
    """Pads the last three axes with zeros.

    `padding` is one int for all sides, or ``(left, right, top, bottom, front, back)``. The input is
    ``(..., D, H, W)`` and the output
    ``(..., front + D + back, top + H + bottom, left + W + right)``.
    """

    axes = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with the number `value`.

    `padding` is one int for all sides, or ``(left, right)``. The input is ``(..., length)`` and the
    output ``(..., left + length + right)``.
    """

    axes = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with the number `value`.

    `padding` is one int for all sides, or ``(left, right, top, bottom)``. The input is
    ``(..., H, W)`` and the output ``(..., top + H + bottom, left + W + right)``.
    """

    axes = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with the number `value`.

    `padding` is one int for all sides, or ``(left, right, top, bottom, front, back)``. The input is
    ``(..., D, H, W)`` and the output
    ``(..., front + D + back, top + H + bottom, left + W + right)``.
    """

    axes = 3


class ReflectionPad1d(_ReflectionPad):
    """Pads the last axis with a mirror image, which does not repeat the edge.

    `padding` is one int for all sides, or ``(left, right)``. The input is ``(..., length)`` and the
    output ``(..., left + length + right)``. Each amount must be less than the length of its axis.
    """

    axes = 1


class ReflectionPad2d(_ReflectionPad):
    """Pads the last two axes with a mirror image, which does not repeat the edge.

    `padding` is one int for all sides, or ``(left, right, top, bottom)``. The input is
    ``(..., H, W)`` and the output ``(..., top + H + bottom, left + W + right)``. Each amount must
    be less than the length of its axis.
    """

    axes = 2


class ReflectionPad3d(_ReflectionPad):
    """Pads the last three axes with a mirror image, which does not repeat the edge.

    `padding` is one int for all sides, or ``(left, right, top, bottom, front, back)``. The input is
    ``(..., D, H, W)`` and the output
    ``(..., front + D + back, top + H + bottom, left + W + right)``. Each amount must be less than
    the length of its axis.
    """

    axes = 3


class ReplicationPad1d(_ReplicationPad):
    """Pads the last axis with copies of the values at the edge.

    `padding` is one int for all sides, or ``(left, right)``. The input is ``(..., length)`` and the
    output ``(..., left + length + right)``.
    """

    axes = 1


class ReplicationPad2d(_ReplicationPad):
    """Pads the last two axes with copies of the values at the edge.

    `padding` is one int for all sides, or ``(left, right, top, bottom)``. The input is
    ``(..., H, W)`` and the output ``(..., top + H + bottom, left + W + right)``.
    """

    axes = 2


class ReplicationPad3d(_ReplicationPad):
    """Pads the last three axes with copies of the values at the edge.

    `padding` is one int for all sides, or ``(left, right, top, bottom, front, back)``. The input is
    ``(..., D, H, W)`` and the output
    ``(..., front + D + back, top + H + bottom, left + W + right)``.
    """

    axes = 3


class CircularPad1d(_CircularPad):
    """Pads the last axis with the values from the opposite end.

    `padding` is one int for all sides, or ``(left, right)``. The input is ``(..., length)`` and the
    output ``(..., left + length + right)``.
    """

    axes = 1


class CircularPad2d(_CircularPad):
    """Pads the last two axes with the values from the opposite end.

    `padding` is one int for all sides, or ``(left, right, top, bottom)``. The input is
    ``(..., H, W)`` and the output ``(..., top + H + bottom, left + W + right)``.
    """

    axes = 2


class CircularPad3d(_CircularPad):
    """Pads the last three axes with the values from the opposite end.

    `padding` is one int for all sides, or ``(left, right, top, bottom, front, back)``. The input is
    ``(..., D, H, W)`` and the output
    ``(..., front + D + back, top + H + bottom, left + W + right)``.
    """

    axes = 3
