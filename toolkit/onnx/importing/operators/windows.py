"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.functional import convolution, pooling
from toolkit.functional.padding import pad
from toolkit.graph.nodes import Symbol, broadcast, is_symbol
from toolkit.onnx.importing.conversion import Node, literal
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.ops import checks
from toolkit.ops.pool import AveragePool
from toolkit.ops.window import Sweep, Window
from toolkit.tracing.operands import on_axis

Ints = Sequence[int] | None
AUTO_PADS = {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}


def _sweeps(
    x: Symbol, sizes: Sequence[Any], strides: Ints, dilations: Ints, pads: Ints
) -> list[Sweep]:
    axes = x.ndim - 2
    if not 1 <= axes <= 3 or None in sizes:
        raise UnsupportedError("the window needs one to three axes, of known sizes")
    pads, ones = pads or [0] * (2 * axes), [1] * axes
    settings = zip(sizes, strides or ones, pads[:axes], pads[axes:], dilations or ones, strict=True)
    return [Sweep(*axis) for axis in settings]


def _halved(sweep: Sweep, total: Any, auto_pad: str) -> Sweep:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return sweep._replace(before=before, after=total - before)


def _auto_padded(x: Symbol, sweeps: list[Sweep], auto_pad: str) -> list[Sweep]:
    """With a stride, the padding depends on the length, and may be a symbol."""
    if not auto_pad.startswith("SAME"):
        return sweeps
    found = []
    for sweep, length in zip(sweeps, checks.lengths(x)[2:], strict=True):
        total = sweep.extent - 1 - (0 if sweep.stride == 1 else (length - 1) % sweep.stride)
        total = pt.maximum(total, 0) if is_symbol(total) else max(total, 0)
        found.append(_halved(sweep, total, auto_pad))
    return found


def _is_even(sweeps: Sequence[Sweep]) -> bool:
    """Whether each axis has the same known padding on both sides, as our functions take it."""
    return all(not is_symbol(s.before + s.after) and s.before == s.after >= 0 for s in sweeps)


def _padded(x: Symbol, amounts: Sequence[tuple[Any, Any]], value: float = 0) -> Symbol:
    return pad(x, [n for pair in reversed(amounts) for n in pair], value=value)


@converter("Conv", only=AUTO_PADS)
def _conv(
    node: Node,
    x: Symbol,
    weight: Symbol,
    bias: Symbol | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Symbol:
    sweeps = _sweeps(x, kernel_shape or weight.type.shape[2:], strides, dilations, pads)
    sweeps = _auto_padded(x, sweeps, auto_pad)
    _, stride, before, after, dilation, _ = zip(*sweeps, strict=True)
    if not _is_even(sweeps):
        x, before = _padded(x, list(zip(before, after, strict=True))), (0,) * len(sweeps)
    return convolution.conv(len(sweeps), x, weight, bias, stride, before, dilation, group)


@converter("ConvTranspose", only=AUTO_PADS)
def _conv_transpose(
    node: Node,
    x: Symbol,
    weight: Symbol,
    bias: Symbol | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Symbol:
    sweeps = _sweeps(x, kernel_shape or weight.type.shape[2:], strides, dilations, pads)
    extras = output_padding or [0] * len(sweeps)
    for i, (sweep, length) in enumerate(zip(sweeps, checks.lengths(x)[2:], strict=True)):
        total = sweep.extent + extras[i] - sweep.stride  # to leave `stride` outputs for each input
        if output_shape:
            total += length * sweep.stride - output_shape[i - len(sweeps)]
        if output_shape or auto_pad.startswith("SAME"):
            sweeps[i] = _halved(sweep, total, auto_pad)
            if not is_symbol(total) and total < 0:
                sweeps[i] = sweep._replace(before=0, after=total)
    _, stride, before, after, dilation, _ = zip(*sweeps, strict=True)
    if _is_even(sweeps) and all(extra < step for extra, step in zip(extras, stride, strict=True)):
        settings = stride, before, extras, group, dilation
        return convolution.conv_transpose(len(sweeps), x, weight, bias, *settings)
    y = convolution.conv_transpose(len(sweeps), x, weight, None, stride, 0, 0, group, dilation)
    y = _padded(y, [(-a, extra - b) for a, b, extra in zip(before, after, extras, strict=True)])
    return y if bias is None else y + on_axis(bias, 1, y.ndim)


def _reaches(sweeps: Sequence[Sweep], rounds_up: bool) -> list[tuple[Any, Any]]:
    """The padding that gives the same windows without rounding up."""
    return [
        (s.before, s._replace(ceil_mode=True).reached_padding if rounds_up else s.after)
        for s in sweeps
    ]


def _is_usual(sweeps: Sequence[Sweep]) -> bool:
    return _is_even(sweeps) and all(2 * sweep.before <= sweep.size for sweep in sweeps)


@converter("MaxPool", only=AUTO_PADS)
def _max_pool(
    node: Node,
    x: Symbol,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,  # of the indices, which are not given
    strides: Ints = None,
) -> Symbol:
    sweeps = _auto_padded(x, _sweeps(x, kernel_shape, strides, dilations, pads), auto_pad)
    size, stride, before, _, dilation, _ = zip(*sweeps, strict=True)
    rounds_up, values = bool(ceil_mode) and auto_pad == "NOTSET", x.astype(_floating(x))
    if not _is_usual(sweeps):
        values = _padded(values, _reaches(sweeps, rounds_up), -np.inf)
        before, rounds_up = (0,) * len(sweeps), False
    y = pooling.max_pool(len(sweeps), values, size, stride, before, dilation, rounds_up)
    return y.astype(x.dtype)


def _floating(x: Symbol) -> str:
    return x.dtype if x.dtype.startswith("float") else "float32"


@converter("AveragePool", only=AUTO_PADS)
def _average_pool(
    node: Node,
    x: Symbol,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Symbol:
    sweeps = _auto_padded(x, _sweeps(x, kernel_shape, strides, dilations, pads), auto_pad)
    size, stride, before, after, dilation, _ = zip(*sweeps, strict=True)
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    if rounds_up and count_include_pad and max(dilation) > 1:
        raise UnsupportedError(
            "runtimes disagree on dilations with ceil_mode and count_include_pad"
        )
    if _is_usual(sweeps) and max(dilation) == 1:
        settings = size, stride, before, rounds_up, bool(count_include_pad)
        return pooling.avg_pool(len(sweeps), x, *settings)
    window, reaches = (
        Window(tuple(s._replace(before=0, after=0) for s in sweeps)),
        _reaches(sweeps, rounds_up),
    )
    counted = broadcast(literal(1, x), [1, 1, *checks.lengths(x)[2:]])
    counted = _padded(counted, list(zip(before, after, strict=True)), count_include_pad)
    counted = _padded(counted, [(0, b - own) for (_, b), own in zip(reaches, after, strict=True)])
    mean, share = (AveragePool(window)(window.checked(y)) for y in (_padded(x, reaches), counted))
    return mean / share
