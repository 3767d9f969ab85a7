"""Theano's convolutions. Filters take their size from their values, so shapes are only hints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, promote, typed_like, zeros
from toolkit.ops import checks
from toolkit.ops.conv import AnySizeConv
from toolkit.support import arguments


class AbstractConv:
    """A convolution's settings. Calling it on an input and filters applies it."""

    rank = 2

    def __init__(
        self,
        imshp: Any = None,
        kshp: Any = None,
        border_mode: Any = "valid",
        subsample: Any = 1,
        filter_flip: bool = True,
        filter_dilation: Any = 1,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> None:
        name, rank = f"conv{self.rank}d", self.rank
        if unshared:
            raise NotImplementedError(f"{name}: unshared=True is not provided by the toolkit")
        self._extra = [(0, 0)] * rank  # padding that differs between an axis's two sides
        if isinstance(border_mode, str):
            padding: Any = arguments.one_of(name, "border", border_mode, ("valid", "full", "half"))
        else:
            sides = border_mode if np.iterable(border_mode) else [border_mode] * rank
            pairs = [arguments.per_axis(name, "border_mode", n, 2, 0) for n in sides]
            padding = arguments.per_axis(name, "border_mode", list(map(min, pairs)), rank, 0)
            self._extra = [(a - n, b - n) for (a, b), n in zip(pairs, padding, strict=True)]
        self._op = AnySizeConv(
            tuple(arguments.per_axis(name, "subsample", subsample, rank)),
            tuple(arguments.per_axis(name, "filter_dilation", filter_dilation, rank)),
            padding if isinstance(padding, str) else tuple(padding),
            arguments.whole(name, "num_groups", num_groups),
        )
        self._name, self._flips = name, filter_flip

    def _flipped(self, filters: Symbol) -> Symbol:
        return filters[:, :, *[slice(None, None, -1)] * self.rank] if self._flips else filters

    def _operands(self, *given: Any) -> tuple[Symbol, Symbol]:
        x, filters = promote(*map(pt.as_tensor_variable, given))
        if {x.ndim, filters.ndim} != {self.rank + 2}:
            raise TypeError(
                f"{self._name}: expected an input and filters with {self.rank + 2} axes, got "
                f"{x.ndim} and {filters.ndim}"
            )
        if any(map(any, self._extra)):
            x = pt.pad(x, [(0, 0), (0, 0), *self._extra])
        count, channels, *_ = checks.lengths(filters)
        groups, outputs = self._op.groups, self._op.shapes(*map(checks.lengths, (x, filters)))[0]
        fits = checks.equal([checks.length(x, 1), count % groups], [channels * groups, 0])
        fits = checks.all_of([fits, *(n > 0 for n in outputs[2:])])
        message = f"{self._name} cannot apply filters {{1}} to shape {{0}}"
        return checks.require(x, fits, message, filters), self._flipped(filters)

    def __call__(self, *operands: Any) -> Any:
        return self._op(*self._operands(*operands))

    def _gradients(self, x: Symbol, filters: Symbol, dout: Any) -> tuple[Symbol, Symbol]:
        inputs = self._operands(x, filters)
        y, dout = checks.require_same_shape(
            self._op(*inputs), dout, f"{self._name} gives shape {{0}}, but its gradient has {{1}}"
        )
        dx, dfilters = self._op.pullback(inputs, [y], [dout])
        inside = (slice(before, -after or None) for before, after in self._extra)
        return typed_like(dx[:, :, *inside], x), self._flipped(dfilters)

    def _lengths(self, shape: Any) -> list[Any]:
        return [shape[i] for i in range(-self.rank, 0)]


class GradInputs(AbstractConv):
    def __call__(self, *operands: Any) -> Any:
        """Takes the filters, the output's gradient, and the input's spatial lengths."""
        filters, dout = promote(*map(pt.as_tensor_variable, operands[:2]))
        front = checks.length(dout, 0), checks.length(filters, 1) * self._op.groups
        x = zeros([*front, *self._lengths(operands[2])], dout.dtype)
        return self._gradients(x, filters, dout)[0]


class GradWeights(AbstractConv):
    def __call__(self, *operands: Any) -> Any:
        """Takes the input, the output's gradient, and the filters' spatial lengths."""
        x, dout = promote(*map(pt.as_tensor_variable, operands[:2]))
        front = checks.length(dout, 1), checks.length(x, 1) // self._op.groups
        return self._gradients(x, zeros([*front, *self._lengths(operands[2])], x.dtype), dout)[1]


OPS: dict[str, Any] = {
    (name := f"AbstractConv{rank}d{ending}"): type(name, (base,), {"rank": rank})
    for rank in (2, 3)
    for ending, base in (
        ("", AbstractConv),
        ("_gradInputs", GradInputs),
        ("_gradWeights", GradWeights),
    )
}


def conv2d(
    input: Any,  # noqa: A002
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = 1,
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Any = 1,
    num_groups: int = 1,
    unshared: bool = False,
    **speed_hints: Any,
) -> Any:
    settings = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return AbstractConv(None, None, *settings)(input, filters)


def conv3d(
    input: Any,  # noqa: A002
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    *settings: Any,
    **named: Any,
) -> Any:
    return OPS["AbstractConv3d"](None, None, *settings, **named)(input, filters)


def conv2d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    *settings: Any,
    **named: Any,
) -> Any:
    return GradInputs(None, None, *settings, **named)(filters, output_grad, input_shape)


