"""Pooling layers."""

from math import prod
from typing import ClassVar

from toolkit.functional import pooling
from toolkit.graph.nodes import Symbol
from toolkit.layers._channels import OverChannels
from toolkit.layers._common import Sizes
from toolkit.ops import checks
from toolkit.tracing.operands import floating


class _Pooling(OverChannels):
    def __init__(self, *, channel_axis: int = 1) -> None:
        super().__init__()
        self._set_channel_axis(channel_axis, self._rank())

    def _rank(self) -> int | None:
        return self.axes + 2 if hasattr(self, "axes") else None

    def _pool(self, x: Symbol) -> Symbol:
        raise NotImplementedError

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._channels_second(self._pool, x, self._rank())

    def extra_repr(self) -> str:
        return self._shown_axis().removeprefix(", ")


class _Pool(_Pooling):
    axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
        channel_axis: int,
    ) -> None:
        super().__init__(channel_axis=channel_axis)
        self.kernel_size, self.padding, self.dilation = kernel_size, padding, dilation
        self.stride = kernel_size if stride is None else stride
        self.ceil_mode = bool(ceil_mode)
        pooling.sliding_window(self, self.axes, kernel_size, stride, padding, dilation, ceil_mode)

    def extra_repr(self) -> str:
        text = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return (
            text
            + f", dilation={self.dilation}" * (self.dilation != 1)
            + ", ceil_mode=True" * self.ceil_mode
            + self._shown_axis()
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
        channel_axis: int = 1,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode, channel_axis)

    def _pool(self, x: Symbol) -> Symbol:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return pooling.max_pool(self.axes, x, *settings)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        channel_axis: int = 1,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1, ceil_mode, channel_axis)
        self.count_include_pad = bool(count_include_pad)

    def _pool(self, x: Symbol) -> Symbol:
        settings = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return pooling.avg_pool(self.axes, x, *settings, self.count_include_pad)


class _AdaptivePool(_Pooling):
    axes: ClassVar[int]

    def __init__(self, output_size: pooling.OutputSizes, *, channel_axis: int = 1) -> None:
        super().__init__(channel_axis=channel_axis)
        self.output_size = output_size
        pooling.adaptive_window(self, self.axes, output_size)

    def extra_repr(self) -> str:
        return str(self.output_size) + self._shown_axis()


class _AdaptiveMaxPool(_AdaptivePool):
    def _pool(self, x: Symbol) -> Symbol:
        return pooling.adaptive_max_pool(self.axes, x, self.output_size)


class _AdaptiveAvgPool(_AdaptivePool):
    def _pool(self, x: Symbol) -> Symbol:
        return pooling.adaptive_avg_pool(self.axes, x, self.output_size)


def _with_one_spatial_axis(x: Symbol) -> Symbol:
    (x,) = floating(x)
    message = "expected input of shape (batch, channels, ...) with values to pool, got {0}"
    batch, channels, *spatial = checks.lengths(checks.require(x, x.ndim > 2, message))
    return checks.require(x, prod(spatial) > 0, message).reshape((batch, channels, prod(spatial)))


class MaxPool2d(_MaxPool):
    """The maximum of each window of ``(batch, channels, H, W)``. Of equal values, the first wins.

    Parameters
    ----------
    kernel_size, padding, dilation : int or (int, int)
    stride : int or (int, int), default `kernel_size`
    ceil_mode : bool
        Keeps a last window that reaches past the edge.
    channel_axis : int
        Where the input and the output have their channels: -1 for ``(batch, H, W, channels)``.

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


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for ``(batch, channels, length)``."""

    axes = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maximum of evenly spread windows, `output_size` along each axis; None keeps a length."""

    axes = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for ``(batch, channels, depth, height, width)``."""

    axes = 3


class GlobalMaxPool(_Pooling):
    """The maximum of each channel, from ``(batch, channels, ...)`` to ``(batch, channels)``."""

    def _pool(self, x: Symbol) -> Symbol:
        return pooling.adaptive_max_pool(1, _with_one_spatial_axis(x), 1).squeeze(2)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for ``(batch, channels, length)``."""

    axes = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The mean of evenly spread windows, `output_size` along each axis; None keeps a length."""

    axes = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for ``(batch, channels, depth, height, width)``."""

    axes = 3


class GlobalAvgPool(_Pooling):
    """The mean of each channel, from ``(batch, channels, ...)`` to ``(batch, channels)``."""

    def _pool(self, x: Symbol) -> Symbol:
        return pooling.adaptive_avg_pool(1, _with_one_spatial_axis(x), 1).squeeze(2)
