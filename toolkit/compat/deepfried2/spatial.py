"""DeepFried2's layers for images and volumes."""

from math import prod
from typing import Any

import pytensor.tensor as pt

from toolkit.compat.deepfried2 import theano
from toolkit.compat.deepfried2.layers import XAVIER
from toolkit.compat.deepfried2.module import Module
from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.ops.conv import Conv, ConvTranspose
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.softmax import LogSoftmax, Softmax
from toolkit.ops.take import Take
from toolkit.ops.window import Window
from toolkit.support import arguments
from toolkit.tracing.operands import floating, on_axis


def _sizes(owner: object, name: str, value: Any) -> tuple[int, ...]:
    is_volume = isinstance(value, tuple | list) and len(value) == 3
    return arguments.per_axis(owner, name, value, 3 if is_volume else 2)


class SpatialConvolution(Module):
    is_transposed = False

    def __init__(
        self,
        nchan_in: int,
        nchan_out: int,
        filter_size: Any,
        stride: Any = 1,
        border: Any = "valid",
        mode: str = "cross",
        init: Any = XAVIER,
        bias: Any = 0,
        imshape: Any = None,
    ) -> None:
        super().__init__()
        self.nchan_in = arguments.whole(self, "nchan_in", nchan_in)
        self.nchan_out = arguments.whole(self, "nchan_out", nchan_out)
        self.filter_size, self.stride = _sizes(self, "filter_size", filter_size), stride
        self.border, self.mode = border, arguments.one_of(self, "mode", mode, ("cross", "conv"))
        self._window()
        channels = (nchan_in, nchan_out) if self.is_transposed else (nchan_out, nchan_in)
        fan = (nchan_in * prod(self.filter_size), nchan_out * prod(self.filter_size))
        self.W = self._addparam((*channels, *self.filter_size), init, fan=fan, name="Wconv")
        self.b = self._addparam_optional(nchan_out, bias, decay=False, name="bconv")

    def _window(self) -> Window:
        return theano.window_for(self, self.filter_size, self.stride, self.border)

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        (x, weight, *bias), window = floating(symb_input, self.W, self.b), self._window()
        weight = theano.flipped(weight) if self.mode == "conv" else weight
        message = f"expected {self.nchan_in} channels on axis 1, got shape {{0}}"
        x = checks.require_length(window.ranked(x), 1, self.nchan_in, message)
        if not self.is_transposed:
            return Conv(window)(window.checked(x), weight, *bias)
        return sum((on_axis(b, 1, x.ndim) for b in bias), ConvTranspose(Conv(window))(x, weight))


class SpatialConvolutionCUDNN(SpatialConvolution):
    pass


class BackwardsConvolutionCUDNN(SpatialConvolution):
    """The transposed convolution."""

    is_transposed = True


class PoolingCUDNN(Module):
    keeps_partial_windows = False

    def __init__(
        self, window_size: Any, stride: Any = None, padding: Any = None, mode: str = "max"
    ) -> None:
        super().__init__()
        self.window_size = _sizes(self, "window_size", window_size)
        self.stride, self.padding = stride or self.window_size, padding or 0
        modes = ("max", "avg", "average_exc_pad", "average_inc_pad")
        self.mode = arguments.one_of(self, "mode", mode, modes)
        self._window()

    def _window(self) -> Window:
        sweeps = theano.window_for(self, self.window_size, self.stride, self.padding).sweeps
        if any(max(sweep.before, sweep.after) >= sweep.size for sweep in sweeps):
            raise ValueError(f"{type(self).__name__}: expected padding below {self.window_size}")
        return Window(tuple(s._replace(ceil_mode=self.keeps_partial_windows) for s in sweeps))

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        window = self._window()
        x = window.checked(*floating(symb_input))
        if self.mode == "max":
            return MaxPool(window)(x)[0]
        return AveragePool(window, self.mode == "average_inc_pad")(x)


class SpatialMaxPooling(PoolingCUDNN):
    def __init__(
        self, window_size: Any, stride: Any = None, padding: Any = None, ignore_border: bool = True
    ) -> None:
        self.keeps_partial_windows = not ignore_border
        super().__init__(window_size, stride, padding)


class UpSample(Module):
    """Repeats each element or, if "perforated", follows it with zeros.

    `output_shape` gives the lengths of `axes`, which are cut or filled up with zeros.
    """

    def __init__(
        self,
        upsample: Any = (2, 2),
        axes: Any = (-2, -1),
        output_shape: Any = None,
        mode: str = "repeat",
    ) -> None:
        super().__init__()
        self.axes, self.mode = axes, arguments.one_of(self, "mode", mode, ("repeat", "perforated"))
        self.upsample = arguments.per_axis(self, "upsample", upsample, len(axes))
        self.output_shape = output_shape and arguments.per_axis(
            self, "output_shape", output_shape[-len(axes) :], len(axes)
        )

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        (x,) = floating(symb_input)
        for i, (axis, factor) in enumerate(zip(self.axes, self.upsample, strict=True)):
            checks.require(x, -x.ndim <= axis < x.ndim, f"expected an axis {axis}, got shape {{0}}")
            length = checks.length(x, axis)
            places = pt.arange(self.output_shape[i] if self.output_shape else length * factor)
            places = places.astype("int64")
            period = factor if self.mode == "perforated" else 1
            is_kept = (places < length * factor) & pt.eq(places % period, 0)
            x = Take(axis % x.ndim)(x, pt.minimum(places // factor, length - 1))
            x = pt.switch(on_axis(is_kept, axis, x.ndim), x, 0)
        return x


class SpatialSoftMaxCUDNN(Module):
    """Over the channels at each position or, for "instance", over all of each sample."""

    def __init__(self, algo: str = "accurate", mode: str = "channel") -> None:
        super().__init__()
        self.algo = arguments.one_of(self, "algo", algo, ("accurate", "fast", "log"))
        self.mode = arguments.one_of(self, "mode", mode, ("channel", "instance"))

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        (x,), op = floating(symb_input), LogSoftmax() if self.algo == "log" else Softmax()
        if self.mode == "channel":
            return pt.moveaxis(op(pt.moveaxis(x, 1, -1)), -1, 1)
        return op(x.flatten(2)).reshape(checks.lengths(x))
