"""DeepFried2's layers for images and volumes."""

from math import prod
from typing import Any

import pytensor.tensor as pt

from toolkit.compat.deepfried2 import early_calls, theano
from toolkit.compat.deepfried2.basic import XAVIER
from toolkit.compat.deepfried2.module import Module
from toolkit.compat.deepfried2.spellings import alias
from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.ops.conv import Conv, ConvTranspose
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.softmax import LogSoftmax, Softmax
from toolkit.ops.take import Take
from toolkit.ops.tied_pool import TiedMaxPool
from toolkit.ops.window import Window
from toolkit.support import arguments
from toolkit.tracing.operands import floating, on_axis


def _sizes(owner: object, name: str, value: Any) -> tuple[int, ...]:
    is_volume = isinstance(value, tuple | list) and len(value) == 3
    return arguments.per_axis(owner, name, value, 3 if is_volume else 2)


class SpatialConvolution(Module):
    is_transposed = is_cudnn = False

    @early_calls.translated(early_calls.convolution)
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
        self.filter_size = _sizes(self, "filter_size", filter_size)
        rank = len(self.filter_size)
        self.stride = arguments.per_axis(self, "stride", stride, rank)
        is_named = isinstance(border, str)
        self.border = border if is_named else arguments.per_axis(self, "border", border, rank, 0)
        self.mode = arguments.one_of(self, "mode", mode, ("cross", "conv"))
        self.imshape = tuple(imshape) if isinstance(imshape, tuple | list) else (imshape,) * rank
        self._window()
        channels = (nchan_in, nchan_out) if self.is_transposed else (nchan_out, nchan_in)
        fan = tuple(n * prod(self.filter_size) for n in channels[::-1])
        name = f"Wconv_{channels[0]},{channels[1]}@{'x'.join(map(str, self.filter_size))}"
        self.W = self._addparam((*channels, *self.filter_size), init, fan=fan, name=name)
        self.b = self._addparam_optional(nchan_out, bias, decay=False, name=f"bconv_{nchan_out}")

    @property
    def w_shape(self) -> tuple[Any, ...]:
        return self.W.type.shape

    def _window(self) -> Window:
        border = self.border
        if border == "same" and not (self.is_cudnn or self._keeps_old_geometry):
            # Both ends get the same padding, so an even filter changes the size by one.
            is_volume = len(self.filter_size) == 3
            border = tuple((n - is_volume) // 2 for n in self.filter_size)
        return theano.window_for(self, self.filter_size, self.stride, border)

    @property
    def _flipped_until_2016(self) -> bool:
        return self.mode == "cross" and not self.is_cudnn

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        (x, weight, *bias), window = floating(symb_input, self.W, self.b), self._window()
        weight = theano.flipped(weight) if self.mode == "conv" else weight
        message = f"expected {self.nchan_in} channels on axis 1, got shape {{0}}"
        x = checks.require_length(window.ranked(x), 1, self.nchan_in, message)
        if not self.is_transposed:
            return Conv(window)(window.checked(x), weight, *bias)
        return sum((on_axis(b, 1, x.ndim) for b in bias), ConvTranspose(Conv(window))(x, weight))


class SpatialConvolutionCUDNN(SpatialConvolution):
    is_cudnn = True


class BackwardsConvolutionCUDNN(SpatialConvolution):
    """The transposed convolution."""

    is_transposed = is_cudnn = True


class PoolingCUDNN(Module):
    keeps_partial_windows = False

    def __init__(
        self, window_size: Any, stride: Any = None, padding: Any = None, mode: str = "max"
    ) -> None:
        super().__init__()
        self.window_size = _sizes(self, "window_size", window_size)
        rank = len(self.window_size)
        self.stride = arguments.per_axis(self, "stride", stride or self.window_size, rank)
        self.padding = arguments.per_axis(self, "padding", padding or 0, rank, 0)
        modes = ("max", "avg", "average_exc_pad", "average_inc_pad")
        mode = arguments.one_of(self, "mode", mode, modes)
        self.mode = "average_exc_pad" if mode == "avg" else mode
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


class SpatialMaxPoolingCUDNN(PoolingCUDNN):
    """What `PoolingCUDNN` replaced in January 2016."""

    @early_calls.translated(early_calls.cudnn_pooling)
    def __init__(self, window_size: Any, stride: Any = None, padding: Any = None) -> None:
        super().__init__(window_size, stride, padding)


class SpatialMaxPooling(PoolingCUDNN):
    """Pools the last axes. Unlike in cuDNN, each of a window's equal maxima gets the gradient."""

    @early_calls.translated(early_calls.pooling)
    def __init__(
        self, window_size: Any, stride: Any = None, padding: Any = None, ignore_border: bool = True
    ) -> None:
        self.ignore_border = ignore_border
        super().__init__(window_size, stride, padding)

    @property
    def ignore_border(self) -> bool:
        return not self.keeps_partial_windows

    @ignore_border.setter
    def ignore_border(self, value: bool) -> None:
        self.keeps_partial_windows = not value

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        (x,), window = floating(symb_input), self._window()
        absent = 4 - x.ndim if len(window.sweeps) == 2 and x.ndim in (2, 3) else 0
        y = TiedMaxPool(window)(window.checked(pt.shape_padleft(x, absent) if absent else x))[0]
        return y[(0,) * absent] if absent else y


class UpSample(Module):
    """Repeats each element or, if "perforated", follows it with zeros.

    `output_shape` gives the lengths to which `axes` are then cut, or None for one that is not.
    """

    upsample_mode = alias("mode")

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
        self.output_shape = None
        if output_shape is not None:
            is_sequence = isinstance(output_shape, tuple | list)
            ends = output_shape[-len(axes) :] if is_sequence else [output_shape] * len(axes)
            if len(ends) != len(axes):
                raise ValueError(f"UpSample: expected {len(axes)} lengths, got {output_shape}")
            self.output_shape = tuple(
                n if n is None else arguments.integer(self, "output_shape", n) for n in ends
            )

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        (x,) = floating(symb_input)
        for i, (axis, factor) in enumerate(zip(self.axes, self.upsample, strict=True)):
            checks.require(x, -x.ndim <= axis < x.ndim, f"expected an axis {axis}, got shape {{0}}")
            length = checks.length(x, axis)
            end = self.output_shape[i] if self.output_shape else None
            if end and self._keeps_old_geometry:  # which also fills up, with zeros
                places = pt.arange(end, dtype="int64")
            else:
                places = pt.arange(length * factor, dtype="int64")[:end]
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


def spatial_softmax(img: Symbol, algo: str, mode: str) -> Symbol:
    return SpatialSoftMaxCUDNN(algo, mode)(img)
