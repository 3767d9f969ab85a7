"""Convolutions and transposed convolutions in one to three dimensions."""

from typing import ClassVar

from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init, Sizes, weight_and_bias
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.conv import Conv, ConvTranspose
from toolkit.ops.window import PADDINGS, Sweep, Window, checked_window
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating, on_axis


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
        self._window()

    def _named_padding(self, name: str, sweep: Sweep) -> tuple[int, int]:
        if name == "same" and sweep.stride > 1:
            raise ValueError(
                f"{type(self).__name__}: padding='same' needs stride 1, got {self.stride}; give "
                "the padding as a number"
            )
        return PADDINGS[arguments.one_of(self, "padding", name, PADDINGS)](sweep.extent - 1)

    def _window(self) -> Window:
        settings = self.kernel_size, self.stride, self.padding, self.dilation
        return checked_window(self, *settings, self._named_padding)

    def _checked(self, x: Symbol, window: Window) -> Symbol:
        shape = f"(batch, {self.in_channels}{', _' * self.axes})"
        message = f"expected input of shape {shape}, with the channels second, got {{0}}"
        return checks.require_length(window.ranked(x), 1, self.in_channels, message)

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
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = weight_and_bias(
            self, shape, out_channels if bias else None, weight_init, bias_init
        )

    def symb_forward(self, x: Symbol) -> Symbol:
        (x, weight, *bias), window = floating(x, self.weight, self.bias), self._window()
        return Conv(window, self.groups)(window.checked(self._checked(x, window)), weight, *bias)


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
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        self.weight, self.bias = weight_and_bias(
            self, shape, out_channels if bias else None, weight_init, bias_init
        )

    def _named_padding(self, name: str, sweep: Sweep) -> tuple[int, int]:
        if name not in ("same", "causal"):
            return super()._named_padding(name, sweep)
        surplus = sweep.extent - sweep.stride  # over stride outputs for each input
        before = max(0, surplus // 2) if name == "same" else 0
        return before, surplus - before

    def _window(self) -> Window:
        extras = arguments.per_axis(self, "output_padding", self.output_padding, self.axes, 0)
        pairs = list(zip(super()._window().sweeps, extras, strict=True))
        if any(extra >= max(sweep.stride, sweep.dilation) for sweep, extra in pairs):
            raise ValueError(
                f"{type(self).__name__}: expected output_padding below stride or dilation, got "
                f"{extras}"
            )
        return Window(tuple(sweep._replace(after=sweep.after - extra) for sweep, extra in pairs))

    def symb_forward(self, x: Symbol) -> Symbol:
        (x, weight, *bias), window = floating(x, self.weight, self.bias), self._window()
        x, op = self._checked(x, window), ConvTranspose(Conv(window, self.groups))
        (shape,) = op.shapes(checks.lengths(x), checks.lengths(weight))
        has_room = checks.all_of([n > 0 for n in (*checks.lengths(x)[2:], *shape[2:])])
        x = checks.require(x, has_room, "the padding leaves no output for input of shape {0}")
        return sum((on_axis(b, 1, x.ndim) for b in bias), start=op(x, weight))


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
