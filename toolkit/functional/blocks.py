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
    """Moves channels into blocks of pixels, which makes an image r times as high and as wide.

    With r the `upscale_factor`, the input is ``(..., C * r * r, H, W)`` and the output
    ``(..., C, H * r, W * r)``. Pixel ``(h * r + i, w * r + j)`` of output channel c is pixel
    ``(h, w)`` of input channel ``(c * r + i) * r + j``.
    """
    x, r = _images(input), arguments.whole(None, "upscale_factor", upscale_factor)
    channels, h, w = checks.lengths(x)[-3:]
    message = f"expected a multiple of {r * r} channels on axis -3, got shape {{0}}"
    x, c = checks.require(x, checks.equal([channels % (r * r)], [0]), message), channels // (r * r)
    return _reordered(x, [c, r, r, h, w], [0, 3, 1, 4, 2], [c, h * r, w * r])


def pixel_unshuffle(input: Symbol, downscale_factor: int) -> Symbol:
    """Moves blocks of pixels into the channels, which undoes a pixel shuffle.

    With r the `downscale_factor`, the input is ``(..., C, H * r, W * r)`` and the output
    ``(..., C * r * r, H, W)``.
    """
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
    """Copies each block that a 2d convolution with these settings would see into a column.

    The input is ``(batch, C, H, W)``, and the output
    ``(batch, C * kernel_height * kernel_width, blocks)``. An axis of length n has
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`` positions, and blocks is
    the product of those for H and W. Each setting is one int, or a pair for height and width.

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
    """Puts columns back as blocks of an image, and adds them where they overlap.

    It is the transpose of unfolding with the same settings. The input is
    ``(batch, C * kernel_height * kernel_width, blocks)`` and the output ``(batch, C, H, W)``, where
    `output_size` is ``(H, W)``. blocks must be the product of
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`` for n = H and n = W.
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
