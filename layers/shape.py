"""Layers that rearrange an array's axes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from toolkit.functional import blocks
from toolkit.functional._checks import require_axis
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Sizes
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing.operands import tensor


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, both included, into one.

    By default it keeps only the batch axis, so ``(batch, C, H, W)`` becomes ``(batch, C * H * W)``.
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = arguments.integer(self, "start_dim", start_dim)
        self.end_dim = arguments.integer(self, "end_dim", end_dim)

    def symb_forward(self, x: Symbol) -> Symbol:
        x = tensor(x)
        start, end = (axis + x.ndim * (axis < 0) for axis in (self.start_dim, self.end_dim))
        message = f"expected an input with axes {self.start_dim} to {self.end_dim}, got shape {{0}}"
        shape = checks.lengths(checks.require(x, 0 <= start <= end < x.ndim, message))
        return x.reshape((*shape[:start], prod(shape[start : end + 1]), *shape[end + 1 :]))


class Reshape(Module):
    """Gives each sample a new shape, from ``(batch, ...)`` to ``(batch, *shape)``.

    `shape` leaves out the batch axis. One of its lengths may be -1, and is then worked out.

    Examples
    --------
    >>> import numpy as np
    >>> Reshape(2, -1).forward(np.ones((5, 6))).shape
    (5, 2, 3)
    """

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.shape = _lengths(self, "shape", shape)

    def symb_forward(self, x: Symbol) -> Symbol:
        x = tensor(x)
        message = (
            f"cannot give each sample of shape {{0}} the shape {self.shape}, which leaves out "
            "the batch axis"
        )
        batch, *sample = checks.lengths(checks.require(x, x.ndim > 0, message))
        shape, fits = _filled_in(self.shape, prod(sample))
        return checks.require(x, fits, message).reshape((batch, *shape))

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.shape))


class Unflatten(Module):
    """Splits the axis `dim` into axes of the lengths `unflattened_size`.

    Their product must be the old length. One of them may be -1, and is then worked out.

    Examples
    --------
    >>> import numpy as np
    >>> Unflatten(1, (2, -1)).forward(np.ones((5, 6, 7))).shape
    (5, 2, 3, 7)
    """

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim = arguments.integer(self, "dim", dim)
        self.unflattened_size = _lengths(self, "unflattened_size", (unflattened_size,))

    def symb_forward(self, x: Symbol) -> Symbol:
        axis, old = require_axis(x := tensor(x), self.dim) % x.ndim, checks.lengths(x)
        shape, fits = _filled_in(self.unflattened_size, old[axis])
        message = f"cannot split axis {self.dim} of shape {{0}} into {self.unflattened_size}"
        return checks.require(x, fits, message).reshape((*old[:axis], *shape, *old[axis + 1 :]))

    def extra_repr(self) -> str:
        return f"{self.dim}, {self.unflattened_size}"


class PixelShuffle(Module):
    """Moves channels into blocks of pixels, which makes an image r times as high and as wide.

    With r the `upscale_factor`, the input is ``(..., C * r * r, H, W)`` and the output
    ``(..., C, H * r, W * r)``. Pixel ``(h * r + i, w * r + j)`` of output channel c is pixel
    ``(h, w)`` of input channel ``(c * r + i) * r + j``.

    Examples
    --------
    >>> PixelShuffle(2).forward([[[1]], [[2]], [[3]], [[4]]])
    array([[[1, 2],
            [3, 4]]])
    """

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = arguments.whole(self, "upscale_factor", upscale_factor)

    def symb_forward(self, x: Symbol) -> Symbol:
        return blocks.pixel_shuffle(x, self.upscale_factor)

    def extra_repr(self) -> str:
        return str(self.upscale_factor)


class PixelUnshuffle(Module):
    """Moves blocks of pixels into the channels, which undoes a pixel shuffle.

    With r the `downscale_factor`, the input is ``(..., C, H * r, W * r)`` and the output
    ``(..., C * r * r, H, W)``.
    """

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = arguments.whole(self, "downscale_factor", downscale_factor)

    def symb_forward(self, x: Symbol) -> Symbol:
        return blocks.pixel_unshuffle(x, self.downscale_factor)

    def extra_repr(self) -> str:
        return str(self.downscale_factor)


class _Blocks(Module):
    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        blocks.block_window(self, kernel_size, dilation, padding, stride)
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def extra_repr(self) -> str:
        names = "kernel_size", "dilation", "padding", "stride"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class Unfold(_Blocks):
    """Copies each block that a 2d convolution with these settings would see into a column.

    The input is ``(batch, C, H, W)``, and the output
    ``(batch, C * kernel_height * kernel_width, blocks)``. An axis of length n has
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`` positions, and blocks is
    the product of those for H and W. Each setting is one int, or a pair for height and width.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return blocks.unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Blocks):
    """Puts columns back as blocks of an image, and adds them where they overlap.

    It is the transpose of unfolding with the same settings. The input is
    ``(batch, C * kernel_height * kernel_width, blocks)`` and the output ``(batch, C, H, W)``, where
    `output_size` is ``(H, W)``. blocks must be the product of
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`` for n = H and n = W.
    """

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = arguments.per_axis(self, "output_size", output_size, 2)

    def symb_forward(self, x: Symbol) -> Symbol:
        settings = self.kernel_size, self.dilation, self.padding, self.stride
        return blocks.fold(x, self.output_size, *settings)

    def extra_repr(self) -> str:
        return f"{self.output_size}, {super().extra_repr()}"


class Permute(Module):
    """Reorders all the axes, so that axis i of the output is axis ``dims[i]`` of the input.

    The batch axis counts too: ``Permute(0, 2, 1)`` turns ``(batch, time, channels)`` into
    ``(batch, channels, time)``.
    """

    def __init__(self, *dims: int) -> None:
        super().__init__()
        self.dims = _integers(self, "dims", dims)
        rank = len(self.dims)
        if sorted(axis + rank * (axis < 0) for axis in self.dims) != list(range(rank)):
            raise ValueError(
                f"{type(self).__name__}: expected each of the axes 0 to {rank - 1} once, got "
                f"{self.dims}"
            )

    def symb_forward(self, x: Symbol) -> Symbol:
        x, rank = tensor(x), len(self.dims)
        x = checks.require(x, x.ndim == rank, f"expected input of rank {rank}, got shape {{0}}")
        return x.dimshuffle([axis % rank for axis in self.dims])

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.dims))


def _integers(owner: Module, name: str, values: tuple[object, ...]) -> tuple[int, ...]:
    items = values[0] if len(values) == 1 and isinstance(values[0], tuple | list) else values
    return tuple(arguments.integer(owner, name, item) for item in items)


def _lengths(owner: Module, name: str, values: tuple[object, ...]) -> tuple[int, ...]:
    shape = _integers(owner, name, values)
    if shape.count(-1) > 1 or any(n < 1 and n != -1 for n in shape):
        raise ValueError(
            f"{type(owner).__name__}: expected positive lengths and at most one -1, got {shape}"
        )
    return shape


def _filled_in(shape: Sequence[int], size: Any) -> tuple[list[Any], Any]:
    """`shape` without its -1, and whether that holds `size` elements."""
    lengths = [size // abs(prod(shape)) if n == -1 else n for n in shape]
    return lengths, checks.equal([prod(lengths)], [size])
