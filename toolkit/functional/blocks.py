"""Moving the blocks of an image between its spatial axes and its channels."""

from math import prod

import pytensor.tensor as pt

from toolkit.functional._checks import Length, Sizes, per_axis
from toolkit.functional.padding import pad
from toolkit.graph.nodes import Symbol, zeros
from toolkit.ops import checks
from toolkit.ops.take import Take
from toolkit.ops.window import Sweep, Window
from toolkit.support import arguments
from toolkit.tracing.operands import floating, tensor


def _images(x: Symbol) -> Symbol:
    message = "expected input of shape (..., channels, height, width), got {0}"
    return checks.require(x := tensor(x), x.ndim > 2, message)


def _reordered(x: Symbol, split: list[Length], order: list[int], joined: list[Length]) -> Symbol:
    """Splits the last three axes into five, puts those in another order, and joins them."""
    lead = checks.lengths(x)[:-3]
    axes = [*range(len(lead)), *(len(lead) + i for i in order)]
    return x.reshape([*lead, *split]).dimshuffle(axes).reshape([*lead, *joined])


def pixel_shuffle(input: Symbol, upscale_factor: int) -> Symbol:
    """From ``(..., C r^2, H, W)`` to ``(..., C, H r, W r)``: channels fill r by r squares."""
    x, r = _images(input), arguments.whole(None, "upscale_factor", upscale_factor)
    channels, h, w = checks.lengths(x)[-3:]
    message = f"expected a multiple of {r * r} channels on axis -3, got shape {{0}}"
    x, c = checks.require(x, checks.equal([channels % (r * r)], [0]), message), channels // (r * r)
    return _reordered(x, [c, r, r, h, w], [0, 3, 1, 4, 2], [c, h * r, w * r])


def pixel_unshuffle(input: Symbol, downscale_factor: int) -> Symbol:
    """The inverse of `pixel_shuffle`: from ``(..., C, H r, W r)`` to ``(..., C r^2, H, W)``."""
    x, r = _images(input), arguments.whole(None, "downscale_factor", downscale_factor)
    c, h, w = checks.lengths(x)[-3:]
    message = f"expected a height and a width that are multiples of {r}, got shape {{0}}"
    x = checks.require(x, checks.equal([h % r, w % r], [0, 0]), message)
    return _reordered(x, [c, h // r, r, w // r, r], [0, 2, 4, 1, 3], [c * r * r, h // r, w // r])


def block_window(
    owner: object, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Window:
    sizes = arguments.per_axis(owner, "kernel_size", kernel_size, 2)
    strides = arguments.per_axis(owner, "stride", stride, 2)
    pads = arguments.per_axis(owner, "padding", padding, 2, 0)
    gaps = arguments.per_axis(owner, "dilation", dilation, 2)
    return Window(
        tuple(Sweep(*axis) for axis in zip(sizes, strides, pads, pads, gaps, strict=True))
    )


def _sources(sweep: Sweep, length: Length) -> Symbol:
    """The place in the padded axis of each tap of each block, with the taps outermost."""
    return (sweep.positions(length) + sweep.before).T.ravel()


def unfold(
    input: Symbol, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Symbol:
    """The blocks that a convolution with these settings would see, one in each column.

    From ``(batch, C, H, W)`` to ``(batch, C * kernel_height * kernel_width, blocks)``.

    Examples
    --------
    >>> from toolkit import functional
    >>> functional.unfold([[[[1.0, 2.0, 3.0]]]], (1, 2))[0]
    array([[1., 2.],
           [2., 3.]], dtype=float32)
    """
    window = block_window(None, kernel_size, dilation, padding, stride)
    x, (down, across) = window.checked(*floating(input)), window.sweeps
    batch, channels, height, width = shape = checks.lengths(x)
    x = pad(x, [across.before] * 2 + [down.before] * 2)
    x = Take(3)(Take(2)(x, _sources(down, height)), _sources(across, width))
    rows, columns = window.output_lengths(shape)
    x = x.reshape((batch, channels, down.size, rows, across.size, columns)).swapaxes(3, 4)
    return x.reshape((batch, channels * down.size * across.size, rows * columns))


def fold(
    input: Symbol,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Symbol:
    """The transpose of `unfold`: it puts the blocks back, and adds them where they overlap.

    From ``(batch, C * kernel_height * kernel_width, blocks)`` to ``(batch, C, *output_size)``.
    """
    window, (x,) = block_window(None, kernel_size, dilation, padding, stride), floating(input)
    (down, across), sides = window.sweeps, per_axis(None, "output_size", output_size, 2)
    counts, taps = window.output_lengths([None, None, *sides]), down.size * across.size
    message = f"expected input of shape (batch, channels * {taps}, {{1.shape[0]}}), got {{0}}"
    blocks = zeros([prod(counts)], "bool")
    batch, depth, given = checks.lengths(checks.require(x, x.ndim == 3, message, blocks))
    x = checks.require(x, checks.equal([depth % taps, given], [0, prod(counts)]), message, blocks)
    x = x.reshape((batch, depth // taps, down.size, across.size, *counts)).swapaxes(3, 4)
    x = x.reshape((batch, depth // taps, down.size * counts[0], across.size * counts[1]))
    for axis, (sweep, side) in enumerate(zip(window.sweeps, sides, strict=True), 2):
        x = pt.moveaxis(x, axis, 0)
        room = zeros([side + 2 * sweep.before, *checks.lengths(x)[1:]], x.dtype)
        x = pt.moveaxis(room[_sources(sweep, side)].inc(x)[sweep.before :][:side], 0, axis)
    return x
