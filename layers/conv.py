"""Convolutions and transposed convolutions in one to three dimensions."""

from typing import ClassVar

from toolkit.functional.convolution import checked_op, conv, conv_transpose
from toolkit.functional.padding import pad
from toolkit.graph.nodes import Symbol
from toolkit.layers._channels import OverChannels
from toolkit.layers._common import Init, Sizes, weight_and_bias
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Convolution(OverChannels):
    axes: ClassVar[int]
    bias: Parameter | None
    padding_mode = "zeros"

    def __init__(
        self,
        channels: tuple[int, int],
        groups: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        channel_axis: int,
    ) -> None:
        super().__init__()
        self._set_channel_axis(channel_axis, self.axes + 2)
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

    def _convolve(self, x: Symbol) -> Symbol:
        raise NotImplementedError

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._channels_second(self._convolve, x, self.axes + 2, self.in_channels)

    def extra_repr(self) -> str:
        text = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        text += f", stride={self.stride}, padding={self.padding!r}"
        text += f", dilation={self.dilation}" * (self.dilation != (1,) * self.axes)
        return (
            text
            + f", groups={self.groups}" * (self.groups > 1)
            + ", bias=False" * (self.bias is None)
            + f", padding_mode={self.padding_mode!r}" * (self.padding_mode != "zeros")
            + self._shown_axis()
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
        padding_mode: str = "zeros",
        *,
        channel_axis: int = 1,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__(
            (in_channels, out_channels),
            groups,
            kernel_size,
            stride,
            padding,
            dilation,
            channel_axis,
        )
        checked_op(self, self.axes, stride, padding, dilation, groups)
        self.padding_mode = arguments.one_of(self, "padding_mode", padding_mode, PADDING_MODES)
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = weight_and_bias(
            self, shape, out_channels if bias else None, weight_init, bias_init
        )

    def _convolve(self, x: Symbol) -> Symbol:
        padding = self.padding
        if self.padding_mode != "zeros":
            op = checked_op(None, self.axes, self.stride, padding, self.dilation, self.groups)
            window = op.window((0, 0, *self.kernel_size))
            amounts = [n for sweep in window.sweeps[::-1] for n in (sweep.before, sweep.after)]
            x, padding = pad(window.ranked(*floating(x)), amounts, self.padding_mode), 0
        settings = self.stride, padding, self.dilation, self.groups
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
        padding_mode: str = "zeros",
        *,
        channel_axis: int = 1,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        self.output_padding = output_padding
        super().__init__(
            (in_channels, out_channels),
            groups,
            kernel_size,
            stride,
            padding,
            dilation,
            channel_axis,
        )
        checked_op(self, self.axes, stride, padding, dilation, groups, output_padding)
        arguments.one_of(self, "padding_mode", padding_mode, PADDING_MODES[:1])
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        self.weight, self.bias = weight_and_bias(
            self, shape, out_channels if bias else None, weight_init, bias_init
        )

    def _convolve(self, x: Symbol) -> Symbol:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv_transpose(self.axes, x, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """Slides learnt filters over signals, as `Conv2d` does over images.

    The input is ``(batch, in_channels, length)`` and the output
    ``(batch, out_channels, length_out)``, where a length n becomes
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``. ``weight`` is
    ``(out_channels, in_channels / groups, *kernel_size)`` and ``bias`` is ``(out_channels,)``. The
    arguments are those of `Conv2d`.
    """

    axes = 1


class Conv2d(_Conv):
    """Slides learnt filters over images.

    The input is ``(batch, in_channels, H, W)`` and the output
    ``(batch, out_channels, H_out, W_out)``, where each length n becomes
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``.

    Each output is the bias plus the sum of a filter times a window of the input, over all the
    channels of its group. The filter is not flipped, so this is a cross-correlation.

    The state dict holds ``weight``, of shape
    ``(out_channels, in_channels / groups, *kernel_size)``, and ``bias``, of shape
    ``(out_channels,)``. By default both start uniform within ``1 / sqrt(fan_in)`` of zero, where
    fan_in is the size of one filter.

    Parameters
    ----------
    kernel_size : int, or one for each axis
        The height and width of a filter.
    stride : int, or one for each axis
        The distance from one window to the next.
    dilation : int, or one for each axis
        The distance between the elements of a window.
    padding : int, one int for each axis, "valid", "same", "full" or "causal"
        A number is added on both sides. "valid" adds nothing, "same" keeps the length and needs a
        stride of 1, and "full" keeps every partial overlap. "causal" pads only the start, so that
        no output depends on a later input.
    groups : int
        Splits the channels into this many independent convolutions. It must divide the numbers of
        both input and output channels.
    bias : bool
        Whether to add a learnt number to each output channel.
    padding_mode : {"zeros", "reflect", "replicate", "circular"}
        What the padding holds, as for `functional.pad`.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    weight_init, bias_init : initialiser, number or array
        The first values. An initialiser comes from `toolkit.init`.

    Examples
    --------
    >>> import numpy as np
    >>> Conv2d(3, 8, 3, stride=2, padding=1).forward(np.ones((2, 3, 8, 8))).shape
    (2, 8, 4, 4)
    """

    axes = 2


class Conv3d(_Conv):
    """Slides learnt filters over volumes, as `Conv2d` does over images.

    The input is ``(batch, in_channels, D, H, W)`` and the output
    ``(batch, out_channels, D_out, H_out, W_out)``, where a length n becomes
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``. ``weight`` is
    ``(out_channels, in_channels / groups, *kernel_size)`` and ``bias`` is ``(out_channels,)``. The
    arguments are those of `Conv2d`.
    """

    axes = 3


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`, which is mostly used to enlarge signals.

    The input is ``(batch, in_channels, length)`` and the output
    ``(batch, out_channels, length_out)``, where a length n becomes ``(n - 1) * stride - 2 * padding
    + dilation * (kernel_size - 1) + output_padding + 1``. ``weight`` is
    ``(in_channels, out_channels / groups, *kernel_size)`` and ``bias`` is ``(out_channels,)``. The
    arguments are those of `ConvTranspose2d`.
    """

    axes = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, which is mostly used to enlarge images.

    Each input pixel adds a copy of the filter, scaled by its value, to the output, and the copies
    lie `stride` apart. The input is ``(batch, in_channels, H, W)`` and the output
    ``(batch, out_channels, H_out, W_out)``, where each length n becomes ``(n - 1) * stride - 2 *
    padding + dilation * (kernel_size - 1) + output_padding + 1``.

    The state dict holds ``weight``, of shape
    ``(in_channels, out_channels / groups, *kernel_size)``, and ``bias``, of shape
    ``(out_channels,)``. The arguments that are not listed here are those of `Conv2d`.

    Parameters
    ----------
    padding : int, one int for each axis, "valid", "same", "full" or "causal"
        A number is cut from both sides of the output. "same" and "causal" give `stride` outputs for
        each input, and with "causal" none depends on a later input.
    output_padding : int, or one for each axis
        Lengthens the output at its end. It must be less than `stride` or `dilation`.
    padding_mode : str
        Only "zeros" is possible.

    Examples
    --------
    >>> import numpy as np
    >>> ConvTranspose2d(3, 8, 4, stride=2, padding="same").forward(np.ones((2, 3, 5, 5))).shape
    (2, 8, 10, 10)
    """

    axes = 2


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`, which is mostly used to enlarge volumes.

    The input is ``(batch, in_channels, D, H, W)`` and the output
    ``(batch, out_channels, D_out, H_out, W_out)``, where a length n becomes ``(n - 1) * stride - 2
    * padding + dilation * (kernel_size - 1) + output_padding + 1``. ``weight`` is
    ``(in_channels, out_channels / groups, *kernel_size)`` and ``bias`` is ``(out_channels,)``. The
    arguments are those of `ConvTranspose2d`.
    """

    axes = 3
