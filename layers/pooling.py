"""Pooling layers."""

from collections.abc import Sequence
from typing import ClassVar

from toolkit import arguments
from toolkit.module import Module
from toolkit.operands import floating
from toolkit.ops.graph import Symbol
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.window import Sweep, Window

Sizes = int | Sequence[int]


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
