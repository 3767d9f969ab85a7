"""Convolutions and transposed convolutions in one to three dimensions."""

from typing import ClassVar

from toolkit.functional.convolution import checked_op, conv, conv_transpose
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init, Sizes, weight_and_bias
from toolkit.modules.module import Module
from toolkit.state.variables import Parameter
from toolkit.support import arguments


class _Convolution(Module):
    axes: ClassVar[int]
    bias: Parameter | None

    def __init__(
        self,
        channels: tuple[int, int],
        groups: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
    ) -> None:
        super().__init__()
        self.in_channels = arguments.whole(self, "in_channels", channels[0])
        self.out_channels = arguments.whole(self, "out_channels", channels[1])
        self.groups = arguments.whole(self, "groups", groups)
        if self.in_channels % groups or self.out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: expected groups to divide in_channels and out_channels, "
                f"got {groups} for {channels[0]} and {channels[1]}"
            )
        self.kernel_size = arguments.per_axis(self, "kernel_size", kernel_size, self.axes)
        self.stride = arguments.per_axis(self, "stride", stride, self.axes)
        self.dilation = arguments.per_axis(self, "dilation", dilation, self.axes)
        self.padding = padding

    def extra_repr(self) -> str:
        text = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        text += f", stride={self.stride}, padding={self.padding!r}"
        text += f", dilation={self.dilation}" * (self.dilation != (1,) * self.axes)
        return (
            text
            + f", groups={self.groups}" * (self.groups > 1)
            + ", bias=False" * (self.bias is None)
        )


class _Conv(_Convolution):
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
        *,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__(
            (in_channels, out_channels), groups, kernel_size, stride, padding, dilation
        )
        checked_op(self, self.axes, stride, padding, dilation, groups)
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = weight_and_bias(
            self, shape, out_channels if bias else None, weight_init, bias_init
        )

    def symb_forward(self, x: Symbol) -> Symbol:
        settings = self.stride, self.padding, self.dilation, self.groups
        return conv(self.axes, x, self.weight, self.bias, *settings)


class _ConvTranspose(_Convolution):
    output_axis = 1  # of the weight

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        self.output_padding = output_padding
        super().__init__(
            (in_channels, out_channels), groups, kernel_size, stride, padding, dilation
        )
        checked_op(self, self.axes, stride, padding, dilation, groups, output_padding)
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        self.weight, self.bias = weight_and_bias(
            self, shape, out_channels if bias else None, weight_init, bias_init
        )

    def symb_forward(self, x: Symbol) -> Symbol:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv_transpose(self.axes, x, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """`Conv2d` for ``(batch, channels, length)``."""

    axes = 1


class Conv2d(_Conv):
    """Cross-correlation, from ``(batch, in_channels, H, W)`` to ``(batch, out_channels, H', W')``.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size, stride, dilation : int or (int, int)
    padding : int, (int, int), "valid", "same", "full" or "causal"
        Zeros added on both sides. "full" gives every overlap; "causal" pads only the start, so that
        no output depends on a later input.
    groups : int
        Splits the channels into so many independent convolutions.
    bias : bool
    weight_init, bias_init : initialiser, number or array

    Examples
    --------
    >>> import numpy as np
    >>> Conv2d(3, 8, 3, stride=2, padding=1).forward(np.ones((2, 3, 8, 8))).shape
    (2, 8, 4, 4)
    """

    axes = 2


class Conv3d(_Conv):
    """`Conv2d` for ``(batch, channels, depth, height, width)``."""

    axes = 3


class ConvTranspose1d(_ConvTranspose):
    """`ConvTranspose2d` for ``(batch, channels, length)``."""

    axes = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`. Its weight is ``(in_channels, out_channels / groups, *kernel)``.

    `padding` is cut from both sides of the output, and `output_padding` is added at the end. "same"
    and "causal" give `stride` outputs for each input, the latter depending on no later input.

    Examples
    --------
    >>> import numpy as np
    >>> ConvTranspose2d(3, 8, 4, stride=2, padding="same").forward(np.ones((2, 3, 5, 5))).shape
    (2, 8, 10, 10)
    """

    axes = 2


class ConvTranspose3d(_ConvTranspose):
    """`ConvTranspose2d` for ``(batch, channels, depth, height, width)``."""

    axes = 3
