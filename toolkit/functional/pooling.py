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
    """The maximum of each window of ``(batch, channels, ...)``. Of equal values, the first wins."""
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
    """The mean of each window of ``(batch, channels, ...)``."""
    window = sliding_window(None, axes, kernel_size, stride, padding, 1, ceil_mode)
    return AveragePool(window, bool(count_include_pad))(window.checked(*floating(input)))


def adaptive_max_pool(axes: int, input: Symbol, output_size: OutputSizes) -> Symbol:
    """The maximum of evenly spread windows, `output_size` along each axis; None keeps a length."""
    window = adaptive_window(None, axes, output_size)
    return MaxPool(window)(window.checked(*floating(input)))[0]


def adaptive_avg_pool(axes: int, input: Symbol, output_size: OutputSizes) -> Symbol:
    """The mean of evenly spread windows, `output_size` along each axis; None keeps a length."""
    window = adaptive_window(None, axes, output_size)
    return AveragePool(window)(window.checked(*floating(input)))
