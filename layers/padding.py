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
