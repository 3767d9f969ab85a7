"""Pooling in one to three dimensions."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from toolkit.functional._checks import Sizes
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.window import AdaptiveSweep, Sweep, Window
from toolkit.support import arguments
from toolkit.tracing.operands import floating

OutputSizes: TypeAlias = int | Sequence[int | None] | None


def sliding_window(
    owner: object,
    axes: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Window:
    if tree.has_symbols(kernel_size):
        raise TypeError(
            f"{arguments.prefix(owner)}expected integers for kernel_size, got a symbol; to pool "
            "over whole axes, use adaptive pooling with an output_size of 1"
        )
    sizes = arguments.per_axis(owner, "kernel_size", kernel_size, axes)
    strides = sizes if stride is None else arguments.per_axis(owner, "stride", stride, axes)
    dilations = arguments.per_axis(owner, "dilation", dilation, axes)
    pads = arguments.per_axis(owner, "padding", padding, axes, 0)
    if any(2 * pad > size for pad, size in zip(pads, sizes, strict=True)):
        raise ValueError(
            f"{arguments.prefix(owner)}expected padding of at most half of kernel_size {sizes}, "
            f"got {pads}"
        )
    settings = zip(sizes, strides, pads, pads, dilations, strict=True)
    return Window(tuple(Sweep(*axis, bool(ceil_mode)) for axis in settings))


def adaptive_window(owner: object, axes: int, output_size: OutputSizes) -> Window:
    given: Any = output_size
    sizes = given if isinstance(given, tuple | list) else [given] * axes
    arguments.per_axis(owner, "output_size", [1 if n is None else n for n in sizes], axes)
    return Window(tuple(AdaptiveSweep(None if n is None else int(n)) for n in sizes))


def max_pool(
    axes: int,
    input: Symbol,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Symbol:
    """Takes the maximum of each window, in each channel.

    The input is ``(batch, channels, length)`` in 1d, ``(batch, channels, H, W)`` in 2d and
    ``(batch, channels, D, H, W)`` in 3d. Each spatial length n becomes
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
    """
    window = sliding_window(None, axes, kernel_size, stride, padding, dilation, ceil_mode)
    return MaxPool(window)(window.checked(*floating(input)))[0]


def avg_pool(
    axes: int,
    input: Symbol,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Symbol:
    """Takes the mean of each window, in each channel.

    The input is ``(batch, channels, length)`` in 1d, ``(batch, channels, H, W)`` in 2d and
    ``(batch, channels, D, H, W)`` in 3d. Each spatial length n becomes
    ``(n + 2 * padding - kernel_size) // stride + 1``.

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
    """
    window = sliding_window(None, axes, kernel_size, stride, padding, 1, ceil_mode)
    return AveragePool(window, bool(count_include_pad))(window.checked(*floating(input)))


def adaptive_max_pool(axes: int, input: Symbol, output_size: OutputSizes) -> Symbol:
    """Takes the maximum of windows that are sized to give an output of a chosen shape.

    The input is ``(batch, channels, length)`` in 1d, ``(batch, channels, H, W)`` in 2d and
    ``(batch, channels, D, H, W)`` in 3d. The output is ``(batch, channels, *output_size)``.
    `output_size` is one int or one for each spatial axis, where None keeps a length. Along an axis
    of n inputs and m outputs, window i covers the positions from ``floor(i * n / m)`` up to, but
    not including, ``ceil((i + 1) * n / m)``.
    """
    window = adaptive_window(None, axes, output_size)
    return MaxPool(window)(window.checked(*floating(input)))[0]


def adaptive_avg_pool(axes: int, input: Symbol, output_size: OutputSizes) -> Symbol:
    """Takes the mean of windows that are sized to give an output of a chosen shape.

    The input is ``(batch, channels, length)`` in 1d, ``(batch, channels, H, W)`` in 2d and
    ``(batch, channels, D, H, W)`` in 3d. The output is ``(batch, channels, *output_size)``.
    `output_size` is one int or one for each spatial axis, where None keeps a length. Along an axis
    of n inputs and m outputs, window i covers the positions from ``floor(i * n / m)`` up to, but
    not including, ``ceil((i + 1) * n / m)``.
    """
    window = adaptive_window(None, axes, output_size)
    return AveragePool(window)(window.checked(*floating(input)))
