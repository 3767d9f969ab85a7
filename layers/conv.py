"""Convolutional layers."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from toolkit import arguments
from toolkit.layers._common import weight_and_bias
from toolkit.module import Module
from toolkit.operands import floating
from toolkit.ops.checks import require_length
from toolkit.ops.conv import Conv
from toolkit.ops.graph import Symbol
from toolkit.ops.window import Sweep, Window

Sizes = int | Sequence[int]

# The padding before and after an axis, for a window that reaches so far past its first tap.
NAMED_PADDINGS: dict[str, Callable[[int], tuple[int, int]]] = {
    "valid": lambda reach: (0, 0),
    "same": lambda reach: (reach // 2, reach - reach // 2),
}


class _Conv(Module):
    axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = arguments.whole(self, "in_channels", in_channels)
        self.out_channels = arguments.whole(self, "out_channels", out_channels)
        self.groups = arguments.whole(self, "groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: expected groups to divide in_channels and out_channels, "
                f"got {groups} for {in_channels} and {out_channels}"
            )
        self.kernel_size = arguments.per_axis(self, "kernel_size", kernel_size, self.axes)
        self.stride = arguments.per_axis(self, "stride", stride, self.axes)
        self.dilation = arguments.per_axis(self, "dilation", dilation, self.axes)
        self.padding = (
            padding
            if isinstance(padding, str)
            else arguments.per_axis(self, "padding", padding, self.axes, 0)
        )
        self._window()
        self.weight, self.bias = weight_and_bias(
            (out_channels, in_channels // groups, *self.kernel_size), bias
        )

    def _window(self) -> Window:
        strides, dilations = (
            arguments.per_axis(self, name, getattr(self, name), self.axes)
            for name in ("stride", "dilation")
        )
        if isinstance(self.padding, str):
            rule = NAMED_PADDINGS[arguments.one_of(self, "padding", self.padding, NAMED_PADDINGS)]
            if self.padding == "same" and max(strides) > 1:
                raise ValueError(
                    f"{type(self).__name__}: padding='same' needs stride 1, got {strides}; give "
                    "the padding as a number"
                )
            pads = [
                rule((size - 1) * step)
                for size, step in zip(self.kernel_size, dilations, strict=True)
            ]
        else:
            pads = [
                (pad, pad)
                for pad in arguments.per_axis(self, "padding", self.padding, self.axes, 0)
            ]
        axes = zip(self.kernel_size, strides, pads, dilations, strict=True)
        return Window(
            tuple(Sweep(size, stride, *pad, dilation) for size, stride, pad, dilation in axes)
        )

    def symb_forward(self, x: Symbol) -> Symbol:
        x, weight, *bias = floating(x, self.weight, self.bias)
        window = self._window()
        message = (
            f"expected input of shape (batch, {self.in_channels}{', _' * self.axes}), with the "
            f"channels second, got {{0}}"
        )
        x = require_length(window.ranked(x), 1, self.in_channels, message)
        return Conv(window, self.groups)(window.checked(x), weight, *bias)

    def extra_repr(self) -> str:
        text = (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding!r}"
        )
        text += f", dilation={self.dilation}" * (self.dilation != (1,) * self.axes)
        return (
            text
            + f", groups={self.groups}" * (self.groups > 1)
            + ", bias=False" * (self.bias is None)
        )


class Conv2d(_Conv):
    """Cross-correlation, from ``(batch, in_channels, H, W)`` to ``(batch, out_channels, H', W')``.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size, stride, dilation : int or (int, int)
    padding : int, (int, int), "valid" or "same"
        Zeros added on both sides.
    groups : int
        Splits the channels into so many independent convolutions.
    bias : bool

    Examples
    --------
    >>> import numpy as np
    >>> Conv2d(3, 8, 3, stride=2, padding=1).forward(np.ones((2, 3, 8, 8))).shape
    (2, 8, 4, 4)
    """

    axes = 2