def conv2d_grad_wrt_weights(
    input: Any,  # noqa: A002
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    *settings: Any,
    **named: Any,
) -> Any:
    return GradWeights(None, None, *settings, **named)(input, output_grad, filter_shape)


def conv2d_transpose(
    input: Any,  # noqa: A002
    filters: Any,
    output_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Any = 1,
    *settings: Any,
    **named: Any,
) -> Any:
    op = GradInputs(None, None, border_mode, input_dilation, *settings, **named)
    return op(filters, input, output_shape)


def separable_conv2d(
    input: Any,  # noqa: A002
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: Any = None,
    depthwise_filter_shape: Any = None,
    pointwise_filter_shape: Any = None,
    *settings: Any,
    **named: Any,
) -> Any:
    named["num_groups"] = num_channels
    return conv2d(
        conv2d(input, depthwise_filters, None, None, *settings, **named), pointwise_filters
    )


def bilinear_upsampling(input: Any, ratio: int, **speed_hints: Any) -> Any:  # noqa: A002
    """Input pixel i lies at ``i * ratio + (ratio - 1) // 2``, and the edges are repeated."""
    if speed_hints.get("frac_ratio"):
        raise NotImplementedError("bilinear_upsampling: frac_ratio is not provided")
    (x,) = promote(pt.as_tensor_variable(input))
    for axis in (2, 3):
        places, last = pt.arange(x.shape[axis] * ratio) - (ratio - 1) // 2, x.shape[axis] - 1
        low, high = (pt.take(x, pt.clip(places // ratio + i, 0, last), axis) for i in (0, 1))
        x = low + (high - low) * pt.shape_padright(places % ratio / ratio, 3 - axis).astype(x.dtype)
    return x


def signal_conv2d(
    input: Any,  # noqa: A002
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    *settings: Any,
    **named: Any,
) -> Any:
    """Each of one or several images with each of one or several filters."""
    x, filters = map(pt.as_tensor_variable, (input, filters))
    images, taps = (z[None, None] if z.ndim == 2 else z[:, None] for z in (x, filters))
    y = conv2d(images, taps, None, None, *settings, **named)
    if x.ndim == 2:
        return y[0, 0] if filters.ndim == 2 else y[0]
    return y[:, 0] if filters.ndim == 2 else y


def conv3d2d(
    signals: Any,
    filters: Any,
    signals_shape: Any = None,
    filters_shape: Any = None,
    border_mode: Any = "valid",
) -> Any:
    """`conv3d` with time before the channels."""
    order = 0, 2, 1, 3, 4
    x, filters = (pt.as_tensor_variable(z).transpose(order) for z in (signals, filters))
    return conv3d(x, filters, border_mode=border_mode).transpose(order)


def get_conv_output_shape(
    image_shape: Sequence[Any],
    kernel_shape: Sequence[Any],
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> tuple[Any, ...]:
    conv = OPS[f"AbstractConv{len(image_shape) - 2}d"](
        None, None, border_mode, subsample, True, filter_dilation or 1
    )
    x, filters = ([np.nan if n is None else n for n in s] for s in (image_shape, kernel_shape))
    x[2:] = [n + sum(pads) for n, pads in zip(x[2:], conv._extra, strict=True)]
    (shape,) = conv._op.shapes(x, filters)
    return tuple(None if isinstance(n, float) else n for n in shape)


FUNCTIONS = (conv2d, conv3d, conv2d_transpose, conv2d_grad_wrt_inputs, separable_conv2d)
NAMES = OPS | {
    f.__name__: f
    for f in (*FUNCTIONS, conv2d_grad_wrt_weights, get_conv_output_shape, bilinear_upsampling)
}
