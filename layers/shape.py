"""Layers that rearrange an array's axes."""

from math import prod

from toolkit.graph.nodes import Symbol
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing.operands import tensor


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`; by default all but the batch axis."""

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
    """Gives each sample a new shape, in which one length may be -1. The batch axis stays.

    Examples
    --------
    >>> import numpy as np
    >>> Reshape(2, -1).forward(np.ones((5, 6))).shape
    (5, 2, 3)
    """

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.shape = _integers(self, "shape", shape)
        if self.shape.count(-1) > 1 or any(n < 1 and n != -1 for n in self.shape):
            raise ValueError(
                f"{type(self).__name__}: expected positive lengths and at most one -1, got "
                f"{self.shape}"
            )

    def symb_forward(self, x: Symbol) -> Symbol:
        x = tensor(x)
        message = (
            f"cannot give each sample of shape {{0}} the shape {self.shape}, which leaves out "
            "the batch axis"
        )
        batch, *sample = checks.lengths(checks.require(x, x.ndim > 0, message))
        size, given = prod(sample), abs(prod(self.shape))
        shape = [size // given if n == -1 else n for n in self.shape]
        return checks.require(x, checks.equal([prod(shape)], [size]), message).reshape(
            (batch, *shape)
        )

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.shape))


class Permute(Module):
    """Reorders all axes, the batch axis included: ``Permute(0, 2, 1)`` swaps time and channels."""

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
