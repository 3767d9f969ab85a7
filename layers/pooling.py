"""Pooling layers."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Sizes
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.window import AdaptiveSweep, Sweep, Window
from toolkit.support import arguments
from toolkit.tracing.operands import floating


class _Pool(Module):
    axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding, self.dilation = kernel_size, padding, dilation
        self.stride = kernel_size if stride is None else stride
        self.ceil_mode = bool(ceil_mode)
        self._window()

    def _window(self) -> Window:
        sizes, strides, dilations = (
            arguments.per_axis(self, name, getattr(self, name), self.axes)
            for name in ("kernel_size", "stride", "dilation")
        )
        pads = arguments.per_axis(self, "padding", self.padding, self.axes, 0)
        if any(2 * pad > size for pad, size in zip(pads, sizes, strict=True)):
            raise ValueError(
                f"{type(self).__name__}: expected padding of at most half of kernel_size "
                f"{sizes}, got {pads}"
            )
        axes = zip(sizes, strides, pads, pads, dilations, strict=True)
        return Window(tuple(Sweep(*axis, self.ceil_mode) for axis in axes))

    def extra_repr(self) -> str:
        text = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return (
            text
            + f", dilation={self.dilation}" * (self.dilation != 1)
            + ", ceil_mode=True" * self.ceil_mode
        )


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode)

    def symb_forward(self, x: Symbol) -> Symbol:
        window = self._window()
        return MaxPool(window)(window.checked(*floating(x)), return_list=True)[0]


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1, ceil_mode)
        self.count_include_pad = bool(count_include_pad)

    def symb_forward(self, x: Symbol) -> Symbol:
        window = self._window()
        return AveragePool(window, self.count_include_pad)(window.checked(*floating(x)))


class _AdaptivePool(Module):
    axes: ClassVar[int]
    op: ClassVar[type[MaxPool | AveragePool]]

    def __init__(self, output_size: int | Sequence[int | None] | None) -> None:
        super().__init__()
        self.output_size = output_size
        self._window()

    def _window(self) -> Window:
        given: Any = self.output_size
        sizes = given if isinstance(given, tuple | list) else [given] * self.axes
        arguments.per_axis(self, "output_size", [1 if n is None else n for n in sizes], self.axes)
        return Window(tuple(AdaptiveSweep(None if n is None else int(n)) for n in sizes))

    def symb_forward(self, x: Symbol) -> Symbol:
        window = self._window()
        return self.op(window)(window.checked(*floating(x)), return_list=True)[0]

    def extra_repr(self) -> str:
        return str(self.output_size)


class _GlobalPool(Module):
    op: ClassVar[type[MaxPool | AveragePool]]

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        message = "expected input of shape (batch, channels, ...) with values to pool, got {0}"
        batch, channels, *spatial = checks.lengths(checks.require(x, x.ndim > 2, message))
        x = checks.require(x, prod(spatial) > 0, message).reshape((batch, channels, prod(spatial)))
        return self.op(Window((AdaptiveSweep(1),)))(x, return_list=True)[0].squeeze(2)


class MaxPool2d(_MaxPool):
    """The maximum of each window of ``(batch, channels, H, W)``. Of equal values, the first wins.

    Parameters
    ----------
    kernel_size, padding, dilation : int or (int, int)
    stride : int or (int, int), default `kernel_size`
    ceil_mode : bool
        Keeps a last window that reaches past the edge.

    Examples
    --------
    >>> MaxPool2d(2).forward([[[[1.0, 2.0], [4.0, 3.0]]]])
    array([[[[4.]]]], dtype=float32)
    """

    axes = 2


class AvgPool2d(_AvgPool):
    """The mean of each window of ``(batch, channels, H, W)``.

    The arguments are those of `MaxPool2d`, less dilation. With `count_include_pad`, padding counts
    as zeros in the mean.
    """

    axes = 2


class MaxPool1d(_MaxPool):
    """`MaxPool2d` for ``(batch, channels, length)``."""

    axes = 1


class MaxPool3d(_MaxPool):
    """`MaxPool2d` for ``(batch, channels, depth, height, width)``."""

    axes = 3


class AvgPool1d(_AvgPool):
    """`AvgPool2d` for ``(batch, channels, length)``."""

    axes = 1


class AvgPool3d(_AvgPool):
    """`AvgPool2d` for ``(batch, channels, depth, height, width)``."""

    axes = 3


class AdaptiveMaxPool1d(_AdaptivePool):
    """`AdaptiveMaxPool2d` for ``(batch, channels, length)``."""

    axes, op = 1, MaxPool


class AdaptiveMaxPool2d(_AdaptivePool):
    """The maximum of evenly spread windows, `output_size` along each axis; None keeps a length."""

    axes, op = 2, MaxPool


class AdaptiveMaxPool3d(_AdaptivePool):
    """`AdaptiveMaxPool2d` for ``(batch, channels, depth, height, width)``."""

    axes, op = 3, MaxPool


class GlobalMaxPool(_GlobalPool):
    """The maximum of each channel, from ``(batch, channels, ...)`` to ``(batch, channels)``."""

    op = MaxPool


class AdaptiveAvgPool1d(_AdaptivePool):
    """`AdaptiveAvgPool2d` for ``(batch, channels, length)``."""

    axes, op = 1, AveragePool


class AdaptiveAvgPool2d(_AdaptivePool):
    """The mean of evenly spread windows, `output_size` along each axis; None keeps a length."""

    axes, op = 2, AveragePool


class AdaptiveAvgPool3d(_AdaptivePool):
    """`AdaptiveAvgPool2d` for ``(batch, channels, depth, height, width)``."""

    axes, op = 3, AveragePool


class GlobalAvgPool(_GlobalPool):
    """The mean of each channel, from ``(batch, channels, ...)`` to ``(batch, channels)``."""

    op = AveragePool
