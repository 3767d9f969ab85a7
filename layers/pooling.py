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
    """Takes the maximum of each window of an image, in each channel.

    The input is ``(batch, channels, H, W)`` and the output ``(batch, channels, H_out, W_out)``,
    where each length n becomes
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``. Padding never wins, and
    of equal values the first gets the gradient.

    Parameters
    ----------
    kernel_size : int, or one for each axis
        The size of a window.
    stride : int, or one for each axis, optional
        The distance from one window to the next, by default `kernel_size`.
    padding : int, or one for each axis
        Added on both sides. It may be at most half of `kernel_size`.
    dilation : int, or one for each axis
        The distance between the elements of a window.
    ceil_mode : bool
        Whether to round the output's length up, keeping a last window that reaches past the edge.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.

    Examples
    --------
    >>> MaxPool2d(2).forward([[[[1.0, 2.0], [4.0, 3.0]]]])
    array([[[[4.]]]], dtype=float32)
    """

    axes = 2


class AvgPool2d(_AvgPool):
    """Takes the mean of each window of an image, in each channel.

    The input is ``(batch, channels, H, W)`` and the output ``(batch, channels, H_out, W_out)``,
    where each length n becomes ``(n + 2 * padding - kernel_size) // stride + 1``.

    Parameters
    ----------
    kernel_size : int, or one for each axis
        The size of a window.
    stride : int, or one for each axis, optional
        The distance from one window to the next, by default `kernel_size`.
    padding : int, or one for each axis
        Added on both sides. It may be at most half of `kernel_size`.
    ceil_mode : bool
        Whether to round the output's length up, keeping a last window that reaches past the edge.
    count_include_pad : bool
        Whether the padding counts as zeros in the mean, or is left out of it.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    """

    axes = 2


class MaxPool1d(_MaxPool):
    """Takes the maximum of each window of signals, in each channel.

    The input is ``(batch, channels, length)`` and the output ``(batch, channels, length_out)``,
    where a length n becomes ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``.
    The arguments are those of `MaxPool2d`.
    """

    axes = 1


class MaxPool3d(_MaxPool):
    """Takes the maximum of each window of volumes, in each channel.

    The input is ``(batch, channels, D, H, W)`` and the output
    ``(batch, channels, D_out, H_out, W_out)``, where a length n becomes
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``. The arguments are those
    of `MaxPool2d`.
    """

    axes = 3


class AvgPool1d(_AvgPool):
    """Takes the mean of each window of signals, in each channel.

    The input is ``(batch, channels, length)`` and the output ``(batch, channels, length_out)``,
    where a length n becomes ``(n + 2 * padding - kernel_size) // stride + 1``. The arguments are
    those of `AvgPool2d`.
    """

    axes = 1


class AvgPool3d(_AvgPool):
    """Takes the mean of each window of volumes, in each channel.

    The input is ``(batch, channels, D, H, W)`` and the output
    ``(batch, channels, D_out, H_out, W_out)``, where a length n becomes
    ``(n + 2 * padding - kernel_size) // stride + 1``. The arguments are those of `AvgPool2d`.
    """

    axes = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Takes the maximum of windows that are sized to give signals of a chosen size.

    The input is ``(batch, channels, length)`` and the output ``(batch, channels, length_out)``.
    Along an axis of n inputs and m outputs, window i covers the positions from ``floor(i * n / m)``
    up to, but not including, ``ceil((i + 1) * n / m)``.

    Parameters
    ----------
    output_size : int
        The output's length.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    """

    axes = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Takes the maximum of windows that are sized to give images of a chosen size.

    The input is ``(batch, channels, H, W)`` and the output ``(batch, channels, H_out, W_out)``.
    Along an axis of n inputs and m outputs, window i covers the positions from ``floor(i * n / m)``
    up to, but not including, ``ceil((i + 1) * n / m)``.

    Parameters
    ----------
    output_size : int, or one for each axis
        The output's lengths. None keeps that of the input.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    """

    axes = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Takes the maximum of windows that are sized to give volumes of a chosen size.

    The input is ``(batch, channels, D, H, W)`` and the output
    ``(batch, channels, D_out, H_out, W_out)``. Along an axis of n inputs and m outputs, window i
    covers the positions from ``floor(i * n / m)`` up to, but not including,
    ``ceil((i + 1) * n / m)``.

    Parameters
    ----------
    output_size : int, or one for each axis
        The output's lengths. None keeps that of the input.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    """

    axes = 3


class GlobalMaxPool(_Pooling):
    """Takes the maximum of each channel over all its positions.

    The input is ``(batch, channels, ...)``, with at least one spatial axis, and the output is
    ``(batch, channels)``. For channels-last input, pass ``channel_axis=-1``.
    """

    def _pool(self, x: Symbol) -> Symbol:
        return pooling.adaptive_max_pool(1, _with_one_spatial_axis(x), 1).squeeze(2)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Takes the mean of windows that are sized to give signals of a chosen size.

    The input is ``(batch, channels, length)`` and the output ``(batch, channels, length_out)``.
    Along an axis of n inputs and m outputs, window i covers the positions from ``floor(i * n / m)``
    up to, but not including, ``ceil((i + 1) * n / m)``.

    Parameters
    ----------
    output_size : int
        The output's length.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    """

    axes = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Takes the mean of windows that are sized to give images of a chosen size.

    The input is ``(batch, channels, H, W)`` and the output ``(batch, channels, H_out, W_out)``.
    Along an axis of n inputs and m outputs, window i covers the positions from ``floor(i * n / m)``
    up to, but not including, ``ceil((i + 1) * n / m)``.

    Parameters
    ----------
    output_size : int, or one for each axis
        The output's lengths. None keeps that of the input.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    """

    axes = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Takes the mean of windows that are sized to give volumes of a chosen size.

    The input is ``(batch, channels, D, H, W)`` and the output
    ``(batch, channels, D_out, H_out, W_out)``. Along an axis of n inputs and m outputs, window i
    covers the positions from ``floor(i * n / m)`` up to, but not including,
    ``ceil((i + 1) * n / m)``.

    Parameters
    ----------
    output_size : int, or one for each axis
        The output's lengths. None keeps that of the input.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    """

    axes = 3


class GlobalAvgPool(_Pooling):
    """Takes the mean of each channel over all its positions.

    The input is ``(batch, channels, ...)``, with at least one spatial axis, and the output is
    ``(batch, channels)``. For channels-last input, pass ``channel_axis=-1``.
    """

    def _pool(self, x: Symbol) -> Symbol:
        return pooling.adaptive_avg_pool(1, _with_one_spatial_axis(x), 1).squeeze(2)
