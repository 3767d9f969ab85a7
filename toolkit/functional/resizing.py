"""Resizing images and signals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.functional._checks import Length, per_axis
from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.ops.take import Take
from toolkit.support import arguments
from toolkit.tracing.operands import double, floating, on_axis, rounded_for

MODES = ("nearest", "linear", "bilinear", "trilinear", "nearest-exact", "bicubic")
SHARPNESS = -0.75  # of Keys' cubic kernel, as in PyTorch and OpenCV


def check_settings(
    owner: object, size: Any, scale_factor: Any, mode: str, align_corners: bool | None
) -> None:
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{arguments.prefix(owner)}expected either size or scale_factor")
    if arguments.one_of(owner, "mode", mode, MODES).startswith("nearest") and align_corners:
        raise ValueError(f"{arguments.prefix(owner)}align_corners needs mode='linear'")


def targets(owner: object, axes: int, size: Any, scale_factor: Any) -> list[Any]:
    """For each axis, its new length or else its factor."""
    if size is not None:
        return per_axis(owner, "size", size, axes)
    factors = scale_factor if isinstance(scale_factor, tuple | list) else [scale_factor] * axes
    if len(factors) != axes:
        raise ValueError(
            f"{arguments.prefix(owner)}expected one scale_factor or {axes}, got {factors}"
        )
    return [arguments.number(owner, "scale_factor", factor, 1e-9) for factor in factors]


def interpolate(
    input: Symbol,
    size: Length | Sequence[Length] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Symbol:
    """Resizes signals, images or volumes.

    The input is ``(batch, channels, ...)``, with any number of spatial axes. Only those change.

    Parameters
    ----------
    size : int, or one for each spatial axis
        The new lengths. They may be symbolic, as in ``other.shape[2:]``.
    scale_factor : float, or one for each spatial axis
        A length n becomes ``floor(n * scale_factor)``. Give either this or `size`.
    mode : {"nearest", "nearest-exact", "linear", "bicubic"}
        With s the old length over the new, "nearest" copies position ``floor(i * s)`` to position
        i, and "nearest-exact" copies ``floor((i + 0.5) * s)``. "linear" mixes two neighbours on
        each axis, and "bicubic" four. "bilinear" and "trilinear" are other names for "linear".
    align_corners : bool
        For "linear" and "bicubic", whether the first and last elements keep their places. Otherwise
        position i is read at ``(i + 0.5) * s - 0.5``.
    """
    check_settings(None, size, scale_factor, mode, align_corners)
    (x,) = floating(input)
    x = checks.require(x, x.ndim > 2, "expected input of shape (batch, channels, ...), got {0}")
    for axis, target in reversed(list(enumerate(targets(None, x.ndim - 2, size, scale_factor), 2))):
        length = double(checks.length(x, axis))
        count = double(pt.floor(length * np.float64(target)) if size is None else target)
        message = f"axis {axis} of shape {{0}} is too short to resize"
        x = checks.require(x, (count > 0) & (length > 0), message)
        old, new = (1, np.float64(target)) if size is None else (length, count)
        steps = double(pt.arange(count.astype("int64"), dtype="int64"))
        if mode.startswith("nearest"):
            centres = steps if mode == "nearest" else steps + 0.5
            x = pick(x, axis, length, pt.floor(centres * old / new + 1e-9))
            continue
        if align_corners:
            position = steps * (length - 1) / pt.maximum(count - 1, 1)
        else:
            position = (steps + 0.5) * old / new - 0.5
        if mode == "bicubic":
            x = cubic(x, axis, length, position)
        else:
            x = linear(x, axis, length, position if align_corners else pt.maximum(position, 0))
    return x


def pick(x: Symbol, axis: int, length: Symbol, position: Symbol) -> Symbol:
    return Take(axis)(x, pt.minimum(position, length - 1).astype("int64"))


def linear(x: Symbol, axis: int, length: Symbol, position: Symbol) -> Symbol:
    below = pt.floor(position)
    share = on_axis(rounded_for(position - below, x), axis, x.ndim)
    return (1 - share) * pick(x, axis, length, below) + share * pick(x, axis, length, below + 1)


def cubic(x: Symbol, axis: int, length: Symbol, position: Symbol, a: float = SHARPNESS) -> Symbol:
    below, terms = pt.floor(position), []
    for offset in (-1, 0, 1, 2):
        gap = abs(position - below - offset)
        if offset in (0, 1):
            share = ((a + 2) * gap - (a + 3)) * gap * gap + 1
        else:
            share = a * (((gap - 5) * gap + 8) * gap - 4)
        values = pick(x, axis, length, pt.maximum(below + offset, 0))
        terms.append(on_axis(rounded_for(share, x), axis, x.ndim) * values)
    return pt.add(*terms)
